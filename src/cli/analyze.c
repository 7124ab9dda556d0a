/* `thalassa analyze`, with the flags of `model-analyzer profile`. */
#include "tools/analyze/analyze.h"

#include "base/checked.h"
#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "cli/flags/tls_flags.h"
#include "os/thread.h"
#include "tools/perf/perf.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define INTERRUPTED_STATUS 130

enum {
    LAUNCH_LOCAL,
    LAUNCH_DOCKER,
    LAUNCH_REMOTE,
    LAUNCH_C_API
};
enum {
    SEARCH_QUICK,
    SEARCH_BRUTE,
    SEARCH_OPTUNA
};

typedef struct given {
    thal_analyze_options options;
    bool help;
    bool insecure;
    const char *config_file;
    const char *models;
    const char *python;
    int launch_mode;
    int search_mode;
    thal_flag_list server_flags;
    thal_flag_list headers;
    thal_flag_list shapes;
    thal_flag_list input_data;
    thal_bounds concurrency;
    thal_bounds rate;
    const char *batch_sizes;
    const char *concurrencies;
    const char *rates;
    int64_t latency_ms;
    int64_t throughput;
    int64_t memory_bytes;
    int64_t gpu_memory_bytes;
} given;

static thal_status check_text(const char *text)
{
    return text[0] ? THAL_OK : thal_fail(THAL_INVALID_ARG, "the value is empty; give one");
}

/* clang-format off */
#define TYPE(...) (&(const thal_flag_type){.kind = __VA_ARGS__})
#define NUMBER(word, low, high) TYPE(THAL_FLAG_INTEGER, .placeholder = (word), .min = (low), .max = (high))
#define TEXT(word) TYPE(THAL_FLAG_TEXT, .placeholder = (word), .check = check_text)
#define LIST(word) TYPE(THAL_FLAG_LIST, .placeholder = (word), .check = check_text)
#define CHOICE(words) TYPE(THAL_FLAG_CHOICE, .placeholder = (words))
#define SWITCH TYPE(THAL_FLAG_SWITCH)
#define SIZE TYPE(THAL_FLAG_SIZE, .placeholder = "SIZE", .min = 1, .max = INT64_MAX)
#define INSTANCES NUMBER("N", 1, THAL_SEARCH_MAX_VALUES)
#define ROWS NUMBER("N", 1, 1 << 20)
#define CONCURRENCY NUMBER("N", 1, THAL_PERF_MAX_CONCURRENCY)
#define RATE NUMBER("N", 1, 10000000)
#define ROW(flag, value, member, start, text, ...) {.name = (flag), .type = (value), .help = (text), \
    .target = THAL_FLAG_TARGET(given, member), .fallback = (start), __VA_ARGS__}
#define FLAG(...) ROW(__VA_ARGS__, .added = false)
#define SHORT(key, ...) ROW(__VA_ARGS__, .letter = (key))
#define OURS(...) ROW(__VA_ARGS__, .added = true)
#define NEEDLESS(key, flag, value, text) \
    {.name = (flag), .type = (value), .help = (text), .effect = THAL_FLAG_NEEDLESS, .letter = (key)}
#define RANGE "run-config-search-"

