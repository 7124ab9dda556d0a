/* Windows, and the rule that says when they are stable. */
#include "tools/perf/perf.h"

#include "base/checked.h"
#include "base/clock.h"
#include "tools/perf/breakdown.h"
#include "tools/perf/generator.h"

#include <math.h>
#include <stdlib.h>
#include <sys/resource.h>

enum {
    POOLED = 3,
    COUNT_CHECK_MS = 20,
};

typedef struct window {
    thal_tally tally;
    thal_perf_result result;
    thal_breakdown_snapshot before;
} window;

struct thal_perf {
    thal_perf_options options;
    thal_schema *schema;
    thal_client *client;
    thal_client *observer; /* For statistics, since the workers read `client`'s endpoint. */
    thal_workload workload;
    thal_breakdown breakdown;
    window windows[POOLED]; /* A ring. */
    uint32_t window_count;
    thal_breakdown_snapshot latest;
};

thal_perf_options thal_perf_defaults(void)
{
    return (thal_perf_options){.batch_size = 1,
                               .output_memory_size = 102400,
                               .string_length = 128,
                               .sequence_variation_percent = 20,
                               .sequence_count = 4,
                               .first_sequence_id = 1,
                               .last_sequence_id = INT64_MAX,
                               .max_threads = 16,
                               .window_ns = 6 * THAL_NS_PER_S,
                               .max_windows = 10,
                               .stability_percent = 10,
                               .settle_for_throughput = true};
}

static bool has_extension(thal_pb server, const char *name)
{
    for (size_t i = 0; i < thal_pb_count(server, "extensions"); i++) {
        if (thal_view_is(thal_pb_view_at(server, "extensions", i), name))
            return true;
    }
    return false;
}

static thal_status prepare(thal_perf *self, thal_pb_store *store)
{
    thal_perf_options *options = &self->options;
    thal_pb server;
    thal_pb metadata;
    thal_pb config =
        thal_pb_child(thal_pb_create(store, "inference.ModelConfigResponse"), "config");
    THAL_TRY(thal_client_server_metadata(self->client, store, &server));
    THAL_TRY(thal_client_model_metadata(self->client, options->model, options->version, store,
                                        &metadata));
    if (has_extension(server, "model_configuration"))
        THAL_TRY(thal_client_model_config(self->client, options->model, options->version, store,
                                          &config));
    if (!has_extension(server, "binary_tensor_data"))
        options->client.json_inputs = options->client.json_outputs = true;
    THAL_TRY(thal_workload_init(&self->workload, options, self->client, metadata, config));

    self->breakdown.client = self->observer;
    self->breakdown.schema = self->schema;
    THAL_TRY(thal_breakdown_find_models(&self->breakdown, options, config));
    self->workload.facts.sequences |= self->breakdown.has_sequences;
    if (!has_extension(server, "statistics"))
        self->breakdown.count = 0;
    THAL_TRY(thal_workload_read_data(&self->workload));
    return thal_workload_encode(&self->workload);
}

static thal_status init(thal_perf *self)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    if (!self->options.batch_size || !self->options.max_windows)
        return thal_fail(THAL_INVALID_ARG, "the batch size and the windows must be at least 1");
    THAL_TRY(thal_schema_create(&self->schema));
    THAL_TRY(thal_client_create(&self->options.client, &self->client));
    THAL_TRY(thal_client_create(&self->options.client, &self->observer));
    thal_pb_store store;
    thal_pb_store_init(&store, self->schema);
    thal_status status = prepare(self, &store);
    thal_pb_store_deinit(&store);
    return status;
}

thal_status thal_perf_create(const thal_perf_options *options, thal_perf **out_perf)
{
    *out_perf = NULL;
    thal_perf *self = calloc(1, sizeof *self);
    if (!self)
        return thal_fail_memory();
    self->options = *options;
    thal_status status = init(self);
    if (status)
        thal_perf_destroy(self);
    else
        *out_perf = self;
    return status;
}

void thal_perf_destroy(thal_perf *perf)
{
    if (!perf)
        return;
    thal_workload_deinit(&perf->workload);
    thal_arena_deinit(&perf->breakdown.arena);
    for (size_t i = 0; i < POOLED; i++)
        thal_text_deinit(&perf->windows[i].tally.latencies);
    thal_client_destroy(perf->client);
    thal_client_destroy(perf->observer);
    if (perf->schema)
        thal_schema_destroy(perf->schema);
    free(perf);
}

thal_perf_facts thal_perf_describe(const thal_perf *perf)
{
    return perf->workload.facts;
}

typedef struct verdict {
    bool steady_throughput;
    bool steady_latency;
    bool hopeless; /* All are empty, or all beyond the latency limit. */
} verdict;

