/* Models' statistics as Prometheus series. */
#include "base/checked.h"
#include "base/clock.h"
#include "base/log.h"
#include "observe/metrics/exposition.h"
#include "observe/metrics/registry.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

#define FIRST_RESPONSE_FAMILY "nv_inference_first_response_histogram_ms"

const double thal_latency_bounds_s[THAL_LATENCY_BOUND_COUNT] = {
    25e-6, 50e-6, 100e-6, 250e-6, 500e-6, 0.001, 0.0025, 0.005, 0.01, 0.025,
    0.05,  0.1,   0.25,   0.5,    1,      2.5,   5,      10,    30,   60};
const double thal_batch_bounds[THAL_BATCH_BOUND_COUNT] = {1,  2,   4,   8,   16,  32,
                                                          64, 128, 256, 512, 1024};

/* The GPU for the gpu_uuid label, or NULL. Statistics cover all of a model's instances, so they
 * name a GPU only if every instance is on it. */
static const thal_gpu *only_gpu(const thal_stats *stats, thal_pb config)
{
    const thal_gpu *only = NULL;
    for (size_t i = 0; i < thal_pb_count(config, "instance_group"); i++) {
        thal_pb group = thal_pb_child_at(config, "instance_group", i);
        if (thal_pb_count(group, "gpus") != 1)
            return NULL;
        const thal_gpu *gpu =
            thal_gpus_find(stats->metrics->gpus, thal_pb_int_at(group, "gpus", 0));
        if (only && only != gpu)
            return NULL;
        only = gpu;
    }
    return only;
}

/* Labels are alphabetical, as scripts written for Triton expect. `reason` falls among the others,
 * so each reason gets a string of its own. */
static thal_status render_labels(thal_stats *stats, thal_pb config, const char *reason,
                                 const char **out_labels)
{
    thal_arena scratch = {0};
    thal_text text = {0};
    thal_pair *labels =
        THAL_ARENA_NEW(&scratch, thal_pair, thal_pb_count(config, "metric_tags") + 4);
    const char *version = thal_arena_printf(&scratch, "%" PRId64, stats->version);
    bool complete = labels && version;
    size_t count = 0;
    if (complete) {
        labels[count++] = (thal_pair){"model", stats->name};
        labels[count++] = (thal_pair){"version", version};
        const thal_gpu *gpu = only_gpu(stats, config);
        if (gpu)
            labels[count++] = (thal_pair){"gpu_uuid", gpu->uuid};
        if (reason)
            labels[count++] = (thal_pair){"reason", reason};
    }
    for (thal_pb_entry tag = {0}; complete && thal_pb_next(config, "metric_tags", &tag); count++) {
        labels[count].key = thal_arena_printf(&scratch, "_%.*s", THAL_VIEW(tag.key));
        labels[count].value = thal_arena_copy(&scratch, tag.value.data, tag.value.size);
        complete = labels[count].key && labels[count].value;
    }
    thal_status status =
        complete ? thal_status_prefix(thal_exposition_labels(&text, labels, count),
                                      "metric_tags, whose keys become labels with '_' in front")
                 : thal_fail_memory();
    if (!status && !(*out_labels = thal_arena_copy(&stats->arena, text.data, text.size)))
        status = thal_fail_memory();
    thal_text_deinit(&text);
    thal_arena_deinit(&scratch);
    return status;
}

static thal_status apply_metric_control(thal_stats *stats, thal_pb control)
{
    thal_view family = thal_pb_view(thal_pb_child(control, "metric_identifier"), "family");
    if (!thal_view_is(family, FIRST_RESPONSE_FAMILY)) {
        thal_log(THAL_LOG_WARNING,
                 "model '%s': model_metrics names the family '%.*s', which is ignored; only the "
                 "buckets of " FIRST_RESPONSE_FAMILY " can be set",
                 stats->name, THAL_VIEW(family));
        return THAL_OK;
    }
    thal_pb options = thal_pb_child(control, "histogram_options");
    size_t count = thal_pb_count(options, "buckets");
    double *bounds = THAL_ARENA_NEW(&stats->arena, double, count);
    if (!bounds)
        return thal_fail_memory();
    for (size_t i = 0; i < count; i++)
        bounds[i] = thal_pb_double_at(options, "buckets", i);
    if (!thal_histogram_bounds_are_valid(bounds, count))
        return thal_fail(THAL_INVALID_ARG,
                         "model_metrics: the buckets of " FIRST_RESPONSE_FAMILY
                         " must be finite and ascending, as in `buckets: [1, 10, 100]`");
    stats->first_response_bounds_ms = bounds;
    stats->first_response_bound_count = count;
    return THAL_OK;
}

