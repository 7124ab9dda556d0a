/* Sends a workload's requests from threads of its own, and counts those that end.
 * One thread calls these functions. */
#ifndef THAL_PERF_GENERATOR_H
#define THAL_PERF_GENERATOR_H

#include "tools/perf/tally.h"
#include "tools/perf/workload.h"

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
