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

static void disconnect(thal_rig *rig)
{
    thal_client_destroy(rig->client);
    rig->client = NULL;
}

static thal_status start_server(thal_rig *rig)
{
    thal_own_server_stop(&rig->server);
    if (rig->program) {
        thal_status status = thal_own_server_start(&rig->server, rig->program, rig->options);
        if (!status || *rig->options->interrupted)
            return status;
        fprintf(stderr,
                "Note: --triton-server-path '%s' is no server (%s); using thalassa itself\n",
                rig->program, thal_status_message(status));
        thal_status_free(status);
        rig->program = NULL;
    }
    return thal_status_prefix(thal_own_server_start(&rig->server, NULL, rig->options),
                              "the server did not start");
}

static thal_status connect_afresh(thal_rig *rig)
{
    const thal_analyze_options *options = rig->options;
    disconnect(rig);
    const char *url = options->grpc ? options->grpc_address : options->http_address;
    if (!options->remote) {
        THAL_TRY(start_server(rig));
        url = options->grpc ? rig->server.grpc_address : rig->server.http_address;
    }
    rig->client_options =
        (thal_client_options){.protocol = options->grpc ? THAL_CLIENT_GRPC : THAL_CLIENT_HTTP,
                              .url = url,
                              .use_tls = options->use_tls,
                              .tls = options->tls,
                              .stop = options->interrupted};
    return thal_client_create(&rig->client_options, &rig->client);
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

thal_status thal_rig_begin(thal_rig *rig, thal_study *study, thal_pb_store *store)
{
    const thal_analyze_options *options = rig->options;
    *rig = (thal_rig){.options = options, .program = rig->program, .is_loaded = true};
    THAL_TRY(connect_afresh(rig));
    if (options->remote)
        THAL_TRY(thal_client_ready(rig->client, study->model, NULL, &rig->was_serving));
    if (!rig->was_serving) {
        THAL_TRY(thal_client_load(rig->client, study->model, NULL));
        rig->must_restore = options->remote;
    }
    THAL_TRY(thal_client_model_config(rig->client, study->model, NULL, store, &study->config));
    if (!rig->was_serving || options->default_only)
        return THAL_OK;
    THAL_TRY(thal_status_prefix(
        load_config(rig->client, study->model, study->config),
        "trying configs needs a server that runs with --model-control-mode=explicit"));
    rig->must_restore = true;
    return THAL_OK;
}

static thal_status switch_to(thal_rig *rig, const thal_study *study, thal_variant variant)
{
    if (rig->is_loaded && thal_variant_equal(rig->loaded, variant))
        return THAL_OK;
    rig->is_loaded = rig->is_warm = false;
    THAL_TRY(connect_afresh(rig));
    THAL_TRY(load_config(rig->client, study->model, thal_study_config(study, variant)));
    rig->loaded = variant;
    rig->is_loaded = true;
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
    const thal_rig *rig;
    thal_measurement *measured;
    double utilization_sum;
    unsigned samples;
} gauges;

/* A server without metrics is taken for one without a GPU. */
static void read_gpus(gauges *self)
{
    const thal_rig *rig = self->rig;
    thal_client_options options = {.url = rig->options->remote ? rig->options->metrics_url
                                                               : rig->server.metrics_url,
                                   .timeout_ns = THAL_NS_PER_S,
                                   .stop = rig->options->interrupted};
    if (rig->options->remote && strncmp(options.url, "https://", 8) == 0)
        options.tls = rig->options->tls;
    thal_client *client = NULL;
    thal_text page = {0};
    thal_status status = thal_client_create(&options, &client);
    if (!status)
        status = thal_client_get(client, &page);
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
    thal_client_destroy(client);
}

/* Gauges are read under load: a GPU is idle again as soon as it ends. */
static void on_window(void *context, uint32_t number, const thal_perf_result *window)
{
    (void)window;
    gauges *self = context;
    if (number == 1 || self->samples)
        read_gpus(self);
}

static thal_perf_options perf_options(const thal_rig *rig, const thal_study *study,
                                      thal_trial trial)
{
    const thal_analyze_options *given = rig->options;
    thal_perf_options options = thal_perf_defaults();
    options.client = rig->client_options;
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
    options.warmup_count = rig->is_warm ? 0 : WARMUP_REQUESTS;
    return options;
}

static void announce(thal_rig *rig, const thal_perf *perf)
{
    if (rig->announced)
        return;
    rig->announced = true;
    const char *shapes = thal_perf_describe(perf).assumed_shapes;
    if (shapes[0])
        fprintf(stderr,
                "Note: using the length %d for each variable dimension (%s); give --shape "
                "NAME:D1,D2 for the sizes that clients send\n",
                DEFAULT_LENGTH, shapes);
    if (!rig->options->input_data.count)
        fputs("Note: sending zeros for integers and random values for the rest; give "
              "--input-data FILE for real ones\n",
              stderr);
}

thal_status thal_rig_measure(thal_rig *rig, const thal_study *study, thal_trial trial,
                             thal_measurement *out_measured)
{
    *out_measured = (thal_measurement){.trial = trial, .failed = true};
    THAL_TRY(switch_to(rig, study, trial.variant));
    thal_measurement measured = {.trial = trial};
    gauges readings = {.rig = rig, .measured = &measured};
    thal_perf_options options = perf_options(rig, study, trial);
    options.on_window = on_window;
    options.context = &readings;
    thal_perf *perf;
    THAL_TRY(thal_perf_create(&options, &perf));
    announce(rig, perf);
    thal_perf_load load = rig->options->by_rate ? (thal_perf_load){.rate = trial.load}
                                                : (thal_perf_load){.concurrency = trial.load};
    thal_perf_result result;
    thal_status status = thal_perf_measure(perf, load, &result);
    measured.memory_bytes = thal_own_server_memory_bytes(&rig->server);
    thal_perf_destroy(perf);
    THAL_TRY(status);
    if (!result.request_count)
        return thal_fail(THAL_UNAVAILABLE, "no request ended; raise --measurement-interval");
    rig->is_warm = true;
    measured.throughput = result.throughput;
    measured.p50_ms = (double)result.p50_ns / THAL_NS_PER_MS;
    measured.p99_ms = (double)result.p99_ns / THAL_NS_PER_MS;
    *out_measured = measured;
    return THAL_OK;
}

bool thal_rig_is_usable(thal_rig *rig)
{
    if (!rig->options->remote) {
        rig->is_loaded = false;
        return true;
    }
    bool ready;
    thal_status status = rig->client ? thal_client_ready(rig->client, NULL, NULL, &ready) : THAL_OK;
    bool answered = rig->client && !status;
    thal_status_free(status);
    return answered;
}

/* With a client of its own, which Ctrl-C has not stopped. */
static thal_status restore(thal_rig *rig, const thal_study *study)
{
    rig->client_options.stop = NULL;
    THAL_TRY(thal_client_create(&rig->client_options, &rig->client));
    return rig->was_serving ? load_config(rig->client, study->model, study->config)
                            : thal_client_unload(rig->client, study->model);
}

void thal_rig_end(thal_rig *rig, const thal_study *study)
{
    disconnect(rig);
    thal_own_server_stop(&rig->server);
    thal_status status = rig->must_restore ? restore(rig, study) : THAL_OK;
    if (status)
        fprintf(stderr, "Warning: '%s' may still have a trial config, so load it again: %s\n",
                study->model, thal_status_message(status));
    thal_status_free(status);
    disconnect(rig);
}