static thal_status init_first_response(thal_stats *stats, thal_pb config)
{
    static const double default_bounds_ms[] = {100, 500, 2000, 5000};
    stats->first_response_bounds_ms = default_bounds_ms;
    stats->first_response_bound_count = THAL_COUNT(default_bounds_ms);
    thal_pb settings = thal_pb_child(config, "model_metrics");
    for (size_t i = 0; i < thal_pb_count(settings, "metric_control"); i++)
        THAL_TRY(apply_metric_control(stats, thal_pb_child_at(settings, "metric_control", i)));
    if (!stats->metrics->histogram_latencies)
        return THAL_OK;
    stats->first_response_buckets =
        THAL_ARENA_NEW(&stats->arena, uint64_t, stats->first_response_bound_count + 1);
    return stats->first_response_buckets ? THAL_OK : thal_fail_memory();
}

static thal_status init_batching(thal_stats *stats, thal_pb config)
{
    static const struct {
        const char *label;
        const char *field; /* Of dynamic_batching, without which it cannot occur. */
    } reasons[] = {
        [THAL_CLOSED_QUEUE_EMPTY] = {"queue_empty", NULL},
        [THAL_CLOSED_SHAPES] = {"shapes", NULL},
        [THAL_CLOSED_LENGTHS] = {"lengths", "padding"},
        [THAL_CLOSED_PADDED_ELEMENTS] = {"padded_elements", "padding"},
        [THAL_CLOSED_FULL] = {"full", NULL},
        [THAL_CLOSED_PREFERRED_SIZE] = {"preferred_size", NULL},
        [THAL_CLOSED_DELAY] = {"delay", "max_queue_delay_microseconds"},
        [THAL_CLOSED_LATENCY_TARGET] = {"latency_target", "latency_target_microseconds"},
        [THAL_CLOSED_OVERLOAD] = {"overload", NULL},
    };
    thal_pb batching = thal_pb_child(config, "dynamic_batching");
    stats->is_padded = thal_pb_has(batching, "padding");
    for (size_t i = 0; i < THAL_COUNT(reasons) && batching.message; i++) {
        if (!reasons[i].field || thal_pb_has(batching, reasons[i].field))
            THAL_TRY(render_labels(stats, config, reasons[i].label, &stats->close_labels[i]));
    }
    return THAL_OK;
}

thal_status thal_model_series_init(thal_stats *stats, thal_pb config)
{
    static const char *const reasons[] = {
        [THAL_OUTCOME_REJECTED] = "REJECTED",
        [THAL_OUTCOME_CANCELLED] = "CANCELED",
        [THAL_OUTCOME_BACKEND] = "BACKEND",
        [THAL_OUTCOME_OTHER] = "OTHER",
    };
    thal_view name = thal_pb_view(config, "name");
    stats->name = thal_arena_copy(&stats->arena, name.data, name.size);
    if (!stats->name)
        return thal_fail_memory();
    stats->cached = thal_pb_int(thal_pb_child(config, "response_cache"), "enable");
    THAL_TRY(render_labels(stats, config, NULL, &stats->labels));
    for (size_t i = THAL_OUTCOME_REJECTED; i < THAL_COUNT(reasons); i++)
        THAL_TRY(render_labels(stats, config, reasons[i], &stats->failure_labels[i]));
    THAL_TRY(init_batching(stats, config));
    return init_first_response(stats, config);
}

typedef struct snapshot {
    thal_stats *stats;
    thal_totals totals;
    thal_phase phase; /* Of the family that is being written. */
} snapshot;

