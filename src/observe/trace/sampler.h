/* The trace settings of the server and of each model, and which requests they pick. Pure, and not
 * thread-safe. */
#ifndef THAL_OBSERVE_TRACE_SAMPLER_H
#define THAL_OBSERVE_TRACE_SAMPLER_H

#include "observe/trace/tracer.h"

typedef struct thal_sampler_scope {
    const char *model;
    bool has[THAL_TRACE_KEY_COUNT]; /* Otherwise the server's value holds. */
    thal_trace_values values;
    uint64_t seen;
} thal_sampler_scope;

typedef struct thal_sampler {
    thal_trace_values defaults;
    thal_sampler_scope server;
    thal_sampler_scope *models;
    size_t model_count;
    thal_arena arena;
} thal_sampler;

void thal_sampler_init(thal_sampler *sampler, const thal_trace_values *defaults);
void thal_sampler_deinit(thal_sampler *sampler);

/* As thal_tracer_change. */
THAL_MUST_USE thal_status thal_sampler_change(thal_sampler *sampler, const char *model,
                                              const thal_trace_change *change,
                                              thal_trace_values *out_values);

/* Whether any level is on. */
bool thal_sampler_is_on(const thal_sampler *sampler);

/* Counts a request, and says whether to trace it. A `wanted` one is traced whenever its level is
 * on, and is outside the rate and the count. *out_values has the count that is left afterwards. */
bool thal_sampler_pick(thal_sampler *sampler, const char *model, bool wanted,
                       thal_trace_values *out_values);

#endif
