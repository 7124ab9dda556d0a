#include "observe/trace/otlp_message.h"

#include "proto/wire.h"

#include <endian.h>

/* Field numbers of opentelemetry.proto.*.v1, each after its message. */
enum {
    REQUEST_RESOURCE_SPANS = 1,
    RESOURCE_SPANS_RESOURCE = 1,
    RESOURCE_SPANS_SCOPE_SPANS = 2,
    RESOURCE_ATTRIBUTES = 1,
    SCOPE_SPANS_SCOPE = 1,
    SCOPE_SPANS_SPANS = 2,
    SCOPE_NAME = 1,
    SCOPE_VERSION = 2,
    SPAN_TRACE_ID = 1,
    SPAN_ID = 2,
    SPAN_TRACE_STATE = 3,
    SPAN_PARENT_ID = 4,
    SPAN_NAME = 5,
    SPAN_KIND = 6,
    SPAN_START = 7,
    SPAN_END = 8,
    SPAN_ATTRIBUTES = 9,
    SPAN_EVENTS = 11,
    SPAN_STATUS = 15,
    EVENT_TIME = 1,
    EVENT_NAME = 2,
    STATUS_MESSAGE = 2,
    STATUS_CODE = 3,
    PAIR_KEY = 1,
    PAIR_VALUE = 2,
    VALUE_STRING = 1,
    VALUE_INT = 3,
};

enum {
    KIND_SERVER = 2,
    CODE_ERROR = 2,
};

/* A span lasts from its first moment to its last. Those in between are its events, unless they
 * fall to the next span. */
static const struct {
    thal_trace_moment first;
    thal_trace_moment last;
} ranges[THAL_OTLP_SPAN_COUNT] = {
    {THAL_TRACE_RECEIVE_START, THAL_TRACE_SEND_END},
    {THAL_TRACE_REQUEST_START, THAL_TRACE_REQUEST_END},
    {THAL_TRACE_COMPUTE_START, THAL_TRACE_COMPUTE_END},
};

static thal_otlp_span span_of(thal_trace_moment moment)
{
    thal_otlp_span span = THAL_OTLP_COMPUTE_SPAN;
    while (span && (moment < ranges[span].first || moment > ranges[span].last))
        span--;
    return span;
}

bool thal_otlp_has_span(const thal_trace_record *record, thal_otlp_span span)
{
    return record->ns[ranges[span].first] && record->ns[ranges[span].last];
}

static void add_time(thal_text *text, uint32_t number, uint64_t ns)
{
    thal_wire_add_varint(text, THAL_WIRE_FIXED64(number));
    thal_text_append(text, &(uint64_t){htole64(ns)}, sizeof ns);
}

/* The value is `string`, or `integer` if that is NULL. */
static void add_attribute(thal_text *text, uint32_t number, const char *key, const char *string,
                          uint64_t integer)
{
    size_t pair = thal_wire_begin(text, number);
    thal_wire_add_utf8(text, PAIR_KEY, key);
    size_t value = thal_wire_begin(text, PAIR_VALUE);
    if (string)
        thal_wire_add_utf8(text, VALUE_STRING, string);
    else
        thal_wire_add_integer(text, VALUE_INT, integer);
    thal_wire_end(text, value, 0);
    thal_wire_end(text, pair, 0);
}

static void add_ids(thal_text *text, const thal_trace_record *record, thal_otlp_span span)
{
    const thal_traceparent *caller = &record->trace->caller;
    const uint64_t trace_id[] = {htobe64(caller->trace_id[0]), htobe64(caller->trace_id[1])};
    const uint64_t chain[] = {htobe64(caller->span_id), htobe64(record->parent_span_id),
                              htobe64(record->span_id), htobe64(record->compute_span_id)};
    thal_wire_add_bytes(text, SPAN_TRACE_ID, trace_id, sizeof trace_id);
    thal_wire_add_bytes(text, SPAN_ID, &chain[span + 1], sizeof *chain);
    thal_wire_add_string(text, SPAN_TRACE_STATE, record->trace->tracestate);
    if (chain[span])
        thal_wire_add_bytes(text, SPAN_PARENT_ID, &chain[span], sizeof *chain);
}

