/* A trace, as tracer.c collects it and as the two exporters read it. */
#ifndef THAL_OBSERVE_TRACE_TRACE_H
#define THAL_OBSERVE_TRACE_TRACE_H

#include "observe/spool.h"
#include "observe/trace/traceparent.h"
#include "observe/trace/tracer.h"

/* In the order in which they happen. */
typedef enum thal_trace_moment {
    THAL_TRACE_RECEIVE_START,
    THAL_TRACE_RECEIVE_END,
    THAL_TRACE_REQUEST_START,
    THAL_TRACE_QUEUE_START,
    THAL_TRACE_COMPUTE_START,
    THAL_TRACE_INPUT_END,
    THAL_TRACE_OUTPUT_START,
    THAL_TRACE_COMPUTE_END,
    THAL_TRACE_REQUEST_END,
    THAL_TRACE_RESPONSE_COMPLETE,
    THAL_TRACE_SEND_START,
    THAL_TRACE_SEND_END,
    THAL_TRACE_MOMENT_COUNT,
} thal_trace_moment;

typedef struct thal_trace thal_trace;

/* One request: a client's, or one made for it. Its text is valid UTF-8. */
typedef struct thal_trace_record {
    thal_link link; /* In its trace, parents first. */
    thal_trace *trace;
    uint64_t id;
    uint64_t parent_id; /* 0 for a client's. */
    thal_trace_protocol protocol;
    const char *model_name;
    int64_t model_version;
    const char *request_id;
    const char *error;                    /* NULL if all went well. */
    uint64_t ns[THAL_TRACE_MOMENT_COUNT]; /* 0 for a moment that it did not have. */
    thal_tensor *tensors;                 /* The inputs, then each response's outputs. */
    size_t tensor_count;
    size_t input_count;

    /* OpenTelemetry's spans: the model's, the one above it, and the one below. */
    uint64_t span_id;
    uint64_t parent_span_id;
    uint64_t compute_span_id;

    /* For tracer.c. */
    thal_link open_link;
    bool has_steps;
    thal_arena arena;
} thal_trace_record;

struct thal_trace {
    thal_spool_item item;
    thal_link records;
    size_t record_count;
    atomic_size_t tensor_bytes;
    thal_trace_values values; /* The settings that it began under. */
    bool ends_file;           /* It is the last of a count. */
    thal_traceparent caller;  /* With a span id of 0 if the trace starts here. */
    const char *tracestate;

    /* For tracer.c. */
    thal_tracer *tracer;
    size_t open_count;
};

void thal_trace_destroy(thal_trace *trace);

/* Triton's name for it. */
const char *thal_trace_moment_name(thal_trace_moment moment, thal_trace_protocol protocol);

/* Where finished traces go. */
typedef struct thal_trace_exporter thal_trace_exporter;
struct thal_trace_exporter {
    thal_spool *spool; /* Takes and destroys traces. */
    size_t (*weigh)(const thal_trace *trace);
    void (*destroy)(thal_trace_exporter *exporter); /* After the spool. */
};

/* The config is borrowed. */
THAL_MUST_USE thal_status thal_trace_file_create(const thal_trace_config *config,
                                                 thal_trace_exporter **out_exporter);
THAL_MUST_USE thal_status thal_otlp_exporter_create(const thal_trace_config *config,
                                                    thal_trace_exporter **out_exporter);

#endif
