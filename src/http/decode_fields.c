/* The fields that inputs and outputs have in common. */
#include "http/codec_private.h"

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
        if (thal_json_has_key(&member, "shared_memory_region") ||
            thal_json_has_key(&member, "shared_memory_byte_size") ||
            thal_json_has_key(&member, "shared_memory_offset"))
            parameters->shared_memory |= member.kind != THAL_JSON_NULL;
        thal_json_skip(cursor, &member);
    }
}

thal_status thal_decode_check_parameters(const thal_tensor_parameters *parameters, const char *role,
                                         const char *name)
{
    if (parameters->whole.key && parameters->whole.kind != THAL_JSON_OBJECT)
        return thal_fail(THAL_INVALID_ARG, "%s '%s': \"parameters\" is %s, but must be an object",
                         role, name, thal_json_describe(&parameters->whole).text);
    if (parameters->shared_memory)
        return thal_fail(THAL_UNSUPPORTED,
                         "%s '%s' uses shared memory, which this server does not support; pass "
                         "the tensor in the body as binary data",
                         role, name);
    return THAL_OK;
}
