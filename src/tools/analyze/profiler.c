#include "tools/analyze/profiler.h"

#include "base/checked.h"
#include "base/clock.h"
#include "tools/perf/perf.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define DEFAULT_LENGTH 16
#define WARMUP_REQUESTS 8
#define LEAST_WINDOW_REQUESTS 4
#define MAX_WINDOWS 5
#define CONFIRM_FACTOR 3
#define USUAL_METRICS_URL "http://localhost:8002/metrics"

static void disconnect(thal_profiler *profiler)
{
    thal_client_destroy(profiler->client);
    profiler->client = NULL;
}

static thal_status start_server(thal_profiler *profiler)
{
    thal_own_server_stop(&profiler->server);
    if (profiler->program) {
        thal_status status =
            thal_own_server_start(&profiler->server, profiler->program, profiler->options);
        if (!status || *profiler->options->interrupted)
            return status;
        fprintf(stderr,
                "Note: --triton-server-path '%s' is no server (%s); using thalassa itself\n",
                profiler->program, thal_status_message(status));
        thal_status_free(status);
        profiler->program = NULL;
    }
    return thal_status_prefix(thal_own_server_start(&profiler->server, NULL, profiler->options),
                              "the server did not start");
}

static thal_status connect_afresh(thal_profiler *profiler)
{
    const thal_analyze_options *options = profiler->options;
    disconnect(profiler);
    const char *url = options->grpc ? options->grpc_address : options->http_address;
    if (!options->remote) {
        THAL_TRY(start_server(profiler));
        url = options->grpc ? profiler->server.grpc_address : profiler->server.http_address;
    }
    profiler->client_options =
        (thal_client_options){.protocol = options->grpc ? THAL_CLIENT_GRPC : THAL_CLIENT_HTTP,
                              .url = url,
                              .headers = options->headers.items,
                              .header_count = options->headers.count,
                              .use_tls = options->use_tls,
                              .tls = options->tls,
                              .stop = options->interrupted};
    return thal_client_create(&profiler->client_options, &profiler->client);
}

static thal_status load_config(thal_client *client, const char *model, thal_pb config)
{
    thal_text json = {0};
    thal_pb_write_json(config, &json);
    const char *string = thal_text_string(&json);
    thal_status status = json.failed || config.store->failed
                             ? thal_fail_memory()
                             : thal_client_load(client, model, string);
    thal_text_deinit(&json);
    return status;
}

static thal_status fetch_metrics(const thal_profiler *profiler, thal_text *out_page)
{
    const thal_analyze_options *given = profiler->options;
    thal_client_options options = {.url = given->remote ? given->metrics_url
                                                        : profiler->server.metrics_url,
                                   .headers = given->headers.items,
                                   .header_count = given->headers.count,
                                   .timeout_ns = THAL_NS_PER_S,
                                   .stop = given->interrupted};
    if (!options.url) {
        options.url = USUAL_METRICS_URL;
        /* A key that is meant for another machine, or for TLS, must not go to that port. */
        if (given->use_tls ||
            strncmp(profiler->client_options.url, "localhost:", strlen("localhost:")) != 0)
            options.header_count = 0;
    }
    if (given->remote && strncmp(options.url, "https://", 8) == 0)
        options.tls = given->tls;
    thal_client *client = NULL;
    thal_status status = thal_client_create(&options, &client);
    if (!status)
        status = thal_client_get(client, out_page);
    thal_client_destroy(client);
    return status;
}

/* Metrics that are refused must not pass for those of a server without a GPU. */
static thal_status check_metrics(const thal_profiler *profiler)
{
    thal_text page = {0};
    thal_status status = fetch_metrics(profiler, &page);
    thal_text_deinit(&page);
    if (status && thal_status_code(status) == THAL_INVALID_ARG) {
        status = thal_status_prefix(status, "GPUs cannot be measured; check --triton-metrics-url, "
                                            "and give any key with --header");
        if (profiler->options->search.goal.gpu_memory_bytes > 0)
            return status;
        fprintf(stderr, "Note: %s\n", thal_status_message(status));
    }
    thal_status_free(status);
    return THAL_OK;
}

