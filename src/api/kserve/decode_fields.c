/* The fields that inputs and outputs have in common. */
#include "api/kserve/codec_private.h"

#include "request/placement.h"

thal_status thal_decode_check_name(const thal_json *name, const char *list, size_t index)
{
    if (!name->key)
        return thal_fail(THAL_INVALID_ARG,
                         "%s[%zu] has no \"name\"; GET /v2/models/MODEL lists the model's %s", list,
                         index, list);
    if (name->kind != THAL_JSON_STRING)
        return thal_fail(THAL_INVALID_ARG, "%s[%zu]: \"name\" is %s, but must be a string", list,
                         index, thal_json_describe(name).text);
    if (memchr(name->as.string, '\0', name->size))
        return thal_fail(THAL_INVALID_ARG, "%s[%zu]: \"name\" holds a NUL character; remove it",
                         list, index);
    return THAL_OK;
}

void thal_decode_tensor_parameters(thal_json_cursor *cursor, thal_tensor_parameters *parameters)
{
    if (parameters->whole.kind != THAL_JSON_OBJECT) {
        thal_json_skip(cursor, &parameters->whole);
        return;
    }
    thal_json member;
    while (thal_json_next(cursor, &member)) {
        thal_decode_claim(&member, "binary_data_size", &parameters->binary_data_size);
        thal_decode_claim(&member, "binary_data", &parameters->binary_data);
        thal_decode_claim(&member, "classification", &parameters->classification);
        thal_decode_claim(&member, "shared_memory_region", &parameters->region);
        thal_decode_claim(&member, "shared_memory_byte_size", &parameters->region_size);
        thal_decode_claim(&member, "shared_memory_offset", &parameters->region_offset);
        thal_json_skip(cursor, &member);
    }
}

thal_status thal_decode_check_parameters(const thal_tensor_parameters *parameters, const char *role,
                                         const char *name)
{
    if (parameters->whole.key && parameters->whole.kind != THAL_JSON_OBJECT)
        return thal_fail(THAL_INVALID_ARG, "%s '%s': \"parameters\" is %s, but must be an object",
                         role, name, thal_json_describe(&parameters->whole).text);
    return THAL_OK;
}

static thal_status read_count(const thal_json *member, uint64_t *out_count)
{
    if (!member->key || thal_json_to_u64(member, out_count))
        return THAL_OK;
    return thal_fail(THAL_INVALID_ARG, "\"%.*s\" is %s, but must be a count of bytes",
                     (int)member->key_size, member->key, thal_json_describe(member).text);
}

static thal_status read_placement(const thal_tensor_parameters *parameters,
                                  thal_placement_fields *fields)
{
    const thal_json *region = &parameters->region;
    if (region->key && region->kind != THAL_JSON_STRING)
        return thal_fail(THAL_INVALID_ARG,
                         "\"shared_memory_region\" is %s, but must be a region's name",
                         thal_json_describe(region).text);
    *fields = (thal_placement_fields){
        .region = region->key ? region->as.string : NULL,
        .region_size = region->size,
        .has_size = parameters->region_size.key != NULL,
        .has_offset = parameters->region_offset.key != NULL,
    };
    THAL_TRY(read_count(&parameters->region_size, &fields->size));
    return read_count(&parameters->region_offset, &fields->offset);
}

thal_status thal_decode_placement(thal_request *request, bool is_output, const char *name,
                                  const thal_tensor_parameters *parameters)
{
    thal_placement_fields fields;
    thal_status status = read_placement(parameters, &fields);
    if (status)
        return thal_status_prefix(status, "%s '%s'", is_output ? "output" : "input", name);
    return thal_request_place(request, is_output, &fields);
}
