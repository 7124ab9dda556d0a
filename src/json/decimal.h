/* A shortcut for the JSON numbers that fill FP32 tensors, such as -0.41675785183906555. A float
 * needs far less work than the exact double that simdjson computes.
 *
 * A float has 24 bits, so sixteen decimals summed as a double settle it unless the sum lies close
 * to the midpoint of two floats. Digits are read eight at a time, and no branch depends on the
 * sign. */
#ifndef THAL_JSON_DECIMAL_H
#define THAL_JSON_DECIMAL_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* How far past a number's start thal_decimal_to_float may read. */
#define THAL_DECIMAL_REACH 40

#define THAL_EVERY_BYTE(byte) (UINT64_C(0x0101010101010101) * (byte))

/* The digits at `text`, up to eight, one a byte and followed by zeros. Counts them. */
static inline uint64_t thal_decimal_digits(const char *text, unsigned *out_count)
{
    uint64_t word;
    memcpy(&word, text, sizeof word);
    word ^= THAL_EVERY_BYTE('0');
    uint64_t others = (word | (word + THAL_EVERY_BYTE(0x7f - 9))) & THAL_EVERY_BYTE(0x80);
    *out_count = (unsigned)(__builtin_ctzll(others >> 1 | UINT64_C(1) << 63) + 1) / 8;
    return word & (((others & -others) >> 7) - 1);
}

static inline double thal_decimal_join(uint64_t digits)
{
    digits = (digits * 10 + (digits >> 8)) & UINT64_C(0x00ff00ff00ff00ff);
    digits = (digits * 100 + (digits >> 16)) & UINT64_C(0x0000ffff0000ffff);
    return (double)(uint32_t)(digits * 10000 + (digits >> 32));
}

/* The nearest float to a number that has no exponent and is followed by a comma. False for anything
 * else, and for the few numbers that need more care: a full parser then decides. */
static inline bool thal_decimal_to_float(const char *text, float *out_value)
{
    uint32_t negative = *text == '-';
    text += negative;
    unsigned count;
    uint64_t digits = thal_decimal_digits(text, &count);
    if (!count || (count > 1 && *text == '0'))
        return false;
    double value = thal_decimal_join(digits << (64 - 8 * count));
    text += count;
    if (*text == '.') {
        value += thal_decimal_join(thal_decimal_digits(++text, &count)) * 1e-8;
        if (!count)
            return false;
        text += count;
        value += thal_decimal_join(thal_decimal_digits(text, &count)) * 1e-16;
        text += count;
        thal_decimal_digits(text, &count);
        text += count;
        if ((value < 1e-4) & (count != 0))
            return false;
    }

    /* The digits left out are worth under 1e-16, which from 1e-4 up is under 2^13 steps of a
     * double. A float drops the double's last 29 bits. */
    const uint64_t margin = 1 << 14;
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (*text != ',' || (bits & 0x1fffffff) - (0x10000000 - margin) < 2 * margin)
        return false;
    bits |= (uint64_t)negative << 63;
    memcpy(&value, &bits, sizeof value);
    *out_value = (float)value;
    return true;
}

#endif
