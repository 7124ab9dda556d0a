/* The clock on which sequences idle. It stands still while the server could not have taken their
 * next request: while the process is paused, or an event loop is stalled.
 *
 * It moves in ticks. A tick counts only if the intake (os/intake.h) has run a probe since the last
 * one that counted, and then for at most twice as long as that one. So a sudden gap counts for
 * next to nothing, and on a server that is always slow the clock soon keeps real time.
 * It has no lock or timer of its own. A zeroed clock is stopped. */
#ifndef THAL_SCHEDULE_SEQUENCE_IDLE_CLOCK_H
#define THAL_SCHEDULE_SEQUENCE_IDLE_CLOCK_H

#include <stdbool.h>
#include <stdint.h>

typedef struct thal_idle_clock {
    uint64_t period_ns;   /* 0 while it is stopped. */
    uint64_t next_ns;     /* The real times of the next tick, */
    uint64_t counted_ns;  /* and of the last that counted. */
    uint64_t readings[3]; /* At the last ticks that counted, newest first. */
    uint64_t most_gain_ns;
    bool has_probed; /* False until the first tick of a run. */
} thal_idle_clock;

/* Runs the clock with ticks that are fine enough to measure `idle_us`. Returns whether `next_ns`
 * has changed. */
bool thal_idle_clock_run(thal_idle_clock *clock, uint64_t now_ns, uint64_t idle_us);
void thal_idle_clock_stop(thal_idle_clock *clock);

/* For a running clock. `probed_ns` is what thal_intake_probe returned, just after `now_ns`. */
void thal_idle_clock_tick(thal_idle_clock *clock, uint64_t now_ns, uint64_t probed_ns);

uint64_t thal_idle_clock_read(const thal_idle_clock *clock, uint64_t now_ns);

/* Whether the clock has passed `reading`, and the requests that had arrived by then are read. */
bool thal_idle_clock_has_passed(const thal_idle_clock *clock, uint64_t reading);

#endif
