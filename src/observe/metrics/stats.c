/* One lock for each model version makes every snapshot consistent: perf_analyzer fails on compute
 * counts that differ, and divides sums by them. */
#include "observe/metrics/stats.h"

#include "base/checked.h"
#include "base/clock.h"
#include "observe/metrics/exposition.h"
#include "observe/metrics/registry.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MOST_BATCH_SIZES = 4096,      /* Sizes first seen after this many get no entry. */
    MOST_RESPONSE_INDICES = 1024, /* Later responses count under the last index. */
};

typedef struct duration {
    uint64_t count;
    uint64_t ns;
} duration;

typedef struct thal_batch_totals {
    uint32_t rows;
    uint64_t count;
    uint64_t input_ns;
    uint64_t infer_ns;
    uint64_t output_ns;
} batch_totals;

typedef struct thal_response_totals {
    duration kinds[THAL_RESPONSE_CANCELLED + 1];
} response_totals;

thal_status thal_stats_create(thal_metrics *metrics, thal_pb config, int64_t version,
                              thal_stats **out_stats)
{
    *out_stats = NULL;
    thal_stats *stats = calloc(1, sizeof *stats);
    if (!stats)
        return thal_fail_memory();
    stats->metrics = metrics;
    stats->version = version;
    thal_list_init(&stats->link);
    pthread_mutex_init(&stats->lock, NULL);
    thal_status status = thal_model_series_init(stats, config);
    if (status)
        thal_stats_destroy(stats);
    else
        *out_stats = stats;
    return status;
}

void thal_stats_publish(thal_stats *stats, uint64_t load_duration_ns)
{
    thal_metrics *metrics = stats->metrics;
    pthread_mutex_lock(&metrics->lock);
    stats->load_duration_ns = load_duration_ns;
    thal_list_remove(&stats->link);
    /* Models load in order of name, so the place is usually near the end. */
    thal_link *place = &metrics->models;
    while (place->previous != &metrics->models &&
           strcmp(THAL_CONTAINER(place->previous, thal_stats, link)->labels, stats->labels) >= 0)
        place = place->previous;
    thal_list_insert(place, &stats->link);
    pthread_mutex_unlock(&metrics->lock);
}

void thal_stats_withdraw(thal_stats *stats)
{
    pthread_mutex_lock(&stats->metrics->lock);
    thal_list_remove(&stats->link);
    pthread_mutex_unlock(&stats->metrics->lock);
}

void thal_stats_destroy(thal_stats *stats)
{
    if (!stats)
        return;
    thal_stats_withdraw(stats);
    pthread_mutex_destroy(&stats->lock);
    thal_arena_deinit(&stats->arena);
    free(stats->batches);
    free(stats->responses);
    free(stats);
}

void thal_stats_add_pending(thal_stats *stats, int64_t change)
{
    atomic_fetch_add_explicit(&stats->pending, change, memory_order_relaxed);
}

void thal_stats_add_stuck(thal_stats *stats, int64_t change)
{
    atomic_fetch_add_explicit(&stats->stuck, change, memory_order_relaxed);
}

/* 0 unless both points were reached. */
static uint64_t span(uint64_t start_ns, uint64_t end_ns)
{
    return start_ns && end_ns > start_ns ? end_ns - start_ns : 0;
}

static size_t latency_bucket(uint64_t ns)
{
    return thal_histogram_bucket(thal_latency_bounds_s, THAL_LATENCY_BOUND_COUNT,
                                 (double)ns / THAL_NS_PER_S);
}

static bool went_through(thal_phase phase, thal_cache_result cache)
{
    if (phase == THAL_PHASE_CACHE_HIT || phase == THAL_PHASE_CACHE_MISS)
        return cache == (phase == THAL_PHASE_CACHE_HIT ? THAL_CACHE_HIT : THAL_CACHE_MISS);
    return phase <= THAL_PHASE_QUEUE || cache != THAL_CACHE_HIT;
}

static void add_phase(thal_stats *stats, thal_phase phase, uint64_t ns, uint64_t now_ns)
{
    stats->totals.phase_counts[phase]++;
    stats->totals.phase_ns[phase] += ns;
    if (!stats->metrics->summary_latencies)
        return;
    if (!stats->summaries_us)
        stats->summaries_us = THAL_ARENA_NEW(&stats->arena, thal_quantiles, THAL_PHASE_COUNT);
    if (stats->summaries_us)
        thal_quantiles_add(&stats->summaries_us[phase], ns / THAL_NS_PER_US, now_ns);
}

