#include "schedule/sequence/idle_clock.h"

#include "base/checked.h"
#include "base/clock.h"

enum {
    TICKS_IN_IDLE_TIME = 32, /* A sequence outlives its idle time by two or three ticks. */
    LEAST_PERIOD_US = 1000,
    MOST_PERIOD_US = 250000,
};

bool thal_idle_clock_run(thal_idle_clock *clock, uint64_t now_ns, uint64_t idle_us)
{
    uint64_t period_us = THAL_MAX(idle_us / TICKS_IN_IDLE_TIME, LEAST_PERIOD_US);
    uint64_t period_ns = THAL_MIN(period_us, MOST_PERIOD_US) * THAL_NS_PER_US;
    if (period_ns == clock->period_ns)
        return false;
    if (!clock->period_ns) {
        clock->counted_ns = now_ns;
        clock->next_ns = THAL_NEVER;
        clock->most_gain_ns = 2 * period_ns;
    }
    clock->period_ns = period_ns;
    clock->next_ns = THAL_MIN(clock->next_ns, now_ns + period_ns);
    return true;
}

void thal_idle_clock_stop(thal_idle_clock *clock)
{
    clock->period_ns = clock->most_gain_ns = 0;
    clock->has_probed = false;
}

uint64_t thal_idle_clock_read(const thal_idle_clock *clock, uint64_t now_ns)
{
    return clock->readings[0] + THAL_MIN(now_ns - clock->counted_ns, clock->most_gain_ns);
}

void thal_idle_clock_tick(thal_idle_clock *clock, uint64_t now_ns, uint64_t probed_ns)
{
    clock->next_ns = now_ns + clock->period_ns;
    if (clock->has_probed && probed_ns < clock->counted_ns)
        return;
    clock->has_probed = true;
    uint64_t reading = thal_idle_clock_read(clock, now_ns);
    clock->most_gain_ns = 2 * THAL_MAX(reading - clock->readings[0], clock->period_ns);
    clock->readings[2] = clock->readings[1];
    clock->readings[1] = clock->readings[0];
    clock->readings[0] = reading;
    clock->counted_ns = now_ns;
}

/* A loop may run one probe before it polls its sockets, but it polls between two. */
bool thal_idle_clock_has_passed(const thal_idle_clock *clock, uint64_t reading)
{
    return clock->readings[2] >= reading;
}
