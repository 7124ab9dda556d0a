/* A trace holds one record for a client's request, and one for each step or call made for it. Those
 * name their parent by its id, which also survives a trip through a Python worker, and find it in
 * the table of open records.
 *
 * Only a request's owner writes to its record. A client's record closes when its request is freed,
 * which is when the answer has left; the last to close hands the trace to the exporter. */
#include "observe/trace/trace.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/utf8.h"
#include "observe/trace/sampler.h"
#include "os/os.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    BUCKET_COUNT = 256,
    LONGEST_TEXT = 1024,
    /* A stream's steps and outputs are unbounded, so one trace stops growing at these limits. */
    MOST_RECORDS = 1024,
    MOST_TENSOR_BYTES = 64 << 20,
    TENSOR_OVERHEAD_BYTES = 512,
};

typedef struct thal_trace_origin {
    thal_trace_protocol protocol;
    uint64_t decoded_ns;
    thal_traceparent caller;
    const char *tracestate;
} thal_trace_origin;

typedef struct thal_tracer_state {
    thal_arena arena;
    thal_trace_exporter *exporter; /* NULL if there is nowhere to write to. */

    pthread_mutex_t lock;
    thal_sampler sampler;
    uint64_t last_id;
    uint64_t random;
    thal_link open[BUCKET_COUNT];
    size_t open_counted; /* Traces under way that were taken out of a count. */
    bool count_ran_out;
} state;

static const char no_file[] =
    "trace file name is not given; start the server with "
    "--trace-config=triton,file=PATH or --trace-config=mode=opentelemetry";

thal_status thal_tracer_init(thal_tracer *tracer, const thal_trace_setting *settings, size_t count)
{
    state *self = calloc(1, sizeof *self);
    *tracer = (thal_tracer){.state = self};
    if (!self)
        return thal_fail_memory();
    pthread_mutex_init(&self->lock, NULL);
    for (size_t i = 0; i < BUCKET_COUNT; i++)
        thal_list_init(&self->open[i]);
    if (!thal_os_random(&self->random, sizeof self->random))
        self->random = thal_clock_ns(CLOCK_REALTIME) ^ (uint64_t)getpid() << 32;

    thal_trace_config *config = &tracer->config;
    THAL_TRY(thal_trace_config_read(settings, count, &self->arena, config));
    thal_sampler_init(&self->sampler, &config->values);
    if (config->opentelemetry)
        THAL_TRY(thal_otlp_exporter_create(config, &self->exporter));
    else if (*config->file)
        THAL_TRY(thal_trace_file_create(config, &self->exporter));
    else if (config->values.of[THAL_TRACE_LEVEL])
        thal_log(THAL_LOG_WARNING, "nothing is traced: %s", no_file);
    tracer->is_on = self->exporter && thal_sampler_is_on(&self->sampler);
    return THAL_OK;
}

bool thal_tracer_deinit(thal_tracer *tracer)
{
    state *self = tracer->state;
    if (!self)
        return true;
    if (self->exporter) {
        if (!thal_spool_destroy(self->exporter->spool))
            return false;
        self->exporter->destroy(self->exporter);
    }
    thal_sampler_deinit(&self->sampler);
    thal_arena_deinit(&self->arena);
    pthread_mutex_destroy(&self->lock);
    free(self);
    return true;
}

thal_status thal_tracer_change(thal_tracer *tracer, const char *model,
                               const thal_trace_change *change, thal_trace_values *out_values)
{
    state *self = tracer->state;
    if (!self->exporter && change->actions[THAL_TRACE_LEVEL] == THAL_TRACE_SET &&
        change->values.of[THAL_TRACE_LEVEL])
        return thal_fail(THAL_INVALID_ARG, "%s", no_file);
    pthread_mutex_lock(&self->lock);
    thal_status status = thal_sampler_change(&self->sampler, model, change, out_values);
    tracer->is_on = self->exporter && thal_sampler_is_on(&self->sampler);
    pthread_mutex_unlock(&self->lock);
    return status;
}

void thal_trace_set_origin(thal_request *request, thal_trace_protocol protocol,
                           thal_view traceparent, thal_view tracestate)
{
    thal_trace_origin *origin = THAL_ARENA_NEW(&request->arena, thal_trace_origin, 1);
    if (!origin)
        return;
    *origin = (thal_trace_origin){.protocol = protocol, .decoded_ns = thal_now_ns()};
    if (thal_traceparent_parse(traceparent, &origin->caller) && tracestate.size &&
        thal_tracestate_is_valid(tracestate))
        origin->tracestate = thal_arena_copy(&request->arena, tracestate.data, tracestate.size);
    request->origin = origin;
}