static void add_model_attributes(thal_text *text, const thal_trace_record *record)
{
    add_attribute(text, SPAN_ATTRIBUTES, "triton.model_name", record->model_name, 0);
    add_attribute(text, SPAN_ATTRIBUTES, "triton.model_version", NULL,
                  (uint64_t)record->model_version);
    add_attribute(text, SPAN_ATTRIBUTES, "triton.trace_id", NULL, record->id);
    add_attribute(text, SPAN_ATTRIBUTES, "triton.trace_parent_id", NULL, record->parent_id);
    add_attribute(text, SPAN_ATTRIBUTES, "triton.request_id", record->request_id, 0);
}

static void add_events(thal_text *text, const thal_trace_record *record, thal_otlp_span span,
                       uint64_t epoch_ns)
{
    for (thal_trace_moment moment = 0; moment < THAL_TRACE_MOMENT_COUNT; moment++) {
        if (!record->ns[moment] || span_of(moment) != span)
            continue;
        size_t event = thal_wire_begin(text, SPAN_EVENTS);
        add_time(text, EVENT_TIME, epoch_ns + record->ns[moment]);
        thal_wire_add_utf8(text, EVENT_NAME, thal_trace_moment_name(moment, record->protocol));
        thal_wire_end(text, event, 0);
    }
}

void thal_otlp_add_span(thal_text *spans, const thal_trace_record *record, thal_otlp_span span,
                        uint64_t epoch_ns)
{
    const char *names[THAL_OTLP_SPAN_COUNT] = {"InferRequest", record->model_name, "compute"};
    size_t start = thal_wire_begin(spans, SCOPE_SPANS_SPANS);
    add_ids(spans, record, span);
    thal_wire_add_utf8(spans, SPAN_NAME, names[span]);
    thal_wire_add_integer(spans, SPAN_KIND, KIND_SERVER);
    add_time(spans, SPAN_START, epoch_ns + record->ns[ranges[span].first]);
    add_time(spans, SPAN_END, epoch_ns + record->ns[ranges[span].last]);
    if (span == THAL_OTLP_MODEL_SPAN)
        add_model_attributes(spans, record);
    add_events(spans, record, span, epoch_ns);
    if (record->error && span != THAL_OTLP_COMPUTE_SPAN) {
        size_t status = thal_wire_begin(spans, SPAN_STATUS);
        thal_wire_add_utf8(spans, STATUS_MESSAGE, record->error);
        thal_wire_add_integer(spans, STATUS_CODE, CODE_ERROR);
        thal_wire_end(spans, status, 0);
    }
    thal_wire_end(spans, start, 0);
}

void thal_otlp_add_message(thal_text *text, const thal_trace_config *config, const thal_text *spans)
{
    size_t resource_spans = thal_wire_begin(text, REQUEST_RESOURCE_SPANS);
    size_t resource = thal_wire_begin(text, RESOURCE_SPANS_RESOURCE);
    for (size_t i = 0; i < config->resource_count; i++)
        add_attribute(text, RESOURCE_ATTRIBUTES, config->resource[i].key, config->resource[i].value,
                      0);
    thal_wire_end(text, resource, 0);

    size_t scope_spans = thal_wire_begin(text, RESOURCE_SPANS_SCOPE_SPANS);
    size_t scope = thal_wire_begin(text, SCOPE_SPANS_SCOPE);
    thal_wire_add_utf8(text, SCOPE_NAME, "triton-server");
    thal_wire_add_utf8(text, SCOPE_VERSION, THAL_VERSION);
    thal_wire_end(text, scope, 0);
    thal_text_append(text, spans->data, spans->size);
    text->failed |= spans->failed;
    thal_wire_end(text, scope_spans, 0);
    thal_wire_end(text, resource_spans, 0);
}
