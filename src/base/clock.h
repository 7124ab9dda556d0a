#ifndef THAL_CLOCK_H
#define THAL_CLOCK_H

#include <stdint.h>
#include <time.h>

#define THAL_NS_PER_US UINT64_C(1000)
#define THAL_NS_PER_MS UINT64_C(1000000)
#define THAL_NS_PER_S UINT64_C(1000000000)
#define THAL_NEVER UINT64_MAX

static inline uint64_t thal_clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * THAL_NS_PER_S + (uint64_t)now.tv_nsec;
}

/* Monotonic. Every deadline and timestamp in the server is on this clock. */
static inline uint64_t thal_now_ns(void)
{
    return thal_clock_ns(CLOCK_MONOTONIC);
}

/* `start_ns` plus `count` units of `unit_ns`, or THAL_NEVER if that does not fit. */
static inline uint64_t thal_deadline(uint64_t start_ns, uint64_t count, uint64_t unit_ns)
{
    uint64_t ns;
    if (__builtin_mul_overflow(count, unit_ns, &ns) || __builtin_add_overflow(start_ns, ns, &ns))
        return THAL_NEVER;
    return ns;
}

#endif