thal_status thal_profiler_begin(thal_profiler *profiler, thal_study *study, thal_pb_store *store)
{
    const thal_analyze_options *options = profiler->options;
    *profiler =
        (thal_profiler){.options = options, .program = profiler->program, .is_loaded = true};
    THAL_TRY(connect_afresh(profiler));
    THAL_TRY(check_metrics(profiler));
    if (options->remote)
        THAL_TRY(thal_client_ready(profiler->client, study->model, NULL, &profiler->was_serving));
    if (!profiler->was_serving) {
        THAL_TRY(thal_client_load(profiler->client, study->model, NULL));
        profiler->must_restore = options->remote;
    }
    THAL_TRY(thal_client_model_config(profiler->client, study->model, NULL, store, &study->config));
    if (!profiler->was_serving || options->default_only)
        return THAL_OK;
    THAL_TRY(thal_status_prefix(
        load_config(profiler->client, study->model, study->config),
        "trying configs needs a server that runs with --model-control-mode=explicit"));
    profiler->must_restore = true;
    return THAL_OK;
}

static thal_status switch_to(thal_profiler *profiler, const thal_study *study, thal_variant variant)
{
    if (profiler->is_loaded && thal_variant_equal(profiler->loaded, variant))
        return THAL_OK;
    profiler->is_loaded = profiler->is_warm = false;
    THAL_TRY(connect_afresh(profiler));
    THAL_TRY(load_config(profiler->client, study->model, thal_study_config(study, variant)));
    profiler->loaded = variant;
    profiler->is_loaded = true;
    return THAL_OK;
}

/* The sum over the series of that name, and their number. */
static double sum_series(const char *page, const char *name, unsigned *out_count)
{
    double sum = 0;
    *out_count = 0;
    for (const char *line = page; *line; line += *line == '\n') {
        size_t length = strcspn(line, "\n");
        const char *labels_end = memrchr(line, '}', length);
        if (strncmp(line, name, strlen(name)) == 0 && line[strlen(name)] == '{' && labels_end) {
            double value = strtod(labels_end + 1, NULL);
            sum += isfinite(value) && value > 0 ? value : 0;
            ++*out_count;
        }
        line += length;
    }
    return sum;
}

typedef struct gauges {
    const thal_profiler *profiler;
    thal_measurement *measured;
    double utilization_sum;
    unsigned samples;
} gauges;

/* A server without metrics is taken for one without a GPU. */
static void read_gpus(gauges *self)
{
    thal_text page = {0};
    thal_status status = fetch_metrics(self->profiler, &page);
    unsigned count;
    const char *text = status ? "" : thal_text_string(&page);
    double bytes = sum_series(text, "nv_gpu_memory_used_bytes", &count);
    double busy = sum_series(text, "nv_gpu_utilization", &count);
    self->measured->gpu_memory_bytes = fmax(self->measured->gpu_memory_bytes, bytes);
    if (count) {
        self->utilization_sum += busy / count;
        self->measured->gpu_utilization = self->utilization_sum / ++self->samples;
    }
    thal_status_free(status);
    thal_text_deinit(&page);
}

/* Gauges are read under load: a GPU is idle again as soon as it ends. */
static void on_window(void *context, uint32_t number, const thal_perf_result *window)
{
    (void)window;
    gauges *self = context;
    if (number == 1 || self->samples)
        read_gpus(self);
}