static void add_success(thal_stats *stats, const thal_timing *timing, uint64_t end_ns,
                        uint32_t rows)
{
    const uint64_t phase_ns[THAL_PHASE_COUNT] = {
        [THAL_PHASE_REQUEST] = span(timing->received_ns, end_ns),
        [THAL_PHASE_QUEUE] = span(timing->queued_ns, timing->compute_start_ns),
        [THAL_PHASE_INPUT] = span(timing->compute_start_ns, timing->input_end_ns),
        [THAL_PHASE_INFER] = span(timing->input_end_ns, timing->output_start_ns),
        [THAL_PHASE_OUTPUT] = span(timing->output_start_ns, timing->compute_end_ns),
        [THAL_PHASE_CACHE_HIT] = timing->cache_ns,
        [THAL_PHASE_CACHE_MISS] = timing->cache_ns,
    };
    thal_totals *totals = &stats->totals;
    totals->rows += timing->cache_result == THAL_CACHE_HIT ? 0 : rows;
    for (thal_phase each = 0; each < THAL_PHASE_COUNT; each++) {
        if (went_through(each, timing->cache_result))
            add_phase(stats, each, phase_ns[each], end_ns);
    }
    totals->request_buckets[latency_bucket(phase_ns[THAL_PHASE_REQUEST])]++;
    totals->queue_buckets[latency_bucket(phase_ns[THAL_PHASE_QUEUE])]++;
}

void thal_stats_record_request(thal_stats *stats, const thal_timing *timing, uint64_t end_ns,
                               uint32_t rows, thal_outcome outcome)
{
    pthread_mutex_lock(&stats->lock);
    stats->totals.requests[outcome]++;
    stats->last_end_ns = THAL_MAX(stats->last_end_ns, end_ns);
    if (outcome == THAL_OUTCOME_SUCCESS)
        add_success(stats, timing, end_ns, rows);
    else
        stats->totals.failure_ns += span(timing->received_ns, end_ns);
    pthread_mutex_unlock(&stats->lock);
}

void thal_stats_record_refusal(thal_stats *stats, bool overloaded)
{
    pthread_mutex_lock(&stats->lock);
    if (overloaded)
        stats->totals.refused_for_room++;
    else
        stats->totals.refused_as_bad++;
    pthread_mutex_unlock(&stats->lock);
}

/* NULL when memory is short. */
static response_totals *find_response(thal_stats *stats, size_t index)
{
    if (index >= stats->response_count) {
        size_t count = THAL_MIN(2 * index + 1, MOST_RESPONSE_INDICES);
        response_totals *grown = reallocarray(stats->responses, count, sizeof *grown);
        if (!grown)
            return NULL;
        memset(grown + stats->response_count, 0, (count - stats->response_count) * sizeof *grown);
        stats->responses = grown;
        stats->response_count = count;
    }
    return &stats->responses[index];
}

void thal_stats_record_response(thal_stats *stats, uint64_t index, thal_response_kind kind,
                                uint64_t start_ns, uint64_t end_ns)
{
    pthread_mutex_lock(&stats->lock);
    response_totals *totals = find_response(stats, THAL_MIN(index, MOST_RESPONSE_INDICES - 1));
    if (totals) {
        totals->kinds[kind].count++;
        totals->kinds[kind].ns += span(start_ns, end_ns);
    }
    pthread_mutex_unlock(&stats->lock);
}

void thal_stats_record_first_response(thal_stats *stats, uint64_t duration_ns)
{
    if (!stats->first_response_buckets)
        return;
    size_t bucket =
        thal_histogram_bucket(stats->first_response_bounds_ms, stats->first_response_bound_count,
                              (double)duration_ns / THAL_NS_PER_MS);
    pthread_mutex_lock(&stats->lock);
    stats->first_response_buckets[bucket]++;
    stats->first_response_ns += duration_ns;
    pthread_mutex_unlock(&stats->lock);
}

void thal_stats_record_execution(thal_stats *stats, uint32_t rows)
{
    size_t bucket = thal_histogram_bucket(thal_batch_bounds, THAL_BATCH_BOUND_COUNT, rows);
    pthread_mutex_lock(&stats->lock);
    stats->totals.executions++;
    stats->totals.executed_rows += rows;
    stats->totals.batch_buckets[bucket]++;
    pthread_mutex_unlock(&stats->lock);
}

void thal_stats_record_loop_execution(thal_stats *stats)
{
    atomic_fetch_add_explicit(&stats->loop_executions, 1, memory_order_relaxed);
}

void thal_stats_record_closing(thal_stats *stats, thal_close_reason reason, uint64_t elements,
                               uint64_t padding_elements)
{
    pthread_mutex_lock(&stats->lock);
    stats->totals.closed_batches[reason]++;
    stats->totals.elements += elements;
    stats->totals.padding_elements += padding_elements;
    pthread_mutex_unlock(&stats->lock);
}

/* NULL when there is no room for a new size. */
static batch_totals *find_batch(thal_stats *stats, uint32_t rows)
{
    size_t low = 0;
    for (size_t high = stats->batch_count; low < high;) {
        size_t middle = (low + high) / 2;
        if (stats->batches[middle].rows == rows)
            return &stats->batches[middle];
        if (stats->batches[middle].rows < rows)
            low = middle + 1;
        else
            high = middle;
    }
    if (stats->batch_count == MOST_BATCH_SIZES)
        return NULL;
    batch_totals *grown = reallocarray(stats->batches, stats->batch_count + 1, sizeof *grown);
    if (!grown)
        return NULL;
    memmove(grown + low + 1, grown + low, (stats->batch_count++ - low) * sizeof *grown);
    grown[low] = (batch_totals){.rows = rows};
    stats->batches = grown;
    return &grown[low];
}

