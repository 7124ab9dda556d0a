/* Quantiles of the last 30 to 60 seconds' values, in fixed memory and constant time a value.
 * A result is within about 3% of the true one. A zeroed sketch is empty. Not thread-safe. */
#ifndef THAL_OBSERVE_METRICS_QUANTILES_H
#define THAL_OBSERVE_METRICS_QUANTILES_H

#include <stdint.h>

enum {
    THAL_QUANTILE_BUCKETS = 528, /* Sixteen for each power of two, up to 2^36. */
};

typedef struct thal_quantiles {
    uint64_t period;                           /* The latest half minute that was seen. */
    uint32_t counts[2][THAL_QUANTILE_BUCKETS]; /* Of that one and the one before, by parity. */
} thal_quantiles;

void thal_quantiles_add(thal_quantiles *sketch, uint64_t value, uint64_t now_ns);

/* `quantile` is from 0 to 1. NaN if there are no recent values. */
double thal_quantiles_get(thal_quantiles *sketch, double quantile, uint64_t now_ns);

#endif