static const thal_flag flags[] = {
    {.help = "Models and results"},
    SHORT('h', "help", SWITCH, help, NULL, "Prints this text"),
    SHORT('m', "model-repository", TEXT("PATH"), options.repository, NULL, "The folder of models, which is only read"),
    FLAG("profile-models", TEXT("NAME,..."), models, NULL, "The models to tune, one after another"),
    FLAG("output-model-repository-path", TEXT("PATH"), options.output_repository, "output_model_repository", "Gets the best configs, ready to serve"),
    FLAG("override-output-model-repository", SWITCH, options.override_output, NULL, "Replaces the output of an earlier run"),
    SHORT('e', "export-path", TEXT("PATH"), options.export_path, ".", "Gets results/ and reports/"),
    SHORT('s', "checkpoint-directory", TEXT("PATH"), options.checkpoint_directory, "checkpoints", "Keeps the measurements, for resuming"),
    FLAG("num-configs-per-model", NUMBER("N", 1, THAL_SEARCH_MAX_FINALISTS), options.search.finalist_count, "3", "The finalists, which are measured again and written out"),
    FLAG("skip-summary-reports", SWITCH, options.skip_report, NULL, "Writes no HTML report"),
    OURS("json", SWITCH, options.json, NULL, "Prints the ranking as JSON"),

    {.help = "Limits"},
    FLAG("latency-budget", NUMBER("MS", 1, INT32_MAX), latency_ms, NULL, "The highest p99 latency"),
    FLAG("min-throughput", NUMBER("N", 1, INT32_MAX), throughput, NULL, "The fewest inferences a second"),
    OURS("memory-budget", SIZE, memory_bytes, NULL, "The most memory for the server and its workers, as 2G"),
    OURS("gpu-memory-budget", SIZE, gpu_memory_bytes, NULL, "The most memory in use on all GPUs together"),

    {.help = "Search"},
    FLAG(RANGE "mode", CHOICE("quick|brute|optuna"), search_mode, "quick", "quick climbs one setting at a time; brute crosses instance counts with batch sizes"),
    FLAG(RANGE "disable", SWITCH, options.default_only, NULL, "Measures only the present config"),
    FLAG(RANGE "min-instance-count", INSTANCES, options.instances.low, "1", "The fewest instances"),
    FLAG(RANGE "max-instance-count", INSTANCES, options.instances.high, "5", "The most instances"),
    FLAG(RANGE "min-model-batch-size", ROWS, options.batch.low, "1", "The lowest max_batch_size"),
    FLAG(RANGE "max-model-batch-size", ROWS, options.batch.high, "128", "The highest max_batch_size"),
    FLAG(RANGE "min-concurrency", CONCURRENCY, concurrency.low, "1", "The fewest requests in flight"),
    FLAG(RANGE "max-concurrency", CONCURRENCY, concurrency.high, "1024", "The most requests in flight"),
    FLAG(RANGE "min-request-rate", RATE, rate.low, NULL, "Sweeps request rates from here, or from 16"),
    FLAG(RANGE "max-request-rate", RATE, rate.high, NULL, "Sweeps request rates up to here, or to 8192"),
    OURS(RANGE "max-threads", NUMBER("N", 1, 4096), options.max_threads, NULL, "The most threads for one operator. Without it, the number of cores"),
    OURS(RANGE "max-queue-delay", NUMBER("MICROSECONDS", 0, 60000000), options.max_delay_us, "5000", "The longest wait for a fuller batch"),
    FLAG("request-rate-search-enable", SWITCH, options.by_rate, NULL, "Sweeps request rates instead of concurrency"),
    SHORT('c', "concurrency", TEXT("N,..."), concurrencies, NULL, "Exactly these concurrencies"),
    FLAG("request-rate", TEXT("N,..."), rates, NULL, "Exactly these requests a second"),
    SHORT('b', "batch-sizes", TEXT("N,..."), batch_sizes, "1", "The rows in each request"),

    {.help = "Requests"},
    OURS("shape", LIST("NAME:D1,D2"), shapes, NULL, "An input's shape, without the batch dimension"),
    OURS("input-data", LIST("zero|random|PATH"), input_data, NULL, "As for `thalassa perf`"),
    OURS("measurement-interval", NUMBER("MS", 1, 3600000), options.window_ms, "150", "The least length of a window. A measurement takes three to five"),
    FLAG("client-protocol", CHOICE("http|grpc"), options.grpc, "grpc", "What carries the requests"),

    {.help = "Server"},
    FLAG("triton-launch-mode", CHOICE("local|docker|remote|c_api"), launch_mode, "local", "remote uses a running server; the others start one"),
    FLAG("triton-server-path", TEXT("PATH"), options.server_path, NULL, "A server to start in place of this binary"),
    FLAG("triton-http-endpoint", TEXT("HOST:PORT"), options.http_address, "localhost:8000", "Of the running server"),
    FLAG("triton-grpc-endpoint", TEXT("HOST:PORT"), options.grpc_address, "localhost:8001", "Of the running server"),
    FLAG("triton-metrics-url", TEXT("URL"), options.metrics_url, NULL, "Of the running server, for its GPUs. Without it, http://localhost:8002/metrics"),
    ROW("header", LIST("NAME:VALUE"), headers, NULL, "A header for every call and for the metrics, such as an API key", .added = true, .letter = 'H'),
    OURS("python", TEXT("PATH"), python, NULL, "As for `thalassa serve`"),
    OURS("server-flag", LIST("--FLAG=VALUE"), server_flags, NULL, "Goes to the server that is started"),

    THAL_TLS_FLAGS(given, options.tls, insecure),

    {.help = "Accepted from model-analyzer"},
    {.name = "collect-cpu-metrics", .type = SWITCH, .help = "Memory is always measured"},
    {.name = "skip-detailed-reports", .type = SWITCH, .help = "The one report holds the details"},
    SHORT('f', "config-file", TEXT("FILE"), config_file, NULL, "Refused: give its settings as flags"),
    NEEDLESS('r', "client-max-retries", NUMBER("N", 0, INT32_MAX), "a server that is down is reported at once"),
    NEEDLESS(0, "perf-analyzer-path", TEXT("PATH"), "the load generator is built in"),
    NEEDLESS(0, "triton-docker-image", TEXT("IMAGE"), "no container is started"),
    NEEDLESS(0, "triton-docker-shm-size", TEXT("SIZE"), "no container is started"),
};
/* clang-format on */
static const thal_flag_table flag_table = {flags, THAL_COUNT(flags)};

