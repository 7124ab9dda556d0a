/* Shows what reached it. It answers with y = [0], and with the request's parameters as its own,
 * plus "misalignment": the first input's address modulo 16.
 * While the file that the parameter "hold" names exists, it keeps the request. */
#include "thalassa/backend.h"

#include <string.h>
#include <unistd.h>

enum {
    MAX_PARAMETERS = 16
};

static thal_status load(const thal_host *host, thal_model *model, void **out_state)
{
    (void)model;
    *out_state = (void *)host;
    return THAL_OK;
}

static void unload(void *state)
{
    (void)state;
}

static void answer(const thal_host *host, thal_request *request)
{
    const thal_request_body *body = host->request_body(request);
    thal_parameter parameters[MAX_PARAMETERS] = {
        {"misalignment", THAL_PARAMETER_UINT,
         .as.unsigned_integer = (uintptr_t)body->inputs[0].data % 16}};
    thal_response_body response = {.parameters = parameters, .parameter_count = 1};
    for (size_t i = 0; i < body->parameter_count && i + 1 < MAX_PARAMETERS; i++) {
        const thal_parameter *parameter = &body->parameters[i];
        parameters[response.parameter_count++] = *parameter;
        if (parameter->kind != THAL_PARAMETER_STRING || strcmp(parameter->name, "hold") != 0)
            continue;
        host->log(THAL_LOG_INFO, "holding %s", parameter->as.string);
        while (access(parameter->as.string, F_OK) == 0)
            usleep(1000);
    }
    float zero = 0;
    void *data;
    thal_tensor output = {"y", THAL_TYPE_FP32, 1, (const int64_t[]){1}, .size = sizeof zero};
    output.buffer = host->buffer_create(sizeof zero, &data);
    if (output.buffer) {
        output.data = memcpy(data, &zero, sizeof zero);
        response.outputs = &output;
        response.output_count = 1;
    }
    host->respond(request, &response, true);
    host->buffer_release(output.buffer);
}

static void execute(void *state, thal_batch *batch, thal_request *const *requests, size_t count)
{
    const thal_host *host = state;
    for (size_t i = 0; i < count; i++)
        answer(host, requests[i]);
    host->batch_finish(batch);
}

const thal_backend *thal_backend_entry(void)
{
    static const thal_backend backend = {THAL_BACKEND_VERSION, sizeof backend, .load = load,
                                         .unload = unload, .execute = execute};
    return &backend;
}
