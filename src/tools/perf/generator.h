/* Sends a workload's requests from threads of its own, and counts those that end.
 * One thread calls these functions. */
#ifndef THAL_PERF_GENERATOR_H
#define THAL_PERF_GENERATOR_H

#include "tools/perf/workload.h"

/* Requests that ended. A zeroed tally is empty. */
typedef struct thal_tally {
    thal_text latencies; /* A uint64_t of nanoseconds for each. */
    uint64_t response_count;
    uint64_t sequence_count;
    uint64_t delayed_count;
    uint64_t send_ns;
    uint64_t wait_ns;
    uint64_t receive_ns;
} thal_tally;

static inline size_t thal_tally_count(const thal_tally *tally)
{
    return tally->latencies.size / sizeof(uint64_t);
}

void thal_tally_add(thal_tally *sum, const thal_tally *part);
/* Empties it, and keeps its memory. */
void thal_tally_clear(thal_tally *tally);

typedef struct thal_generator thal_generator;

/* With a `request_count` above 0, it ends by itself after that many. */
THAL_MUST_USE thal_status thal_generator_start(const thal_workload *workload, thal_perf_load load,
                                               uint64_t request_count,
                                               thal_generator **out_generator);

/* True if it ended before the deadline: by its count, by a failure or by the stop flag. */
bool thal_generator_wait(thal_generator *generator, uint64_t deadline_ns);

/* Moves what has ended since the last call into *tally. */
void thal_generator_collect(thal_generator *generator, thal_tally *tally);

/* Ends open sequences, waits a while for what is in flight, and destroys the generator. Returns
 * the first failure of a request. */
THAL_MUST_USE thal_status thal_generator_finish(thal_generator *generator);

#endif
