#ifndef THAL_PERF_TALLY_H
#define THAL_PERF_TALLY_H

#include "tools/perf/perf.h"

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

/* Works out the figures of a measurement, for which it sorts the latencies. */
THAL_MUST_USE thal_status thal_tally_summarise(const thal_perf_options *options, thal_tally *tally,
                                               uint64_t duration_ns, thal_perf_result *out_result);

#endif