/* SplitMix64, which repeats no value. Never 0, which is no valid id. */
static uint64_t draw(state *self)
{
    uint64_t value = self->random += UINT64_C(0x9e3779b97f4a7c15);
    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    value ^= value >> 31;
    return value ? value : 1;
}

static const char *keep_text(thal_trace_record *record, const char *text)
{
    size_t size = text ? strnlen(text, LONGEST_TEXT) : 0;
    char *copy = size ? thal_arena_copy(&record->arena, text, size) : NULL;
    if (!copy)
        return "";
    thal_utf8_repair(copy, size);
    return copy;
}

/* This and the next two run under the lock, and give NULL for a request that is not traced. */
static thal_trace_record *open_record(state *self, thal_trace *trace)
{
    thal_trace_record *record = malloc(sizeof *record);
    if (!record)
        return NULL;
    *record = (thal_trace_record){.trace = trace, .id = ++self->last_id};
    record->span_id = draw(self);
    record->compute_span_id = draw(self);
    thal_list_insert(&trace->records, &record->link);
    thal_list_insert(&self->open[record->id % BUCKET_COUNT], &record->open_link);
    trace->record_count++;
    trace->open_count++;
    return record;
}

static thal_trace_record *open_child(state *self, uint64_t parent_id)
{
    THAL_LIST_EACH (link, &self->open[parent_id % BUCKET_COUNT]) {
        const thal_trace_record *parent = THAL_CONTAINER(link, thal_trace_record, open_link);
        if (parent->id != parent_id || parent->trace->record_count == MOST_RECORDS)
            continue;
        thal_trace_record *record = open_record(self, parent->trace);
        if (record) {
            record->parent_id = parent_id;
            record->parent_span_id = parent->span_id;
        }
        return record;
    }
    return NULL;
}

static thal_trace_record *open_trace(thal_tracer *tracer, const thal_request *request)
{
    state *self = tracer->state;
    const thal_trace_origin *origin = request->origin;
    bool wanted = tracer->config.opentelemetry && origin->caller.sampled;
    thal_trace_values values;
    if (!thal_sampler_pick(&self->sampler, request->body.model_name, wanted, &values))
        return NULL;
    thal_trace *trace = malloc(sizeof *trace);
    if (!trace)
        return NULL;
    *trace = (thal_trace){.tracer = tracer, .values = values, .caller = origin->caller};
    thal_list_init(&trace->records);
    thal_trace_record *record = open_record(self, trace);
    if (!record) {
        free(trace);
        return NULL;
    }
    if (!trace->caller.span_id)
        trace->caller = (thal_traceparent){.trace_id = {draw(self), draw(self)}};
    trace->tracestate = keep_text(record, origin->tracestate);
    record->parent_span_id = draw(self);
    record->protocol = origin->protocol;
    record->ns[THAL_TRACE_RECEIVE_START] = request->timing.received_ns;
    record->ns[THAL_TRACE_RECEIVE_END] = origin->decoded_ns;
    self->open_counted += values.of[THAL_TRACE_COUNT] >= 0;
    self->count_ran_out |= values.of[THAL_TRACE_COUNT] == 0;
    return record;
}

static void close_record(thal_request *request)
{
    thal_trace_record *record = request->trace;
    thal_trace *trace = record->trace;
    state *self = trace->tracer->state;
    request->on_free = NULL;
    request->trace = NULL;
    if (record->protocol != THAL_TRACE_INTERNAL)
        record->ns[THAL_TRACE_SEND_END] = thal_now_ns();

    pthread_mutex_lock(&self->lock);
    thal_list_remove(&record->open_link);
    bool ended = --trace->open_count == 0;
    if (ended && trace->values.of[THAL_TRACE_COUNT] >= 0 && --self->open_counted == 0) {
        trace->ends_file = self->count_ran_out;
        self->count_ran_out = false;
    }
    /* Under the lock, so that the last of a count is also the last in the spool. */
    if (ended)
        trace->item.weight = self->exporter->weigh(trace);
    bool dropped = ended && !thal_spool_push(self->exporter->spool, &trace->item);
    pthread_mutex_unlock(&self->lock);
    if (dropped)
        thal_trace_destroy(trace);
}