static const char usage[] =
    "Usage: thalassa analyze [profile] -m REPOSITORY --profile-models NAME [FLAG...]\n\n"
    "Finds the config under which a model serves the most, within your limits.\n\n"
    "Examples:\n"
    "  thalassa analyze -m models --profile-models resnet --latency-budget 50\n"
    "  thalassa analyze -m models --profile-models bert --shape ids:128 --memory-budget 2G\n"
    "  thalassa analyze --profile-models resnet --triton-launch-mode remote\n";

static thal_status add_word(thal_arena *arena, thal_words *words, const char *word)
{
    const char **items = thal_arena_grow(arena, words->items, words->count, sizeof *items);
    if (!items || !word)
        return thal_fail_memory();
    items[words->count++] = word;
    words->items = items;
    return THAL_OK;
}

/* Empty and repeated words are dropped. */
static thal_status split(thal_arena *arena, const char *text, thal_words *out_words)
{
    char *rest = thal_arena_string(arena, text);
    if (!rest)
        return thal_fail_memory();
    for (const char *word; (word = strsep(&rest, ","));) {
        bool is_new = word[0];
        for (size_t i = 0; i < out_words->count; i++)
            is_new &= strcmp(out_words->items[i], word) != 0;
        if (is_new)
            THAL_TRY(add_word(arena, out_words, word));
    }
    return out_words->count ? THAL_OK : thal_fail(THAL_INVALID_ARG, "'%s' lists nothing", text);
}

static thal_status read_values(thal_arena *arena, const char *text, const thal_flag_type *type,
                               thal_values *out_values)
{
    thal_words words = {0};
    THAL_TRY(split(arena, text, &words));
    for (size_t i = 0; i < words.count; i++) {
        int64_t value;
        THAL_TRY(thal_flag_read(type, words.items[i], &value));
        if (!thal_values_add(out_values, (uint32_t)value))
            return thal_fail(THAL_INVALID_ARG, "give at most %d values", THAL_SEARCH_MAX_VALUES);
    }
    return THAL_OK;
}

static thal_status check_bounds(thal_bounds bounds, const char *what)
{
    if (bounds.low <= bounds.high)
        return THAL_OK;
    return thal_fail(THAL_INVALID_ARG,
                     "--" RANGE "min-%s is %u, above --" RANGE "max-%s, which is %u", what,
                     bounds.low, what, bounds.high);
}

static thal_status settle_loads(thal_arena *arena, given *self)
{
    thal_analyze_options *options = &self->options;
    options->by_rate |= self->rates || self->rate.low || self->rate.high;
    if (options->by_rate && self->concurrencies)
        return thal_fail(THAL_INVALID_ARG, "give either concurrencies or request rates, not both");
    options->search.every_load = self->rates || self->concurrencies;
    if (self->rates)
        return thal_status_prefix(read_values(arena, self->rates, RATE, &options->search.loads),
                                  "--request-rate");
    if (self->concurrencies)
        return thal_status_prefix(
            read_values(arena, self->concurrencies, CONCURRENCY, &options->search.loads),
            "--concurrency");
    thal_bounds bounds = self->concurrency;
    if (options->by_rate) {
        bounds.high = self->rate.high ? self->rate.high : 8192;
        bounds.low = self->rate.low ? self->rate.low : THAL_MIN(16, bounds.high);
    }
    THAL_TRY(check_bounds(bounds, options->by_rate ? "request-rate" : "concurrency"));
    options->search.loads = thal_values_doubling(bounds.low, bounds.high);
    return THAL_OK;
}

static thal_status settle_search(thal_arena *arena, given *self)
{
    thal_analyze_options *options = &self->options;
    THAL_TRY(check_bounds(options->instances, "instance-count"));
    THAL_TRY(check_bounds(options->batch, "model-batch-size"));
    THAL_TRY(thal_status_prefix(
        read_values(arena, self->batch_sizes, ROWS, &options->search.request_batches),
        "--batch-sizes"));
    if (self->search_mode == SEARCH_OPTUNA)
        fputs("Note: there is no optuna search; using the quick one\n", stderr);
    options->search.grid = self->search_mode == SEARCH_BRUTE;
    options->search.goal = (thal_goal){.latency_ms = (double)self->latency_ms,
                                       .throughput = (double)self->throughput,
                                       .memory_bytes = (double)self->memory_bytes,
                                       .gpu_memory_bytes = (double)self->gpu_memory_bytes};
    return settle_loads(arena, self);
}

