#include "service/shm/shared_tensors.h"

#include "base/checked.h"
#include "base/offload.h"
#include "request/placement.h"

#include <inttypes.h>

bool thal_shared_tensors_should_offload(thal_service *service, const thal_request *request)
{
    size_t size = 0;
    for (size_t i = 0; i < request->placement_count; i++) {
        const thal_placement *place = &request->placements[i];
        if (!thal_size_add(size, place->size, &size) ||
            thal_should_offload(THAL_WORK_BYTES, size) ||
            thal_should_offload(THAL_WORK_SYSTEM_CALLS, i + 1) ||
            thal_regions_has_cuda(&service->regions, place->region_name))
            return true;
    }
    return false;
}

static thal_status read_input(const thal_region *region, const thal_placement *place,
                              thal_budget *budget, thal_tensor *input)
{
    THAL_TRY(thal_buffer_create_charged(budget, place->size, &input->buffer));
    input->data = input->buffer->bytes;
    input->size = place->size;
    return thal_region_read(region, place->offset, input->buffer->bytes, input->size);
}

static thal_status resolve(thal_service *service, thal_request *request, thal_placement *place)
{
    thal_region *region = NULL;
    THAL_TRY(thal_regions_acquire(&service->regions, place->region_name, &region));
    thal_status status = thal_region_check(region, place->offset, place->size);
    if (!status && !place->is_output)
        status = read_input(region, place, &service->budget, &request->body.inputs[place->index]);
    if (!status && place->is_output)
        place->region = region->holder;
    else
        thal_buffer_release(region->holder);
    return status;
}

thal_status thal_shared_tensors_read(thal_service *service, thal_request *request)
{
    for (size_t i = 0; i < request->placement_count; i++) {
        thal_placement *place = &request->placements[i];
        thal_status status = resolve(service, request, place);
        if (status)
            return thal_status_prefix(status, "%s '%s'", place->is_output ? "output" : "input",
                                      place->tensor);
    }
    return THAL_OK;
}

static thal_status write_output(thal_placement *place, thal_tensor *output)
{
    /* Nothing tells the server when the client has read the region. */
    if (place->is_written)
        return thal_fail(THAL_INVALID_ARG,
                         "the model gave output '%s' again, which would overwrite its earlier "
                         "response in shared memory; ask for it without shared memory",
                         output->name);
    if (output->size > place->size)
        return thal_fail(THAL_INVALID_ARG,
                         "shared memory size specified with the request for output '%s' (%" PRIu64
                         " bytes) should be at least %zu bytes to hold the results",
                         output->name, place->size, output->size);
    THAL_TRY(thal_region_write(place->region->context, place->offset, output->data, output->size));
    place->is_written = true;
    thal_tensors_release(output, 1);
    output->size = 0;
    output->memory = THAL_MEMORY_SHARED;
    return THAL_OK;
}

/* For each output that the request names, the response's tensor or NULL. */
static thal_tensor **match_outputs(const thal_request *request, thal_response *response)
{
    const thal_response_body *body = &response->body;
    thal_tensor **given =
        THAL_ARENA_NEW(&response->arena, thal_tensor *, request->body.output_count);
    for (size_t i = body->output_count; given && i-- > 0;) {
        const thal_wanted_output *wanted = thal_request_find_output(request, body->outputs[i].name);
        if (wanted)
            given[wanted - request->body.outputs] = &body->outputs[i];
    }
    return given;
}

void thal_shared_tensors_write(const thal_request *request, thal_response *response)
{
    if (response->body.error || !request->body.output_count)
        return;
    thal_tensor **given = match_outputs(request, response);
    thal_status status = given ? THAL_OK : thal_fail_memory();
    for (size_t i = 0; given && i < request->placement_count && !status; i++) {
        thal_placement *place = &request->placements[i];
        const thal_wanted_output *wanted =
            place->is_output ? thal_request_find_output(request, place->tensor) : NULL;
        thal_tensor *output = wanted ? given[wanted - request->body.outputs] : NULL;
        if (output)
            status = write_output(place, output);
    }
    if (status)
        thal_response_set_error(response, status);
}
