#include "request/element.h"

#include "request/half.h"

#include <string.h>

/* Tensors are little-endian, so a narrower integer is the first bytes of a wider one. */
typedef union number {
    uint64_t u64;
    uint16_t u16;
    int8_t i8;
    int16_t i16;
    int32_t i32;
    int64_t i64;
    float f32;
    double f64;
} number;

long double thal_element_get(const void *element, thal_datatype datatype)
{
    number value = {.u64 = 0};
    memcpy(&value, element, thal_datatype_size(datatype));
    switch (datatype) {
    case THAL_TYPE_INT8:
        return value.i8;
    case THAL_TYPE_INT16:
        return value.i16;
    case THAL_TYPE_INT32:
        return value.i32;
    case THAL_TYPE_INT64:
        return value.i64;
    case THAL_TYPE_FP16:
        return thal_fp16_to_float(value.u16);
    case THAL_TYPE_BF16:
        return thal_bf16_to_float(value.u16);
    case THAL_TYPE_FP32:
        return value.f32;
    case THAL_TYPE_FP64:
        return value.f64;
    default:
        return value.u64;
    }
}

void thal_element_set(void *element, thal_datatype datatype, double value)
{
    number bits = datatype == THAL_TYPE_FP64   ? (number){.f64 = value}
                  : datatype == THAL_TYPE_FP32 ? (number){.f32 = (float)value}
                  : datatype == THAL_TYPE_FP16 ? (number){.u16 = thal_fp16_from_double(value)}
                  : datatype == THAL_TYPE_BF16 ? (number){.u16 = thal_bf16_from_double(value)}
                                               : (number){.i64 = (int64_t)value};
    memcpy(element, &bits, thal_datatype_size(datatype));
}