void thal_stats_record_batch(thal_stats *stats, uint32_t rows, const thal_timing *timing)
{
    pthread_mutex_lock(&stats->lock);
    batch_totals *totals = find_batch(stats, rows);
    if (totals) {
        totals->count++;
        totals->input_ns += span(timing->compute_start_ns, timing->input_end_ns);
        totals->infer_ns += span(timing->input_end_ns, timing->output_start_ns);
        totals->output_ns += span(timing->output_start_ns, timing->compute_end_ns);
    }
    pthread_mutex_unlock(&stats->lock);
}

static void put_duration(thal_pb parent, const char *field, uint64_t count, uint64_t ns)
{
    thal_pb child = thal_pb_mutable(parent, field);
    thal_pb_set_int(child, "count", (int64_t)count);
    thal_pb_set_int(child, "ns", (int64_t)ns);
}

static void describe_requests(const thal_totals *totals, thal_pb out)
{
    static const char *const fields[THAL_PHASE_COUNT] = {
        "success",        "queue",     "compute_input", "compute_infer",
        "compute_output", "cache_hit", "cache_miss"};
    for (size_t i = 0; i < THAL_PHASE_COUNT; i++)
        put_duration(out, fields[i], totals->phase_counts[i], totals->phase_ns[i]);
    uint64_t failures = 0;
    for (size_t i = THAL_OUTCOME_REJECTED; i <= THAL_OUTCOME_OTHER; i++)
        failures += totals->requests[i];
    put_duration(out, "fail", failures, totals->failure_ns);
}

static void describe_batch(const batch_totals *totals, thal_pb out)
{
    thal_pb_set_int(out, "batch_size", totals->rows);
    put_duration(out, "compute_input", totals->count, totals->input_ns);
    put_duration(out, "compute_infer", totals->count, totals->infer_ns);
    put_duration(out, "compute_output", totals->count, totals->output_ns);
}

static void describe_response(const response_totals *totals, size_t index, thal_pb statistics)
{
    duration success = totals->kinds[THAL_RESPONSE_SUCCESS];
    duration failed = totals->kinds[THAL_RESPONSE_FAILED];
    duration empty = totals->kinds[THAL_RESPONSE_EMPTY];
    duration cancelled = totals->kinds[THAL_RESPONSE_CANCELLED];
    uint64_t computed = success.count + failed.count + empty.count;
    if (!computed && !cancelled.count)
        return;
    char key[24];
    snprintf(key, sizeof key, "%zu", index);
    thal_pb out = thal_pb_put(statistics, "response_stats", key);
    put_duration(out, "compute_infer", computed, success.ns + failed.ns + empty.ns);
    /* A response takes its outputs by reference, so there is no time to count here. */
    put_duration(out, "compute_output", success.count + failed.count, 0);
    put_duration(out, "success", success.count, success.ns);
    put_duration(out, "fail", failed.count, failed.ns);
    put_duration(out, "empty_response", empty.count, empty.ns);
    put_duration(out, "cancel", cancelled.count, cancelled.ns);
}

/* Recording does not read the wall clock. The date is worked out once, so it does not jitter. */
static uint64_t last_inference_ms(thal_stats *stats)
{
    if (stats->dated_end_ns != stats->last_end_ns) {
        uint64_t age_ns = span(stats->last_end_ns, thal_now_ns());
        stats->last_inference_ms = (thal_clock_ns(CLOCK_REALTIME) - age_ns) / THAL_NS_PER_MS;
        stats->dated_end_ns = stats->last_end_ns;
    }
    return stats->last_inference_ms;
}

void thal_stats_describe(thal_stats *stats, thal_pb out_statistics)
{
    char version[24];
    snprintf(version, sizeof version, "%" PRId64, stats->version);
    thal_pb_set_string(out_statistics, "name", stats->name);
    thal_pb_set_string(out_statistics, "version", version);

    pthread_mutex_lock(&stats->lock);
    thal_pb_set_int(out_statistics, "last_inference", (int64_t)last_inference_ms(stats));
    thal_pb_set_int(out_statistics, "inference_count", (int64_t)stats->totals.rows);
    thal_pb_set_int(out_statistics, "execution_count", (int64_t)stats->totals.executions);
    describe_requests(&stats->totals, thal_pb_mutable(out_statistics, "inference_stats"));
    for (size_t i = 0; i < stats->batch_count; i++)
        describe_batch(&stats->batches[i], thal_pb_add_child(out_statistics, "batch_stats"));
    for (size_t i = 0; i < stats->response_count; i++)
        describe_response(&stats->responses[i], i, out_statistics);
    pthread_mutex_unlock(&stats->lock);
}
