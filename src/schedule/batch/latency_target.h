/* Picks a batch's size, and how long to wait for it, from a latency target and recent run times.
 *
 * Running all that waits is best for throughput, so that is the rule, with two exceptions:
 * - A batch is cut short if that keeps its oldest request on time, and costs little throughput.
 * - Clients that send again as soon as they are answered tend to form two groups, each of which
 *   waits for the other's batch. A short wait after a batch lets them merge.
 * Nor does a batch start while it could only share a core with another.
 *
 * It has no lock or clock of its own. */
#ifndef THAL_SCHEDULE_BATCH_LATENCY_TARGET_H
#define THAL_SCHEDULE_BATCH_LATENCY_TARGET_H

#include "schedule/batch/run_times.h"

#include <stdbool.h>
#include <stddef.h>

typedef struct thal_latency_target {
    uint64_t target_ns;    /* Set these two, and zero the rest. */
    size_t instance_count; /* Those that can run at the same time. */

    size_t running_count;
    uint64_t running_rows;
    uint32_t expected_rows; /* An instance's share of all clients' rows, when a batch last ended. */
    uint64_t ended_ns;
    bool is_waiting;
    uint32_t backoff; /* Batches that do not wait, after a wait that was in vain. */
    uint32_t backoff_left;
} thal_latency_target;

/* The requests that could run together now. */
typedef struct thal_ready_batch {
    uint32_t rows;
    uint64_t oldest_ns; /* When they arrived. */
    uint64_t newest_ns;
} thal_ready_batch;

/* The most rows of it that should run now. */
uint32_t thal_latency_target_rows(const thal_latency_target *self, const thal_run_times *times,
                                  thal_ready_batch ready, uint64_t now_ns);

/* For a batch that could still grow: until when to wait for more. A time that has come is no wait.
 */
uint64_t thal_latency_target_wait(thal_latency_target *self, const thal_run_times *times,
                                  thal_ready_batch ready, uint64_t now_ns);

void thal_latency_target_note_start(thal_latency_target *self, uint32_t rows);
void thal_latency_target_note_end(thal_latency_target *self, uint32_t rows, uint64_t queued_rows,
                                  uint32_t max_rows, uint64_t now_ns);

#endif
