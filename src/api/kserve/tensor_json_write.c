#include "api/kserve/tensor_json.h"

#include "base/number.h"
#include "base/utf8.h"
#include "request/half.h"

#include <float.h>
#include <math.h>

typedef struct half_format {
    float (*widen)(uint16_t bits);
    uint16_t (*narrow)(double value);
    double smallest_normal;
    int safe_digits; /* Any decimal this short survives a trip through a normal value. */
} half_format;

static const half_format fp16 = {thal_fp16_to_float, thal_fp16_from_double, 0x1p-14, 3};
static const half_format bf16 = {thal_bf16_to_float, thal_bf16_from_double, FLT_MIN, 2};

static void add_half(thal_text *text, uint16_t bits, const half_format *format)
{
    double exact = format->widen(bits);
    double shortest = exact;
    /* Rounding a whole number that is printed in full would not shorten it. */
    if (isfinite(exact) && (exact != trunc(exact) || fabs(exact) >= 1e16)) {
        int digits = fabs(exact) < format->smallest_normal ? 1 : format->safe_digits;
        do {
            shortest = thal_number_round(exact, digits++);
        } while (format->narrow(shortest) != bits);
    }
    thal_text_add_double(text, shortest);
}

/* `at` may be unaligned. */
#define LOAD(type, at) (*(type *)memcpy(&(type){0}, at, sizeof(type)))

static void add_element(thal_text *text, thal_datatype datatype, const char *at)
{
    switch (datatype) {
    case THAL_TYPE_BOOL:
        thal_text_add(text, *at ? "true" : "false");
        break;
    case THAL_TYPE_UINT8:
        thal_text_add_u64(text, LOAD(uint8_t, at));
        break;
    case THAL_TYPE_UINT16:
        thal_text_add_u64(text, LOAD(uint16_t, at));
        break;
    case THAL_TYPE_UINT32:
        thal_text_add_u64(text, LOAD(uint32_t, at));
        break;
    case THAL_TYPE_UINT64:
        thal_text_add_u64(text, LOAD(uint64_t, at));
        break;
    case THAL_TYPE_INT8:
        thal_text_add_i64(text, LOAD(int8_t, at));
        break;
    case THAL_TYPE_INT16:
        thal_text_add_i64(text, LOAD(int16_t, at));
        break;
    case THAL_TYPE_INT32:
        thal_text_add_i64(text, LOAD(int32_t, at));
        break;
    case THAL_TYPE_INT64:
        thal_text_add_i64(text, LOAD(int64_t, at));
        break;
    case THAL_TYPE_FP16:
        add_half(text, LOAD(uint16_t, at), &fp16);
        break;
    case THAL_TYPE_BF16:
        add_half(text, LOAD(uint16_t, at), &bf16);
        break;
    case THAL_TYPE_FP32:
        thal_text_add_float(text, LOAD(float, at));
        break;
    case THAL_TYPE_FP64:
        thal_text_add_double(text, LOAD(double, at));
        break;
    case THAL_TYPE_BYTES:
    case THAL_TYPE_INVALID:
        break;
    }
}

static thal_status add_strings(const thal_tensor *output, thal_text *text)
{
    size_t offset = 0;
    const char *element;
    size_t size;
    for (size_t i = 0; thal_bytes_next(output, &offset, &element, &size); i++) {
        if (thal_utf8_valid_prefix(element, size) != size)
            return thal_fail(THAL_INVALID_ARG,
                             "output '%s': element %zu is not UTF-8, so JSON cannot carry it; ask "
                             "for this output with \"parameters\": {\"binary_data\": true}",
                             output->name, i);
        if (i)
            thal_text_add(text, ",");
        thal_text_add_json_string(text, element, size);
    }
    return THAL_OK;
}

thal_status thal_tensor_write_json(const thal_tensor *output, thal_text *text)
{
    if (output->datatype == THAL_TYPE_BYTES)
        return add_strings(output, text);
    size_t step = thal_datatype_size(output->datatype);
    size_t count = step ? output->size / step : 0;
    for (size_t i = 0; i < count && !text->failed; i++) {
        if (i)
            thal_text_add(text, ",");
        add_element(text, output->datatype, (const char *)output->data + i * step);
    }
    return THAL_OK;
}