typedef enum family_switch {
    ALWAYS,
    COUNTER_LATENCIES,
    HISTOGRAM_LATENCIES,
    SUMMARY_LATENCIES,
    IF_BATCHED,
    IF_PADDED,
} family_switch;

typedef struct family {
    const char *name;
    const char *type;
    void (*write)(thal_series series, const snapshot *model);
    const char *help;
    family_switch shown;
    thal_phase phase;
} family;

static void write_successes(thal_series series, const snapshot *model)
{
    thal_series_count(series, "", model->totals.requests[THAL_OUTCOME_SUCCESS]);
}

static void write_failures(thal_series series, const snapshot *model)
{
    for (size_t i = THAL_OUTCOME_REJECTED; i <= THAL_OUTCOME_OTHER; i++) {
        series.labels = model->stats->failure_labels[i];
        thal_series_count(series, "", model->totals.requests[i]);
    }
}

static void write_refusals(thal_series series, const snapshot *model)
{
    series.labels = model->stats->failure_labels[THAL_OUTCOME_REJECTED];
    thal_series_count(series, "", model->totals.refused_for_room);
    series.labels = model->stats->failure_labels[THAL_OUTCOME_OTHER];
    thal_series_count(series, "", model->totals.refused_as_bad);
}

static void write_rows(thal_series series, const snapshot *model)
{
    thal_series_count(series, "", model->totals.rows);
}

static void write_executions(thal_series series, const snapshot *model)
{
    thal_series_count(series, "", model->totals.executions);
}

static void write_pending(thal_series series, const snapshot *model)
{
    thal_series_real(series, "", (double)model->stats->pending);
}

static void write_loop_executions(thal_series series, const snapshot *model)
{
    thal_series_count(series, "", model->stats->loop_executions);
}

static void write_stuck(thal_series series, const snapshot *model)
{
    thal_series_real(series, "", (double)model->stats->stuck);
}

static void write_load_duration(thal_series series, const snapshot *model)
{
    thal_series_real(series, "", (double)model->stats->load_duration_ns / THAL_NS_PER_S);
}

static void write_duration(thal_series series, const snapshot *model)
{
    thal_series_count(series, "", model->totals.phase_ns[model->phase] / THAL_NS_PER_US);
}

static void write_phase_count(thal_series series, const snapshot *model)
{
    thal_series_count(series, "", model->totals.phase_counts[model->phase]);
}

static void write_summary(thal_series series, const snapshot *model)
{
    thal_stats *stats = model->stats;
    const thal_metrics *metrics = stats->metrics;
    thal_quantiles sketch = {0};
    pthread_mutex_lock(&stats->lock);
    if (stats->summaries_us)
        sketch = stats->summaries_us[model->phase];
    pthread_mutex_unlock(&stats->lock);

    thal_series_count(series, "_count", model->totals.phase_counts[model->phase]);
    thal_series_count(series, "_sum", model->totals.phase_ns[model->phase] / THAL_NS_PER_US);
    uint64_t now_ns = thal_now_ns();
    for (size_t i = 0; i < metrics->quantile_count; i++)
        thal_series_quantile(series, metrics->quantiles[i],
                             thal_quantiles_get(&sketch, metrics->quantiles[i], now_ns));
}

static void write_first_response(thal_series series, const snapshot *model)
{
    thal_stats *stats = model->stats;
    pthread_mutex_lock(&stats->lock);
    thal_series_histogram(series, stats->first_response_bounds_ms,
                          stats->first_response_bound_count, stats->first_response_buckets,
                          (double)stats->first_response_ns / THAL_NS_PER_MS);
    pthread_mutex_unlock(&stats->lock);
}

static void write_latencies(thal_series series, const snapshot *model)
{
    const thal_totals *totals = &model->totals;
    thal_series_histogram(series, thal_latency_bounds_s, THAL_LATENCY_BOUND_COUNT,
                          model->phase == THAL_PHASE_QUEUE ? totals->queue_buckets
                                                           : totals->request_buckets,
                          (double)totals->phase_ns[model->phase] / THAL_NS_PER_S);
}

