#include "request/response.h"

#include "request/parameter.h"
#include "request/retry.h"

#include <stdlib.h>

enum {
    ALLOCATION_SIZE = 512,
    SCRATCH_BYTES = 2048,
};

thal_response *thal_response_create(size_t output_capacity)
{
    _Static_assert(sizeof(thal_response) < ALLOCATION_SIZE, "the arena needs room");
    thal_response *response = malloc(ALLOCATION_SIZE);
    if (!response)
        return NULL;
    *response = (thal_response){.model_name = ""};
    thal_arena_init(&response->arena, response + 1, ALLOCATION_SIZE - sizeof *response);
    response->body.outputs = THAL_ARENA_NEW(&response->arena, thal_tensor, output_capacity);
    if (!response->body.outputs) {
        free(response);
        return NULL;
    }
    return response;
}

thal_response *thal_response_create_error(thal_status error)
{
    /* Many Python exceptions have no text, and models pass str(error) on. */
    if (error && !*thal_status_message(error)) {
        thal_code code = thal_status_code(error);
        thal_status_free(error);
        error = thal_fail(code, "the model answered with an error that has no message");
    }
    thal_response *response = thal_response_create(0);
    if (response)
        response->body.error = error;
    else
        thal_status_free(error);
    return response;
}

void thal_request_fail(thal_request *request, thal_status error)
{
    thal_request_respond(request, thal_response_create_error(error), true);
}

static thal_status copy_body(thal_response *response, const thal_response_body *from)
{
    thal_response_body *body = &response->body;
    for (; body->output_count < from->output_count; body->output_count++) {
        const thal_tensor *output = &from->outputs[body->output_count];
        THAL_TRY(thal_tensor_check(output, "output"));
        THAL_TRY(thal_tensor_share(&response->arena, output, &body->outputs[body->output_count]));
    }
    for (size_t i = 0; i < from->parameter_count; i++)
        THAL_TRY(thal_parameters_add(&response->arena, &body->parameters, &body->parameter_count,
                                     &from->parameters[i]));
    return THAL_OK;
}

thal_response *thal_response_create_from(const thal_response_body *body)
{
    if (body->error)
        return thal_response_create_error(body->error);
    thal_response *response = thal_response_create(body->output_count);
    thal_status status = response ? copy_body(response, body) : THAL_OK;
    if (status) {
        thal_response_set_error(response,
                                thal_fail(THAL_INTERNAL, "the model's answer is broken: %s",
                                          thal_status_message(status)));
        thal_status_free(status);
    }
    return response;
}

void thal_response_set_error(thal_response *response, thal_status error)
{
    thal_tensors_release(response->body.outputs, response->body.output_count);
    thal_status_free(response->body.error);
    response->body = (thal_response_body){.error = error};
}

thal_status thal_response_order_outputs(thal_response *response, const thal_request *request)
{
    thal_response_body *body = &response->body;
    size_t named_count = request->body.output_count;
    if (body->output_count < 2 || !named_count)
        return THAL_OK;
    _Alignas(max_align_t) char storage[SCRATCH_BYTES];
    thal_arena scratch;
    thal_arena_init(&scratch, storage, sizeof storage);
    size_t place_count = named_count + body->output_count;
    thal_tensor *places = THAL_ARENA_NEW(&scratch, thal_tensor, place_count);
    for (size_t i = 0; places && i < body->output_count; i++) {
        const thal_wanted_output *wanted = thal_request_find_output(request, body->outputs[i].name);
        thal_tensor *place = wanted ? &places[wanted - request->body.outputs] : NULL;
        *(place && !place->name ? place : &places[named_count + i]) = body->outputs[i];
    }
    for (size_t i = 0, count = 0; places && i < place_count; i++) {
        if (places[i].name)
            body->outputs[count++] = places[i];
    }
    thal_arena_deinit(&scratch);
    return places ? THAL_OK : thal_fail_memory();
}

static void refund(const thal_response *response)
{
    if (response->budget)
        thal_budget_refund(response->budget, response->charged);
}

void thal_response_charge(thal_response *response, thal_budget *budget)
{
    refund(response);
    response->budget = budget;
    response->charged = ALLOCATION_SIZE + response->arena.size +
                        thal_tensors_size(response->body.outputs, response->body.output_count);
    thal_budget_force(budget, response->charged);
}

void thal_response_shed(thal_response *response, thal_budget *budget, size_t size)
{
    thal_status refusal = thal_budget_check_answer(budget, size, response->charged);
    if (!refusal)
        return;
    if (response->request)
        refusal = thal_retry_vet(response->request, refusal);
    thal_response_set_error(response, refusal);
    thal_response_charge(response, budget);
}

void thal_response_bind(thal_response *response, thal_request *request, thal_budget *budget)
{
    thal_request_retain(request);
    response->request = request;
    response->model_name = request->body.model_name;
    response->model_version = request->body.model_version;
    thal_response_charge(response, budget);
    response->unread = !response->final;
    if (response->unread)
        thal_request_add_unread(request, response->charged);
}

void thal_response_mark_read(thal_response *response)
{
    if (response->unread)
        thal_request_remove_unread(response->request, response->charged);
    response->unread = false;
}

void thal_response_destroy(thal_response *response)
{
    if (!response)
        return;
    thal_response_set_error(response, THAL_OK);
    refund(response);
    if (response->request) {
        thal_response_mark_read(response);
        thal_request_release(response->request);
    }
    thal_arena_deinit(&response->arena);
    free(response);
}
