/* The two 16-bit float formats. Narrowing rounds to nearest, ties to even. */
#ifndef THAL_REQUEST_HALF_H
#define THAL_REQUEST_HALF_H

#include <stdint.h>

float thal_fp16_to_float(uint16_t bits);
float thal_bf16_to_float(uint16_t bits);
uint16_t thal_fp16_from_double(double value);
uint16_t thal_bf16_from_double(double value);

#endif
