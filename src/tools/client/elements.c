/* A tensor's elements from a tree of JSON. */
#include "request/element.h"
#include "tools/client/codec.h"

static bool add_real(thal_text *bytes, thal_datatype datatype, const thal_json *value)
{
    double real;
    if (!thal_json_to_double(value, &real))
        return false;
    char element[sizeof real];
    thal_element_set(element, datatype, real);
    thal_text_append(bytes, element, thal_datatype_size(datatype));
    return true;
}

static bool add_integer(thal_text *bytes, thal_datatype datatype, const thal_json *value)
{
    size_t size = thal_datatype_size(datatype);
    bool is_signed = datatype >= THAL_TYPE_INT8 && datatype <= THAL_TYPE_INT64;
    uint64_t highest = datatype == THAL_TYPE_BOOL ? 1 : UINT64_MAX >> (64 - 8 * size + is_signed);
    uint64_t bits;
    if (value->kind == THAL_JSON_BOOL && datatype == THAL_TYPE_BOOL) {
        bits = value->as.boolean;
    } else if (value->kind == THAL_JSON_INT && value->as.integer < 0) {
        bits = (uint64_t)value->as.integer;
        if (!is_signed || ~bits > highest)
            return false;
    } else if (!thal_json_to_u64(value, &bits) || bits > highest) {
        return false;
    }
    thal_text_append(bytes, &bits, size);
    return true;
}

static bool add_element(thal_text *bytes, thal_datatype datatype, const thal_json *value)
{
    if (datatype == THAL_TYPE_BYTES) {
        if (value->kind != THAL_JSON_STRING)
            return false;
        thal_text_append(bytes, &(uint32_t){(uint32_t)value->size}, sizeof(uint32_t));
        thal_text_append(bytes, value->as.string, value->size);
        return true;
    }
    if (datatype >= THAL_TYPE_FP16)
        return add_real(bytes, datatype, value);
    return datatype != THAL_TYPE_INVALID && add_integer(bytes, datatype, value);
}

/* The parser bounds the depth. NOLINTNEXTLINE(misc-no-recursion) */
thal_status thal_add_json_elements(thal_text *bytes, thal_datatype datatype, const thal_json *value)
{
    if (value->kind == THAL_JSON_ARRAY) {
        for (size_t i = 0; i < value->size; i++)
            THAL_TRY(thal_add_json_elements(bytes, datatype, &value->as.items[i]));
    } else if (!add_element(bytes, datatype, value)) {
        return thal_fail(THAL_INVALID_ARG, "%s is not a value of %s",
                         thal_json_describe(value).text, thal_datatype_name(datatype));
    }
    return bytes->failed ? thal_fail_memory() : THAL_OK;
}
