/* Tells when rounding to FP32 may have carried a value across one of LightGBM's thresholds, which
 * are doubles. Rounding keeps order, so only the float nearest to a threshold can have crossed it.
 */
#include "forest.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    FILTER_BITS_PER_KEY = 64
};

static uint64_t key_of(size_t column, float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (uint64_t)column << 32 | bits;
}

static size_t filter_bit(const fil_splits *splits, uint64_t key)
{
    return (size_t)(key * UINT64_C(0x9e3779b97f4a7c15) >> splits->filter_shift);
}

static int compare_keys(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* A float that is a small integer or a short decimal is assumed not to have been rounded. */
static bool is_ambiguous(float value, double threshold)
{
    if (fabsf(value) >= FIL_FP32_INTEGER_LIMIT)
        return true;
    if (value == truncf(value))
        return false;
    char text[32];
    snprintf(text, sizeof text, "%.6g", (double)value);
    double decimal = strtod(text, NULL);
    return (float)decimal != value || (decimal <= threshold) != ((double)value <= threshold);
}

void fil_splits_add(fil_splits *splits, size_t column, double threshold)
{
    float nearest = (float)threshold;
    if (isfinite(nearest) && is_ambiguous(nearest, threshold))
        thal_text_append(&splits->keys, &(uint64_t){key_of(column, nearest)}, sizeof(uint64_t));
}

bool fil_splits_seal(fil_splits *splits)
{
    uint64_t *keys = (uint64_t *)splits->keys.data;
    size_t total = splits->keys.size / sizeof *keys;
    if (!total || splits->keys.failed)
        return !splits->keys.failed;
    qsort(keys, total, sizeof *keys, compare_keys);
    size_t count = 1;
    for (size_t i = 1; i < total; i++) {
        if (keys[i] != keys[count - 1])
            keys[count++] = keys[i];
    }
    splits->keys.size = count * sizeof *keys;

    size_t bits = FILTER_BITS_PER_KEY;
    while (bits / FILTER_BITS_PER_KEY < count)
        bits *= 2;
    splits->filter_shift = 64 - (unsigned)__builtin_ctzll(bits);
    splits->filter = calloc(bits / 8, 1);
    for (size_t i = 0; i < count && splits->filter; i++) {
        size_t bit = filter_bit(splits, keys[i]);
        splits->filter[bit / 8] |= (uint8_t)(1U << bit % 8);
    }
    return splits->filter != NULL;
}

size_t fil_splits_find(const fil_splits *splits, size_t first_column, const float *values,
                       size_t count)
{
    for (size_t i = 0; i < count && splits->filter; i++) {
        uint64_t key = key_of(first_column + i, values[i]);
        size_t bit = filter_bit(splits, key);
        if (splits->filter[bit / 8] >> bit % 8 & 1 &&
            bsearch(&key, splits->keys.data, splits->keys.size / sizeof key, sizeof key,
                    compare_keys))
            return i;
    }
    return count;
}

void fil_splits_deinit(fil_splits *splits)
{
    thal_text_deinit(&splits->keys);
    free(splits->filter);
}
