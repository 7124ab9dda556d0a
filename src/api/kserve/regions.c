/* The JSON of the shared memory routes. */
#include "api/kserve/mappings.h"

#include "base/base64.h"

enum {
    LONGEST_HANDLE_TEXT = 256,
};

static thal_status read_number(const thal_json *body, const char *key, thal_pb request)
{
    const thal_json *member = thal_json_member(body, key);
    uint64_t number;
    if (!member)
        return thal_fail(THAL_INVALID_ARG, "the register request has no \"%s\"; add it", key);
    if (!thal_json_to_u64(member, &number))
        return thal_fail(THAL_INVALID_ARG, "\"%s\" is %s, but must be an integer, 0 or more", key,
                         thal_json_describe(member).text);
    thal_pb_set_int(request, key, (int64_t)number);
    return THAL_OK;
}

thal_status thal_kserve_read_system_region(const thal_json *body, thal_pb request)
{
    const thal_json *key = thal_json_member(body, "key");
    if (!key || key->kind != THAL_JSON_STRING)
        return thal_fail(THAL_INVALID_ARG,
                         "the register request needs a string as its \"key\", as in "
                         "{\"key\": \"/input\", \"offset\": 0, \"byte_size\": 64}");
    thal_pb_set_bytes(request, "key", key->as.string, key->size);
    if (thal_json_member(body, "offset"))
        THAL_TRY(read_number(body, "offset", request));
    return read_number(body, "byte_size", request);
}

thal_status thal_kserve_read_cuda_region(const thal_json *body, thal_pb request)
{
    const thal_json *text = thal_json_member(thal_json_member(body, "raw_handle"), "b64");
    char handle[LONGEST_HANDLE_TEXT];
    size_t size;
    if (!text || text->kind != THAL_JSON_STRING || text->size > sizeof handle ||
        !thal_base64_decode(text->as.string, text->size, handle, &size))
        return thal_fail(THAL_INVALID_ARG,
                         "the register request needs \"raw_handle\": {\"b64\": \"...\"}, with a "
                         "cudaIpcMemHandle_t in base64");
    thal_pb_set_bytes(request, "raw_handle", handle, size);
    THAL_TRY(read_number(body, "device_id", request));
    return read_number(body, "byte_size", request);
}

void thal_kserve_write_regions(thal_pb response, thal_text *out_text)
{
    const char *separator = "";
    thal_text_add(out_text, "[");
    for (thal_pb_entry each = {0}; thal_pb_next(response, "regions", &each); separator = ",") {
        thal_text_add(out_text, separator);
        thal_pb_write_json(each.child, out_text);
    }
    thal_text_add(out_text, "]");
}
