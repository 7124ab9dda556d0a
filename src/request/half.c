#include "request/half.h"

#include <math.h>
#include <string.h>

enum {
    SIGN = 0x8000,
    FP16_FRACTION_BITS = 10,
    FP16_BIAS = 15,
    BF16_FRACTION_BITS = 7,
    BF16_BIAS = 127,
    FP32_FRACTION_BITS = 23,
    FP32_BIAS = 127,
    FP64_FRACTION_BITS = 52,
    FP64_BIAS = 1023,
};

static float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

float thal_fp16_to_float(uint16_t bits)
{
    uint32_t exponent = (bits & ~SIGN) >> FP16_FRACTION_BITS;
    uint32_t fraction = bits & ((1U << FP16_FRACTION_BITS) - 1);
    float magnitude = (float)fraction * 0x1p-24F;
    if (exponent) {
        exponent =
            exponent == 2 * FP16_BIAS + 1 ? 2 * FP32_BIAS + 1 : exponent - FP16_BIAS + FP32_BIAS;
        magnitude = float_from_bits(exponent << FP32_FRACTION_BITS |
                                    fraction << (FP32_FRACTION_BITS - FP16_FRACTION_BITS));
    }
    return bits & SIGN ? -magnitude : magnitude;
}

float thal_bf16_to_float(uint16_t bits)
{
    return float_from_bits((uint32_t)bits << 16);
}

static uint16_t narrow(double value, int fraction_bits, int bias)
{
    const uint64_t hidden_bit = UINT64_C(1) << FP64_FRACTION_BITS;
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    uint16_t sign = signbit(value) ? SIGN : 0;
    uint16_t infinity = (uint16_t)((2 * bias + 1) << fraction_bits);
    if (isnan(value))
        return sign | infinity | 1U << (fraction_bits - 1);

    int exponent = (int)(bits << 1 >> (FP64_FRACTION_BITS + 1)) - FP64_BIAS + bias;
    if (exponent > 2 * bias)
        return sign | infinity;
    int dropped = FP64_FRACTION_BITS - fraction_bits;
    if (exponent < 1) {
        dropped += 1 - exponent;
        exponent = 1;
    }
    if (dropped > FP64_FRACTION_BITS + 1)
        return sign;
    uint64_t significand = (bits & (hidden_bit - 1)) | hidden_bit;
    significand += (UINT64_C(1) << (dropped - 1)) - 1 + (significand >> dropped & 1);
    /* The hidden bit adds one to the exponent, and so does a carry out of the fraction. */
    return sign |
           (uint16_t)(((uint64_t)(exponent - 1) << fraction_bits) + (significand >> dropped));
}

uint16_t thal_fp16_from_double(double value)
{
    return narrow(value, FP16_FRACTION_BITS, FP16_BIAS);
}

uint16_t thal_bf16_from_double(double value)
{
    return narrow(value, BF16_FRACTION_BITS, BF16_BIAS);
}