static verdict judge(const thal_perf *self)
{
    if (self->window_count < POOLED)
        return (verdict){0};
    double least_rate = INFINITY;
    double most_rate = 0;
    uint64_t least_ns = UINT64_MAX;
    uint64_t most_ns = 0;
    for (size_t i = 0; i < POOLED; i++) {
        const thal_perf_result *result = &self->windows[i].result;
        least_rate = fmin(least_rate, result->throughput);
        most_rate = fmax(most_rate, result->throughput);
        least_ns = THAL_MIN(least_ns, result->latency_ns);
        most_ns = THAL_MAX(most_ns, result->latency_ns);
    }
    double factor = 1 + self->options.stability_percent / 100;
    uint64_t limit_ns = self->options.latency_limit_ns;
    return (verdict){.steady_throughput = least_rate > 0 && most_rate <= least_rate * factor,
                     .steady_latency = (double)most_ns <= (double)least_ns * factor,
                     .hopeless = !most_ns || (limit_ns && least_ns > limit_ns)};
}

/* False if the generator ended instead. */
static bool fill_window(const thal_perf_options *options, thal_generator *generator,
                        uint64_t start_ns, thal_tally *tally)
{
    uint64_t deadline_ns =
        options->request_count ? THAL_NEVER : thal_deadline(start_ns, options->window_ns, 1);
    for (;; deadline_ns = thal_now_ns() + COUNT_CHECK_MS * THAL_NS_PER_MS) {
        bool ended = thal_generator_wait(generator, deadline_ns);
        thal_generator_collect(generator, tally);
        if (ended || tally->latencies.failed || thal_tally_count(tally) >= options->window_requests)
            return !ended;
    }
}

static thal_status run_windows(thal_perf *self, thal_generator *generator, uint64_t start_ns,
                               bool *out_stable)
{
    const thal_perf_options *options = &self->options;
    for (self->window_count = 0; self->window_count < options->max_windows;) {
        window *current = &self->windows[self->window_count++ % POOLED];
        current->before = self->latest;
        thal_tally_clear(&current->tally);
        bool running = fill_window(options, generator, start_ns, &current->tally);
        uint64_t end_ns = thal_now_ns();
        /* thal_generator_finish returns the cause. */
        if (!running &&
            (!options->request_count || thal_tally_count(&current->tally) < options->request_count))
            return THAL_OK;
        THAL_TRY(thal_breakdown_read(&self->breakdown, &self->latest));
        THAL_TRY(
            thal_tally_summarise(options, &current->tally, end_ns - start_ns, &current->result));
        start_ns = end_ns;
        if (options->on_window)
            options->on_window(options->context, self->window_count, &current->result);
        verdict last = judge(self);
        bool settles = options->settle_for_throughput && self->window_count == options->max_windows;
        *out_stable = !running || (last.steady_throughput && (last.steady_latency || settles));
        if (*out_stable || last.hopeless)
            break;
    }
    return THAL_OK;
}

static thal_status pool_windows(thal_perf *self, thal_perf_result *out_result)
{
    uint32_t count = THAL_MIN(self->window_count, POOLED);
    thal_tally tally = {0};
    uint64_t duration_ns = 0;
    for (uint32_t i = 0; i < count; i++) {
        thal_tally_add(&tally, &self->windows[i].tally);
        duration_ns += self->windows[i].result.duration_ns;
    }
    thal_status status = thal_tally_summarise(&self->options, &tally, duration_ns, out_result);
    thal_text_deinit(&tally.latencies);
    const window *oldest = &self->windows[(self->window_count - count) % POOLED];
    thal_breakdown_compare(&self->breakdown, &oldest->before, &self->latest);
    out_result->servers = self->breakdown.models;
    out_result->server_count = self->breakdown.count;
    return status;
}

thal_status thal_perf_measure(thal_perf *perf, thal_perf_load load, thal_perf_result *out_result)
{
    const thal_perf_options *options = &perf->options;
    thal_generator *generator;
    *out_result = (thal_perf_result){0};
    if (options->warmup_count) {
        THAL_TRY(thal_generator_start(&perf->workload, load, options->warmup_count, &generator));
        thal_generator_wait(generator, THAL_NEVER);
        THAL_TRY(thal_generator_finish(generator));
    }
    THAL_TRY(thal_breakdown_read(&perf->breakdown, &perf->latest));
    uint64_t start_ns = thal_now_ns();
    THAL_TRY(thal_generator_start(&perf->workload, load, options->request_count, &generator));
    bool stable = false;
    thal_status status = run_windows(perf, generator, start_ns, &stable);
    thal_status failure = thal_generator_finish(generator);
    if (failure) {
        thal_status_free(status);
        return failure;
    }
    THAL_TRY(status ? status : pool_windows(perf, out_result));
    out_result->stable = stable;
    return THAL_OK;
}