static void write_batch_sizes(thal_series series, const snapshot *model)
{
    thal_series_histogram(series, thal_batch_bounds, THAL_BATCH_BOUND_COUNT,
                          model->totals.batch_buckets, (double)model->totals.executed_rows);
}

static void write_closings(thal_series series, const snapshot *model)
{
    for (size_t i = 0; i < THAL_CLOSE_REASON_COUNT; i++) {
        series.labels = model->stats->close_labels[i];
        if (series.labels)
            thal_series_count(series, "", model->totals.closed_batches[i]);
    }
}

static void write_elements(thal_series series, const snapshot *model)
{
    thal_series_count(series, "", model->totals.elements);
}

static void write_padding(thal_series series, const snapshot *model)
{
    thal_series_count(series, "", model->totals.padding_elements);
}

#define PLAIN(name, type, write, help) {name, type, write, help, ALWAYS, THAL_PHASE_REQUEST}
#define DURATION(name, phase, what)                                                                \
    {"nv_inference_" name "_duration_us",                                                          \
     "counter",                                                                                    \
     write_duration,                                                                               \
     "Microseconds that successful requests spent " what,                                          \
     COUNTER_LATENCIES,                                                                            \
     phase}
#define SUMMARY(name, phase, what)                                                                 \
    {"nv_inference_" name "_summary_us",                                                           \
     "summary",                                                                                    \
     write_summary,                                                                                \
     "Microseconds that a successful request spent " what,                                         \
     SUMMARY_LATENCIES,                                                                            \
     phase}

