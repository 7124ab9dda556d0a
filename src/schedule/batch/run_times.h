/* Predicts how long a batch of a given size runs, from the model's recent batches. It has no lock
 * or clock of its own. Zeroed, it knows nothing, and predicts 0. */
#ifndef THAL_SCHEDULE_BATCH_RUN_TIMES_H
#define THAL_SCHEDULE_BATCH_RUN_TIMES_H

#include <stdbool.h>
#include <stdint.h>

/* Moving averages over the batches whose rows lie between two powers of two. */
typedef struct thal_run_time {
    float rows;
    float ns;
    float deviation_ns;
    uint32_t count;
    uint64_t last_run;
} thal_run_time;

typedef struct thal_run_times {
    thal_run_time by_size[16];
    uint64_t run_count;
} thal_run_times;

void thal_run_times_add(thal_run_times *times, uint32_t rows, uint64_t run_ns);

/* Whether a batch of about that size has run recently. */
bool thal_run_times_has_seen(const thal_run_times *times, uint32_t rows);

/* Sizes between those that have run are interpolated. For others, time is taken to be proportional
 * to rows. */
uint64_t thal_run_times_typical(const thal_run_times *times, uint32_t rows);

/* A time that few batches of that size exceed. */
uint64_t thal_run_times_slow(const thal_run_times *times, uint32_t rows);

/* The most rows, from 1 to `max_rows`, that typically run within `limit_ns`. */
uint32_t thal_run_times_most_rows(const thal_run_times *times, uint64_t limit_ns,
                                  uint32_t max_rows);

#endif
