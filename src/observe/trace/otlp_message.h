/* Traces as OpenTelemetry's ExportTraceServiceRequest, with the spans that Triton makes. */
#ifndef THAL_OBSERVE_TRACE_OTLP_MESSAGE_H
#define THAL_OBSERVE_TRACE_OTLP_MESSAGE_H

#include "observe/trace/trace.h"

/* A request's spans, each the parent of the next. A step lacks the first of them, and an ensemble
 * the last. */
typedef enum thal_otlp_span {
    THAL_OTLP_SERVER_SPAN,
    THAL_OTLP_MODEL_SPAN,
    THAL_OTLP_COMPUTE_SPAN,
    THAL_OTLP_SPAN_COUNT,
} thal_otlp_span;

bool thal_otlp_has_span(const thal_trace_record *record, thal_otlp_span span);

/* Appends a span that the record has. `epoch_ns` is the date at which thal_now_ns was 0. */
void thal_otlp_add_span(thal_text *spans, const thal_trace_record *record, thal_otlp_span span,
                        uint64_t epoch_ns);

/* Appends the whole message around those spans. */
void thal_otlp_add_message(thal_text *text, const thal_trace_config *config,
                           const thal_text *spans);

#endif