/* Retains the tensors' data, which the exporter's thread turns into text. */
static void keep_tensors(thal_trace_record *record, const thal_tensor *tensors, size_t count)
{
    thal_trace *trace = record->trace;
    if (!(trace->values.of[THAL_TRACE_LEVEL] & THAL_TRACE_TENSORS) ||
        trace->tracer->config.opentelemetry)
        return;
    for (size_t i = 0; i < count && trace->tensor_bytes < MOST_TENSOR_BYTES; i++) {
        thal_tensor *kept =
            thal_arena_grow(&record->arena, record->tensors, record->tensor_count, sizeof *kept);
        if (!kept)
            return;
        record->tensors = kept;
        thal_tensor tensor = tensors[i];
        if (tensor.memory != THAL_MEMORY_HOST || !tensor.buffer) {
            tensor.buffer = NULL;
            tensor.data = NULL;
            tensor.size = 0;
        }
        thal_status status =
            thal_tensor_share(&record->arena, &tensor, &kept[record->tensor_count]);
        record->tensor_count += !status;
        trace->tensor_bytes += tensor.size + TENSOR_OVERHEAD_BYTES;
        thal_status_free(status);
    }
}

static const char *describe_context(const thal_trace_record *record, thal_arena *arena)
{
    thal_traceparent own = record->trace->caller;
    own.span_id = record->span_id;
    own.sampled = true;
    thal_text text = {0};
    thal_traceparent_write_json(&own, record->trace->tracestate, &text);
    const char *context = text.failed ? NULL : thal_arena_copy(arena, text.data, text.size);
    thal_text_deinit(&text);
    return context;
}

void thal_trace_begin_slow(thal_tracer *tracer, thal_request *request, bool has_steps)
{
    thal_request_body *body = &request->body;
    if (!body->trace_id && !request->origin)
        return;
    state *self = tracer->state;
    pthread_mutex_lock(&self->lock);
    thal_trace_record *record =
        body->trace_id ? open_child(self, body->trace_id) : open_trace(tracer, request);
    pthread_mutex_unlock(&self->lock);
    body->trace_id = record ? record->id : 0;
    if (!record)
        return;

    request->trace = record;
    request->on_free = close_record;
    if (tracer->config.opentelemetry)
        body->trace_context = describe_context(record, &request->arena);
    record->has_steps = has_steps;
    record->model_name = keep_text(record, body->model_name);
    record->model_version = body->model_version;
    record->request_id = keep_text(record, body->id);
    record->ns[THAL_TRACE_REQUEST_START] =
        request->origin ? request->origin->decoded_ns : request->timing.received_ns;
    record->ns[THAL_TRACE_QUEUE_START] = request->timing.queued_ns;
    keep_tensors(record, body->inputs, body->input_count);
    record->input_count = record->tensor_count;
}

static void end_request(thal_request *request)
{
    thal_trace_record *record = request->trace;
    const thal_timing *timing = &request->timing;
    uint64_t *ns = record->ns;
    uint64_t now_ns = thal_now_ns();
    if (timing->compute_start_ns && !record->has_steps) {
        /* An `execute` backend may have recorded only the start of its computing. */
        bool marked = timing->compute_end_ns;
        ns[THAL_TRACE_COMPUTE_START] = timing->compute_start_ns;
        ns[THAL_TRACE_INPUT_END] = marked ? timing->input_end_ns : timing->compute_start_ns;
        ns[THAL_TRACE_OUTPUT_START] = marked ? timing->output_start_ns : now_ns;
        ns[THAL_TRACE_COMPUTE_END] = marked ? timing->compute_end_ns : now_ns;
    }
    ns[THAL_TRACE_REQUEST_END] = now_ns;
    if (record->protocol == THAL_TRACE_INTERNAL)
        close_record(request);
    else
        ns[THAL_TRACE_RESPONSE_COMPLETE] = ns[THAL_TRACE_SEND_START] = now_ns;
}

void thal_trace_response(thal_request *request, const thal_response *response, bool final)
{
    thal_trace_record *record = request->trace;
    if (response && response->body.error && !record->error)
        record->error = keep_text(record, thal_status_message(response->body.error));
    if (response)
        keep_tensors(record, response->body.outputs, response->body.output_count);
    if (final)
        end_request(request);
}

void thal_trace_refusal(thal_request *request, thal_status error)
{
    request->trace->error = keep_text(request->trace, thal_status_message(error));
    end_request(request);
}
