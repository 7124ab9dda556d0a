/* A histogram whose buckets are spaced like floating-point numbers with a four-bit fraction. */
#include "observe/metrics/quantiles.h"

#include "base/checked.h"
#include "base/clock.h"

#include <math.h>
#include <string.h>

#define PERIOD_NS (30 * THAL_NS_PER_S)

enum {
    FRACTION_BITS = 4,
    STEPS = 1 << FRACTION_BITS,
};

static size_t bucket_of(uint64_t value)
{
    if (value < STEPS)
        return value;
    size_t shift = 63 - (size_t)__builtin_clzll(value) - FRACTION_BITS;
    return THAL_MIN(shift * STEPS + (value >> shift), THAL_QUANTILE_BUCKETS - 1);
}

static double middle_of(size_t bucket)
{
    if (bucket < STEPS)
        return (double)bucket;
    size_t shift = bucket / STEPS - 1;
    uint64_t lowest = (uint64_t)(STEPS + bucket % STEPS) << shift;
    return (double)(lowest + ((UINT64_C(1) << shift) >> 1));
}

static void forget_old_values(thal_quantiles *sketch, uint64_t now_ns)
{
    uint64_t period = now_ns / PERIOD_NS;
    if (period <= sketch->period)
        return;
    if (period == sketch->period + 1)
        memset(sketch->counts[period % 2], 0, sizeof sketch->counts[0]);
    else
        memset(sketch->counts, 0, sizeof sketch->counts);
    sketch->period = period;
}

void thal_quantiles_add(thal_quantiles *sketch, uint64_t value, uint64_t now_ns)
{
    forget_old_values(sketch, now_ns);
    sketch->counts[sketch->period % 2][bucket_of(value)]++;
}

double thal_quantiles_get(thal_quantiles *sketch, double quantile, uint64_t now_ns)
{
    forget_old_values(sketch, now_ns);
    uint64_t total = 0;
    for (size_t i = 0; i < THAL_QUANTILE_BUCKETS; i++)
        total += (uint64_t)sketch->counts[0][i] + sketch->counts[1][i];
    uint64_t seen = 0;
    for (size_t i = 0; i < THAL_QUANTILE_BUCKETS; i++) {
        seen += (uint64_t)sketch->counts[0][i] + sketch->counts[1][i];
        if (seen && (double)seen >= quantile * (double)total)
            return middle_of(i);
    }
    return NAN;
}
