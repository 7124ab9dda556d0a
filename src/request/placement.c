#include "request/placement.h"

#include <string.h>

thal_status thal_request_place(thal_request *request, bool is_output,
                               const thal_placement_fields *fields)
{
    const thal_request_body *body = &request->body;
    const char *role = is_output ? "output" : "input";
    size_t index = (is_output ? body->output_count : body->input_count) - 1;
    const char *name = is_output ? body->outputs[index].name : body->inputs[index].name;
    if (!fields->region || !fields->has_size)
        return thal_fail(THAL_INVALID_ARG,
                         "%s '%s' is in shared memory, but has no 'shared_memory_%s'; give both "
                         "the region and the byte size",
                         role, name, fields->region ? "byte_size" : "region");
    if (memchr(fields->region, '\0', fields->region_size))
        return thal_fail(THAL_INVALID_ARG,
                         "%s '%s': 'shared_memory_region' holds a NUL character; remove it", role,
                         name);
    if (is_output && body->outputs[index].class_count)
        return thal_fail(THAL_INVALID_ARG,
                         "output '%s' can't set both 'shared_memory_region' and 'classification'; "
                         "ask for the classes in the response",
                         name);
    const char *region = thal_arena_copy(&request->arena, fields->region, fields->region_size);
    thal_placement *all = thal_arena_grow(&request->arena, request->placements,
                                          request->placement_count, sizeof *all);
    if (!region || !all)
        return thal_fail_memory();
    request->placements = all;
    all[request->placement_count++] = (thal_placement){
        .tensor = name,
        .is_output = is_output,
        .index = index,
        .region_name = region,
        .offset = fields->offset,
        .size = fields->size,
    };
    return THAL_OK;
}

void thal_request_release_regions(thal_request *request)
{
    for (size_t i = 0; i < request->placement_count; i++) {
        thal_buffer_release(request->placements[i].region);
        request->placements[i].region = NULL;
    }
}
