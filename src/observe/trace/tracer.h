/* Traces: which requests get one, and what is noted of them. Thread-safe; only create and destroy
 * block. While tracing is off, a request pays for the branches in the inline functions here. */
#ifndef THAL_OBSERVE_TRACE_TRACER_H
#define THAL_OBSERVE_TRACE_TRACER_H

#include "observe/trace/config.h"
#include "request/response.h"

typedef struct thal_tracer {
    atomic_bool is_on; /* For any model. */
    thal_trace_config config;
    struct thal_tracer_state *state;
} thal_tracer;

/* The settings are borrowed. The tracer must not move, and needs deinit even after a failure. */
THAL_MUST_USE thal_status thal_tracer_init(thal_tracer *tracer, const thal_trace_setting *settings,
                                           size_t count);
/* After every request has been freed. Writes or sends the traces that are still queued. False if
 * the thread that writes them is stuck, and then nothing is freed. */
bool thal_tracer_deinit(thal_tracer *tracer);

typedef struct thal_trace_change {
    enum {
        THAL_TRACE_KEEP,
        THAL_TRACE_SET,
        THAL_TRACE_CLEAR, /* Back to the server's value, or for the server to its flags. */
    } actions[THAL_TRACE_KEY_COUNT];
    thal_trace_values values;
} thal_trace_change;

/* Changes the settings of a model, or of the server for "", and gives those now in force for it.
 * A failure changes nothing. */
THAL_MUST_USE thal_status thal_tracer_change(thal_tracer *tracer, const char *model,
                                             const thal_trace_change *change,
                                             thal_trace_values *out_values);

static inline bool thal_tracer_is_on(const thal_tracer *tracer)
{
    return atomic_load_explicit(&tracer->is_on, memory_order_relaxed);
}

typedef enum thal_trace_protocol {
    THAL_TRACE_INTERNAL, /* A step or a model's call. */
    THAL_TRACE_HTTP,
    THAL_TRACE_GRPC,
} thal_trace_protocol;

/* For a front end that has just decoded a request, while the tracer is on. Copies the W3C headers,
 * which may be empty, and ignores them if they are malformed. */
void thal_trace_set_origin(thal_request *request, thal_trace_protocol protocol,
                           thal_view traceparent, thal_view tracestate);

void thal_trace_begin_slow(thal_tracer *tracer, thal_request *request, bool has_steps);

/* For a valid request that is about to be queued. If it is to be traced, sets its `trace` and the
 * trace fields of its body. */
static inline void thal_trace_begin(thal_tracer *tracer, thal_request *request, bool has_steps)
{
    if (thal_tracer_is_on(tracer) || request->body.trace_id)
        thal_trace_begin_slow(tracer, request, has_steps);
}

/* For the owner of a request that has a `trace`: a response is leaving, or its queue refused it. */
void thal_trace_response(thal_request *request, const thal_response *response, bool final);
void thal_trace_refusal(thal_request *request, thal_status error);

#endif
