/* OpenVINO computes INT64, UINT64 and UINT32 as INT32, and FP64 as FP32. It wraps or clamps a value
 * that does not fit, and reports nothing. */
#include "network.h"

#include <float.h>
#include <inttypes.h>
#include <stdio.h>

/* Rounding is what FP32 does to any number, but an id or a time must keep every digit. */
static bool fits_fp32(double value)
{
    double size = value < 0 ? -value : value;
    if (!(size <= DBL_MAX) || size == 0)
        return true;
    if (size > FLT_MAX || size < FLT_TRUE_MIN)
        return false;
    bool is_whole = size < 0x1p53 && (double)(int64_t)size == size;
    return !is_whole || (double)(float)size == size;
}

/* Gives the first value that does not fit as text, or leaves that empty. */
static void find_out_of_range(const thal_tensor *input, char *text, size_t size)
{
#define FIND(type, fits, format)                                                                   \
    for (size_t i = 0; i < input->size / sizeof(type); i++) {                                      \
        type value = ((const type *)input->data)[i];                                               \
        if (!(fits)) {                                                                             \
            snprintf(text, size, "%" format, value);                                               \
            return;                                                                                \
        }                                                                                          \
    }
    switch (input->datatype) {
    case THAL_TYPE_INT64:
        FIND(int64_t, value >= INT32_MIN && value <= INT32_MAX, PRId64)
        break;
    case THAL_TYPE_UINT64:
        FIND(uint64_t, value <= INT32_MAX, PRIu64)
        break;
    case THAL_TYPE_UINT32:
        FIND(uint32_t, value <= INT32_MAX, PRIu32)
        break;
    case THAL_TYPE_FP64:
        FIND(double, fits_fp32(value), ".16g")
        break;
    default:
        break;
    }
#undef FIND
}

thal_status openvino_check_range(const openvino_network *self, const thal_tensor *input)
{
    char value[32] = "";
    find_out_of_range(input, value, sizeof value);
    if (!*value)
        return THAL_OK;
    const char *type = input->datatype == THAL_TYPE_FP64 ? "FP32" : "INT32";
    return self->host->fail(
        THAL_INVALID_ARG,
        "input '%s' holds %s, but OpenVINO computes it as %s, which cannot hold "
        "that; send values that fit %s, or serve the model with ONNX Runtime",
        input->name, value, type, type);
}
