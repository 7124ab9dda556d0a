/* The server's own account of where the time went, from its statistics. */
#ifndef THAL_PERF_BREAKDOWN_H
#define THAL_PERF_BREAKDOWN_H

#include "tools/perf/perf.h"

#define THAL_BREAKDOWN_MAX_MODELS 128

typedef struct thal_breakdown_counters {
    uint64_t inferences;
    uint64_t executions;
    struct {
        uint64_t count;
        uint64_t ns;
    } durations[6];
} thal_breakdown_counters;

typedef struct thal_breakdown_snapshot {
    thal_breakdown_counters models[THAL_BREAKDOWN_MAX_MODELS];
} thal_breakdown_snapshot;

/* Start with zeroes and the first two members. */
typedef struct thal_breakdown {
    thal_client *client;
    const thal_schema *schema;
    thal_arena arena;
    thal_perf_server models[THAL_BREAKDOWN_MAX_MODELS];
    size_t count;
    bool has_sequences; /* One of the ensemble's steps needs them. */
} thal_breakdown;

/* Lists the model and those that it is composed of. `config` may be absent. */
THAL_MUST_USE thal_status thal_breakdown_find_models(thal_breakdown *breakdown,
                                                     const thal_perf_options *options,
                                                     thal_pb config);

THAL_MUST_USE thal_status thal_breakdown_read(thal_breakdown *breakdown,
                                              thal_breakdown_snapshot *out_snapshot);

/* Fills `models` with what happened between two snapshots. */
void thal_breakdown_compare(thal_breakdown *breakdown, const thal_breakdown_snapshot *before,
                            const thal_breakdown_snapshot *after);

#endif