static thal_perf_options perf_options(const thal_profiler *profiler, const thal_study *study,
                                      thal_trial trial)
{
    const thal_analyze_options *given = profiler->options;
    thal_perf_options options = thal_perf_defaults();
    options.client = profiler->client_options;
    options.model = study->model;
    options.batch_size = trial.request_batch;
    options.streaming =
        given->grpc &&
        thal_pb_int(thal_pb_child(study->config, "model_transaction_policy"), "decoupled");
    options.shapes = (thal_perf_strings){given->shapes.items, given->shapes.count};
    options.input_data = (thal_perf_strings){given->input_data.items, given->input_data.count};
    options.default_length = DEFAULT_LENGTH;
    options.zero_integers = !given->input_data.count;
    options.window_ns = given->window_ms * THAL_NS_PER_MS * (trial.confirms ? CONFIRM_FACTOR : 1);
    options.window_requests = THAL_MAX(given->by_rate ? 0 : trial.load, LEAST_WINDOW_REQUESTS);
    options.max_windows = MAX_WINDOWS;
    options.settle_for_throughput = true;
    options.warmup_count = profiler->is_warm ? 0 : WARMUP_REQUESTS;
    return options;
}

static void announce(thal_profiler *profiler, const thal_perf *perf)
{
    if (profiler->announced)
        return;
    profiler->announced = true;
    const char *shapes = thal_perf_describe(perf).assumed_shapes;
    if (shapes[0])
        fprintf(stderr,
                "Note: using the length %d for each variable dimension (%s); give --shape "
                "NAME:D1,D2 for the sizes that clients send\n",
                DEFAULT_LENGTH, shapes);
    if (!profiler->options->input_data.count)
        fputs("Note: sending zeros for integers and random values for the rest; give "
              "--input-data FILE for real ones\n",
              stderr);
}

thal_status thal_profiler_measure(thal_profiler *profiler, const thal_study *study,
                                  thal_trial trial, thal_measurement *out_measured)
{
    *out_measured = (thal_measurement){.trial = trial, .failed = true};
    THAL_TRY(switch_to(profiler, study, trial.variant));
    thal_measurement measured = {.trial = trial};
    gauges readings = {.profiler = profiler, .measured = &measured};
    thal_perf_options options = perf_options(profiler, study, trial);
    options.on_window = on_window;
    options.context = &readings;
    thal_perf *perf;
    THAL_TRY(thal_perf_create(&options, &perf));
    announce(profiler, perf);
    thal_perf_load load = profiler->options->by_rate ? (thal_perf_load){.rate = trial.load}
                                                     : (thal_perf_load){.concurrency = trial.load};
    thal_perf_result result;
    thal_status status = thal_perf_measure(perf, load, &result);
    measured.memory_bytes = thal_own_server_memory_bytes(&profiler->server);
    thal_perf_destroy(perf);
    THAL_TRY(status);
    if (!result.request_count)
        return thal_fail(THAL_UNAVAILABLE, "no request ended; raise --measurement-interval");
    profiler->is_warm = true;
    measured.throughput = result.throughput;
    measured.p50_ms = (double)result.p50_ns / THAL_NS_PER_MS;
    measured.p99_ms = (double)result.p99_ns / THAL_NS_PER_MS;
    *out_measured = measured;
    return THAL_OK;
}

bool thal_profiler_is_usable(thal_profiler *profiler)
{
    if (!profiler->options->remote) {
        profiler->is_loaded = false;
        return true;
    }
    bool ready;
    thal_status status =
        profiler->client ? thal_client_ready(profiler->client, NULL, NULL, &ready) : THAL_OK;
    bool answered = profiler->client && !status;
    thal_status_free(status);
    return answered;
}

/* Uses a new client, because Ctrl-C may have stopped the first. */
static thal_status restore(thal_profiler *profiler, const thal_study *study)
{
    profiler->client_options.stop = NULL;
    THAL_TRY(thal_client_create(&profiler->client_options, &profiler->client));
    return profiler->was_serving ? load_config(profiler->client, study->model, study->config)
                                 : thal_client_unload(profiler->client, study->model);
}

void thal_profiler_end(thal_profiler *profiler, const thal_study *study)
{
    disconnect(profiler);
    thal_own_server_stop(&profiler->server);
    thal_status status = profiler->must_restore ? restore(profiler, study) : THAL_OK;
    if (status)
        fprintf(stderr, "Warning: '%s' may still have a trial config, so load it again: %s\n",
                study->model, thal_status_message(status));
    thal_status_free(status);
    disconnect(profiler);
}