#define CACHE(name, type, write, help, shown, phase)                                               \
    {"nv_cache_" name "_per_model", type, write, help, shown, THAL_PHASE_CACHE_##phase}

static const family families[] = {
    PLAIN("nv_inference_request_success", "counter", write_successes, "Requests that succeeded"),
    PLAIN("nv_inference_request_failure", "counter", write_failures, "Requests that failed"),
    PLAIN("nv_inference_count", "counter", write_rows, "Rows in the requests that succeeded"),
    PLAIN("nv_inference_exec_count", "counter", write_executions, "Batches that were run"),
    DURATION("request", THAL_PHASE_REQUEST, "in the server"),
    DURATION("queue", THAL_PHASE_QUEUE, "in the queue"),
    DURATION("compute_input", THAL_PHASE_INPUT, "having inputs prepared"),
    DURATION("compute_infer", THAL_PHASE_INFER, "in the model"),
    DURATION("compute_output", THAL_PHASE_OUTPUT, "having outputs prepared"),
    SUMMARY("request", THAL_PHASE_REQUEST, "in the server"),
    SUMMARY("queue", THAL_PHASE_QUEUE, "in the queue"),
    SUMMARY("compute_input", THAL_PHASE_INPUT, "having inputs prepared"),
    SUMMARY("compute_infer", THAL_PHASE_INFER, "in the model"),
    SUMMARY("compute_output", THAL_PHASE_OUTPUT, "having outputs prepared"),
    CACHE("num_hits", "counter", write_phase_count, "Requests that the cache answered",
          COUNTER_LATENCIES, HIT),
    CACHE("num_misses", "counter", write_phase_count,
          "Successful requests that the cache could not answer", COUNTER_LATENCIES, MISS),
    CACHE("hit_duration", "counter", write_duration, "Microseconds that hits spent in the cache",
          COUNTER_LATENCIES, HIT),
    CACHE("miss_duration", "counter", write_duration, "Microseconds that misses spent in the cache",
          COUNTER_LATENCIES, MISS),
    CACHE("hit_summary", "summary", write_summary, "Microseconds that a hit spent in the cache",
          SUMMARY_LATENCIES, HIT),
    CACHE("miss_summary", "summary", write_summary, "Microseconds that a miss spent in the cache",
          SUMMARY_LATENCIES, MISS),
    PLAIN("nv_inference_pending_request_count", "gauge", write_pending,
          "Requests that were accepted and have not started to run"),
    PLAIN("nv_model_load_duration_secs", "gauge", write_load_duration,
          "Seconds that the model took to load"),
    {FIRST_RESPONSE_FAMILY, "histogram", write_first_response,
     "Milliseconds from a request's arrival to its first response", HISTOGRAM_LATENCIES,
     THAL_PHASE_REQUEST},
    PLAIN("thalassa_requests_refused_total", "counter", write_refusals,
          "Requests that were refused before the queue"),
    PLAIN("thalassa_stuck_instances", "gauge", write_stuck,
          "Instances whose run should have ended, and goes on"),
    {"thalassa_request_duration_seconds", "histogram", write_latencies,
     "Time that a successful request spent in the server", ALWAYS, THAL_PHASE_REQUEST},
    {"thalassa_queue_duration_seconds", "histogram", write_latencies,
     "Time that a successful request spent in the queue", ALWAYS, THAL_PHASE_QUEUE},
    PLAIN("thalassa_batch_size", "histogram", write_batch_sizes, "Rows in each batch that was run"),
    PLAIN("thalassa_event_loop_batches_total", "counter", write_loop_executions,
          "Batches that ran on an event loop, with no hand-over to an executor"),
    {"thalassa_batches_closed_total", "counter", write_closings,
     "Batches that the dynamic batcher formed, by why it added no more requests", IF_BATCHED,
     THAL_PHASE_REQUEST},
    {"thalassa_batch_elements_total", "counter", write_elements,
     "Rows times padded length, over all batches", IF_PADDED, THAL_PHASE_REQUEST},
    {"thalassa_batch_padding_elements_total", "counter", write_padding,
     "Those elements that were padding", IF_PADDED, THAL_PHASE_REQUEST},
};

/* While a version is being replaced it is published twice, and only the newer one may show. */
static size_t take_snapshots(thal_metrics *metrics, snapshot *out_models, size_t capacity)
{
    size_t count = 0;
    THAL_LIST_EACH (link, &metrics->models) {
        thal_stats *stats = THAL_CONTAINER(link, thal_stats, link);
        if (count && strcmp(stats->labels, out_models[count - 1].stats->labels) == 0)
            continue;
        assert(count < capacity);
        pthread_mutex_lock(&stats->lock);
        out_models[count++] = (snapshot){.stats = stats, .totals = stats->totals};
        pthread_mutex_unlock(&stats->lock);
    }
    return count;
}

static bool applies_to(const family *self, const thal_stats *stats)
{
    if (self->shown == IF_BATCHED)
        return stats->close_labels[THAL_CLOSED_FULL] != NULL;
    if (self->shown == IF_PADDED)
        return stats->is_padded;
    return self->phase < THAL_PHASE_CACHE_HIT || stats->cached;
}

/* A family that applies to no model is absent. */
static void write_family(const family *self, snapshot *models, size_t count, thal_text *text)
{
    bool begun = false;
    for (size_t i = 0; i < count; i++) {
        if (!applies_to(self, models[i].stats))
            continue;
        if (!begun)
            thal_exposition_family(text, self->name, self->type, self->help);
        begun = true;
        models[i].phase = self->phase;
        self->write((thal_series){text, self->name, models[i].stats->labels}, &models[i]);
    }
}

void thal_model_series_write(thal_metrics *metrics, thal_text *text)
{
    size_t count = 0;
    THAL_LIST_EACH (link, &metrics->models)
        count++;
    if (!count)
        return;
    snapshot *models = calloc(count, sizeof *models);
    if (!models) {
        text->failed = true;
        return;
    }
    count = take_snapshots(metrics, models, count);
    const bool shown[] = {
        [ALWAYS] = true,
        [COUNTER_LATENCIES] = metrics->counter_latencies,
        [HISTOGRAM_LATENCIES] = metrics->histogram_latencies,
        [SUMMARY_LATENCIES] = metrics->summary_latencies,
        [IF_BATCHED] = true,
        [IF_PADDED] = true,
    };
    for (const family *each = families; each < families + THAL_COUNT(families); each++) {
        if (shown[each->shown])
            write_family(each, models, count, text);
    }
    free(models);
}
