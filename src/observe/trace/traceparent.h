/* The headers of W3C Trace Context. */
#ifndef THAL_OBSERVE_TRACE_TRACEPARENT_H
#define THAL_OBSERVE_TRACE_TRACEPARENT_H

#include "proto/message.h"

typedef struct thal_traceparent {
    uint64_t trace_id[2]; /* The high half first. */
    uint64_t span_id;
    bool sampled;
} thal_traceparent;

/* False for a malformed one, which leaves *out_parent alone. */
bool thal_traceparent_parse(thal_view text, thal_traceparent *out_parent);

/* Whether it is short and plain enough to pass on. */
bool thal_tracestate_is_valid(thal_view text);

/* Appends both headers as a JSON object, without an empty state. */
void thal_traceparent_write_json(const thal_traceparent *parent, const char *state,
                                 thal_text *out_text);

#endif