static thal_status settle_server(thal_arena *arena, given *self)
{
    thal_analyze_options *options = &self->options;
    options->remote = self->launch_mode == LAUNCH_REMOTE;
    if (!options->remote && !options->repository)
        return thal_fail(THAL_INVALID_ARG, "name the folder of models with --model-repository, or "
                                           "use a running server: --triton-launch-mode=remote");
    if (options->remote && (self->memory_bytes || self->python || self->server_flags.count))
        return thal_fail(THAL_INVALID_ARG,
                         "--memory-budget, --python and --server-flag need a server that "
                         "analyze starts; remove them, or --triton-launch-mode=remote");
    options->use_tls = thal_tls_flags_apply(&options->tls, self->insecure);
    if (options->use_tls && !options->remote)
        return thal_fail(THAL_INVALID_ARG,
                         "--cacert, --cert, --key and --insecure are for a running server; remove "
                         "them, or add --triton-launch-mode=remote");
    if (self->launch_mode == LAUNCH_DOCKER || self->launch_mode == LAUNCH_C_API)
        fprintf(stderr, "Note: --triton-launch-mode=%s is not needed; starting a local server\n",
                self->launch_mode == LAUNCH_DOCKER ? "docker" : "c_api");
    for (size_t i = 0; i < self->server_flags.count; i++)
        THAL_TRY(add_word(arena, &options->server_flags, self->server_flags.items[i]));
    if (self->python)
        THAL_TRY(add_word(arena, &options->server_flags,
                          thal_arena_printf(arena, "--python=%s", self->python)));
    return THAL_OK;
}

static thal_status settle(thal_arena *arena, given *self, thal_flag_list words)
{
    for (size_t i = 0; i < words.count; i++) {
        if (i || strcmp(words.items[i], "profile") != 0)
            return thal_fail(THAL_INVALID_ARG,
                             "unexpected argument '%s'; the only step is 'profile', which also "
                             "writes the report, and --model-repository takes the path",
                             words.items[i]);
    }
    if (self->config_file)
        return thal_fail(THAL_INVALID_ARG,
                         "YAML files are not read; give the settings of '%s' as flags, with dashes "
                         "for underscores (--help lists them)",
                         self->config_file);
    if (!self->models)
        return thal_fail(THAL_INVALID_ARG,
                         "name the models to tune with --profile-models NAME,...");
    THAL_TRY(
        thal_status_prefix(split(arena, self->models, &self->options.models), "--profile-models"));
    self->options.headers = (thal_words){self->headers.items, self->headers.count};
    self->options.shapes = (thal_words){self->shapes.items, self->shapes.count};
    self->options.input_data = (thal_words){self->input_data.items, self->input_data.count};
    THAL_TRY(settle_search(arena, self));
    return settle_server(arena, self);
}

typedef struct interrupts {
    sigset_t set;
    atomic_bool seen;
    atomic_bool closing;
} interrupts;

static void *watch_interrupts(void *context)
{
    interrupts *self = context;
    for (int number; sigwait(&self->set, &number) == 0 && !self->closing;) {
        if (atomic_exchange(&self->seen, true))
            _exit(INTERRUPTED_STATUS);
    }
    return NULL;
}

static thal_status run_until_interrupted(thal_analyze_options options)
{
    interrupts watch = {0};
    sigemptyset(&watch.set);
    sigaddset(&watch.set, SIGINT);
    sigaddset(&watch.set, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &watch.set, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    pthread_t thread;
    THAL_TRY(thal_thread_start("interrupts", watch_interrupts, &watch, &thread));
    options.interrupted = &watch.seen;
    thal_status status = thal_analyze(&options);
    watch.closing = true;
    pthread_kill(thread, SIGINT);
    pthread_join(thread, NULL);
    return status;
}

static thal_status run(thal_arena *arena, char *const *arguments, size_t count)
{
    given self = {0};
    thal_flag_list words = {0};
    thal_flag_parser parser = {
        .table = flag_table, .arena = arena, .options = &self, .positionals = &words};
    THAL_TRY(thal_flags_parse(&parser, arguments, count));
    if (self.help) {
        thal_flags_print_help(usage, flag_table);
        return THAL_OK;
    }
    thal_flags_warn(&parser);
    THAL_TRY(settle(arena, &self, words));
    return run_until_interrupted(self.options);
}

int thal_command_analyze(char *const *arguments, size_t count)
{
    thal_arena arena = {0};
    thal_status status = run(&arena, arguments, count);
    thal_arena_deinit(&arena);
    if (!status)
        return EXIT_SUCCESS;
    fprintf(stderr, "thalassa: %s\n", thal_status_message(status));
    int result = thal_status_code(status) == THAL_CANCELLED ? INTERRUPTED_STATUS : EXIT_FAILURE;
    thal_status_free(status);
    return result;
}
