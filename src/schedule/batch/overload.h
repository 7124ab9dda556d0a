/* Load shedding: keeps a model's time for the requests whose clients will still be waiting.
 *
 * Past its capacity, a first-in first-out queue grows until each request starts just as its client
 * gives up, and nobody is answered. Once clients do give up:
 * - A request with a deadline that it cannot meet is refused, on arrival if that is clear.
 * - A request whose client may hang up is never refused, since the client may also be patient. If
 *   runs are being wasted on clients that hang up, then near the age at which they do so it lets
 *   younger requests go first. If it outlasts that age, it returns to the front.
 * - Batches are kept small enough to end in time.
 * Until then nothing is predicted, so a wrong prediction cannot cost a request that had time.
 *
 * It has no lock or clock of its own. Zeroed, it has seen nobody give up. */
#ifndef THAL_SCHEDULE_BATCH_OVERLOAD_H
#define THAL_SCHEDULE_BATCH_OVERLOAD_H

#include "schedule/batch/run_times.h"
#include "schedule/queue.h"

typedef struct thal_patience {
    uint64_t ns; /* How long a client waited before it gave up. */
    uint64_t seen_ns;
} thal_patience;

/* What is known of the clients that have given up recently. */
typedef struct thal_losses {
    bool is_overloaded;
    uint64_t until_ns; /* When all this is forgotten. */
    thal_patience longest;
    uint64_t usual_ns; /* About the 90th percentile, so that early leavers do not set the pace. */
} thal_losses;

typedef struct thal_overload {
    thal_losses deadlines;
    thal_losses hang_ups;
    uint64_t waste; /* Grows with requests that ran and were lost, and shrinks with all that ran. */
    uint64_t waste_since_ns;
    uint64_t last_empty_ns; /* When a request last found the queue empty. */
} thal_overload;

/* What the model can do. */
typedef struct thal_capacity {
    const thal_run_times *times;
    uint32_t max_rows; /* 1 runs every request alone, whatever its size. */
    size_t instance_count;
} thal_capacity;

/* For a request that was cancelled at `now_ns`, before its answer. */
void thal_overload_note_loss(thal_overload *self, const thal_run_times *times,
                             const thal_request *request, uint64_t now_ns);

/* For each batch that has ended, however it did. */
void thal_overload_note_run(thal_overload *self, size_t request_count);

/* How soon clients give up, or 0 if the model is not overloaded. */
uint64_t thal_overload_patience_ns(const thal_overload *self, uint64_t now_ns);

/* Whether a request that has just arrived should join the queue. */
bool thal_overload_admits(thal_overload *self, const thal_capacity *capacity,
                          const thal_queue *queue, const thal_request *request);

/* Before a batch is formed: defers or moves out the requests at the front that would end too late.
 * Returns the most rows that the batch may have. */
uint32_t thal_overload_shed(thal_overload *self, const thal_capacity *capacity, thal_queue *queue,
                            uint64_t now_ns, thal_link *out_late);

#endif
