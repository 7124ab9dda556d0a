/* Every flag of `thalassa serve` and `tritonserver`. `make docs` copies them into the manual.
 *
 * To act on a flag, give it a member of thal_serve_options and turn its row into a FLAG. */
#include "cli/flags/serve_options.h"

#include "api/forward.h"
#include "base/checked.h"
#include "cli/flags/settings.h"
#include "json/cursor.h"

static thal_status check_path(const char *text)
{
    return text[0] ? THAL_OK : thal_fail(THAL_INVALID_ARG, "the path is empty; name a folder");
}

static thal_status check_host(const char *text)
{
    const char *colon = strchr(text, ':');
    bool has_port = strstr(text, "]:") || (colon && !strchr(colon + 1, ':'));
    if (text[0] && !has_port && !strpbrk(text, ",=/ "))
        return THAL_OK;
    return thal_fail(THAL_INVALID_ARG,
                     "'%s' is not an address; write one without a port, such as 127.0.0.1 for "
                     "local clients or 0.0.0.0 for all",
                     text);
}

static thal_status check_pattern(const char *text)
{
    thal_forward *forward;
    THAL_TRY(thal_forward_create(text, &forward));
    thal_forward_destroy(forward);
    return THAL_OK;
}

/* A browser sends no path, so an origin with even a closing slash would never match. */
static thal_status check_origin(const char *text)
{
    const char *host = strstr(text, "://");
    if (strcmp(text, "*") == 0 || strcmp(text, "null") == 0 ||
        (host && host[3] && !strchr(host + 3, '/')))
        return THAL_OK;
    return thal_fail(THAL_INVALID_ARG,
                     "'%s' is not an origin; write scheme, host and port with no path, as in "
                     "http://localhost:3000, or * for any",
                     text);
}

static thal_status check_host_name(const char *text)
{
    static const char letters[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.";
    const char *name = strncmp(text, "*.", 2) == 0 ? text + 2 : text;
    if (strcmp(text, "*") == 0 || (name[0] && name[0] != '.' && !name[strspn(name, letters)]))
        return THAL_OK;
    return thal_fail(THAL_INVALID_ARG,
                     "'%s' is not a host name; write one in ASCII with no scheme or port, as in "
                     "models.example.com or *.example.com, and repeat the flag for more",
                     text);
}

static thal_status check_capability(const char *text)
{
    int tenths;
    return thal_gpu_parse_capability(text, &tenths);
}

/* clang-format off */
#define TYPE(...) (&(const thal_flag_type){.kind = __VA_ARGS__})
#define NUMBER(kind, word, low, high) TYPE(kind, .placeholder = (word), .min = (low), .max = (high))
#define INTEGER(word, low, high) NUMBER(THAL_FLAG_INTEGER, word, low, high)
#define SIZE(low, high) NUMBER(THAL_FLAG_SIZE, "SIZE", low, high)
#define CHOICE(words) TYPE(THAL_FLAG_CHOICE, .placeholder = (words))
#define TEXT(word, checker) TYPE(THAL_FLAG_TEXT, .placeholder = (word), .check = (checker))
#define LIST(word, checker) TYPE(THAL_FLAG_LIST, .placeholder = (word), .check = (checker))
#define SWITCH TYPE(THAL_FLAG_SWITCH)
#define BOOL TYPE(THAL_FLAG_BOOL, .placeholder = "BOOL")
#define PORT INTEGER("PORT", 0, UINT16_MAX)
#define COUNT INTEGER("N", 0, INT32_MAX)
#define MILLISECONDS INTEGER("MS", 0, INT32_MAX)
#define ADDRESS TEXT("ADDRESS", check_host)

#define HEADING(text) {.help = (text)}
#define ROW(flag, value, text, ...) {.name = (flag), .type = (value), .help = (text), __VA_ARGS__}
#define AT(member) .target = THAL_FLAG_TARGET(thal_serve_options, member)
/* Flags that act: Triton's, and Thalassa's own. */
#define FLAG(flag, value, member, start, text) ROW(flag, value, text, AT(member), .fallback = (start))
#define OURS(flag, value, member, start, text) \
    ROW(flag, value, text, AT(member), .fallback = (start), .added = true)
/* Flags that do not. `quiet` is the value that asks for what happens anyway. */
#define INERT(how, flag, value, quiet, text) \
    ROW(flag, value, text, .effect = (how), .harmless = (quiet))
#define PENDING(...) INERT(THAL_FLAG_PENDING, __VA_ARGS__)
#define NEEDLESS(...) INERT(THAL_FLAG_NEEDLESS, __VA_ARGS__)

#define ON_LOOPS "gRPC runs on the event loops, which --loop-count sets"
#define BY_BUDGET "--byte-budget bounds the memory of requests and responses"
#define ANY_PINGS "clients may ping as often as they like"
#define NO_GPU "each framework manages its own GPU memory"
#define NO_SAGEMAKER "there is no SageMaker endpoint"
#define NO_VERTEX "there is no Vertex AI endpoint"

static const thal_flag rows[] = {
    HEADING("Server"),
    FLAG("help", SWITCH, help, NULL, "Prints this list"),
    OURS("version", SWITCH, version, NULL, "Prints the version"),
    FLAG("id", TEXT("NAME", NULL), service.id, "triton", "The server's name in its metadata"),
    OURS("host", ADDRESS, given.host, NULL,
         "The address of every port. Without it, thalassa serve takes 127.0.0.1 and tritonserver "
         "0.0.0.0"),
    FLAG("exit-on-error", BOOL, exit_on_error, "true", "Exits if a model fails to load at start"),
    FLAG("exit-timeout-secs", INTEGER("SECONDS", INT32_MIN, INT32_MAX), exit_timeout_s, "30",
         "How long a stopping server waits for its requests, at least 1"),
    OURS("shutdown-grace-secs", INTEGER("SECONDS", 0, INT32_MAX), shutdown_grace_s, "0",
         "How long the server goes on serving after a signal, while it reports not ready"),
    OURS("api-key-file", TEXT("FILE", NULL), given.api_key_file, NULL,
         "Metrics, and every call but a health check, need one of this file's keys, which are one a "
         "line"),
    FLAG("strict-readiness", BOOL, service.strict_readiness, "true",
         "The server is ready only while every model is"),
    OURS("loop-count", INTEGER("N", 1, 1024), loop_count, NULL,
         "Event loops. Without it, one for each core that the process may use"),
    OURS("launcher-fd", INTEGER("FD", 3, INT32_MAX), launcher_fd, NULL,
         "An inherited socket. The server sends its addresses there once it is serving, and stops "
         "when the other end closes"),
    FLAG("allow-client-shm", BOOL, service.allow_client_shm, "false",
         "Lets clients pass tensors in system and CUDA shared memory"),

    HEADING("Models"),
    FLAG("model-repository", LIST("PATH", check_path), given.repositories, NULL,
         "A folder of models"),
    FLAG("model-store", LIST("PATH", check_path), given.repositories, NULL,
         "Another name for --model-repository"),
    OURS("example", SWITCH, example, NULL,
         "Serves the example model, and prints a curl line to try"),
    FLAG("model-config-name", TEXT("NAME", NULL), service.config_name, NULL,
         "Prefers a model's configs/NAME.pbtxt to its config.pbtxt"),
    FLAG("disable-auto-complete-config", SWITCH, given.disable_auto_complete, NULL,
         "Takes nothing that a config lacks from the model file"),
    FLAG("strict-model-config", BOOL, given.strict_model_config, "false",
         "An older name for --disable-auto-complete-config"),
    FLAG("model-load-thread-count", INTEGER("N", 1, INT32_MAX), service.models.thread_count, "4",
         "Models that load at once"),
    FLAG("model-load-retry-count", COUNT, service.load_retry_count, "0",
         "Further attempts at a model that fails to load"),
    OURS("gpu-fallback", CHOICE("none|cpu"), service.gpu_fallback, "none",
         "With cpu, KIND_GPU instances run on the CPU where no GPU can be used"),
    FLAG("model-control-mode", CHOICE("none|poll|explicit"), service.models.mode, "none",
         "Whether models change while serving: never, when their files do, or on request"),
    FLAG("load-model", LIST("NAME", NULL), given.first_models, NULL,
         "In explicit mode, a model to load at start; * for all"),
    FLAG("repository-poll-secs", INTEGER("SECONDS", INT32_MIN, INT32_MAX),
         service.models.poll_interval_s, "15", "In poll mode, the time between looks; 0 for never"),
    OURS("model-drain-timeout-secs", INTEGER("SECONDS", 0, INT32_MAX), service.models.drain_timeout_s,
         "3600", "How long a replaced or unloaded version may go on with its requests and sequences"),
    OURS("load-on-demand", BOOL, service.models.on_demand, "false",
         "Loads each model for its first request instead of at start"),
    OURS("model-memory-budget", SIZE(1, PTRDIFF_MAX), service.models.memory_budget, NULL,
         "With --load-on-demand, idle models are unloaded to keep all within this"),
    PENDING("model-namespacing", BOOL, "false",
            "a model's name must be unique across repositories"),

    HEADING("Limits"),
    OURS("byte-budget", SIZE(1, PTRDIFF_MAX), service.byte_budget, NULL,
         "Bytes that may be incoming, queued or unsent; past it requests get 503. Without it, half "
         "of the memory that the process may use"),
    OURS("default-max-queue-size", COUNT, service.default_max_queue_size, "0",
         "Requests that may wait in a queue whose config sets no limit; 0 for any number"),
    OURS("max-header-size", SIZE(1024, 64 << 20), http.max_header_size, "64K",
         "Caps one request's HTTP headers or gRPC metadata"),
    OURS("max-tensor-count", INTEGER("N", 1, UINT16_MAX), http.limits.tensor_count, "4096",
         "Caps one request's inputs, its requested outputs and its parameters, each"),
    OURS("max-connections", INTEGER("N", 1, INT32_MAX), max_connections, NULL,
         "Caps the connections to all ports together. Without it, 65536. They never get more than "
         "three quarters of the descriptors that the process may open"),
    OURS("idle-timeout-secs", INTEGER("SECONDS", 1, INT32_MAX), given.idle_timeout_s, "300",
         "Closes a connection whose peer neither sends nor reads when it should"),
    FLAG("rate-limit", CHOICE("off|execution_count"), service.rate_limit, "off",
         "Makes instances wait for the resources that their rate_limiter names"),
    FLAG("rate-limit-resource", LIST("NAME:COUNT[:DEVICE]", NULL), given.resource_limits, NULL,
         "How much of a resource there is. Without it, as much as any one instance needs"),

    HEADING("HTTP"),
    FLAG("allow-http", BOOL, allow_http, "true", "Serves HTTP"),
    FLAG("http-address", ADDRESS, http.address.host, NULL, "Overrides --host for HTTP"),
    FLAG("http-port", PORT, http.address.port, "8000", "The HTTP port; 0 takes a free one"),
    FLAG("reuse-http-port", BOOL, http.address.reuse_port, "false",
         "Lets several servers share the HTTP port"),
    FLAG("http-thread-count", INTEGER("N", 1, INT32_MAX), given.http_thread_count, NULL,
         "An upper bound on --loop-count"),
    FLAG("http-max-input-size", SIZE(1, PTRDIFF_MAX), http.max_input_size, "64M",
         "Caps a JSON, raw or inflated body"),
    OURS("http-max-json-depth", INTEGER("N", 4, THAL_JSON_CURSOR_DEPTH), http.limits.json_depth,
         "128", "Caps how deeply a body's arrays and objects are nested"),
    FLAG("http-header-forward-pattern", TEXT("REGEX", check_pattern), http.forward_pattern, NULL,
         "Headers whose names match reach the model as parameters"),
    OURS("allow-console", BOOL, http.allow_console, "true", "Serves the console for browsers at /"),
    OURS("allowed-host", LIST("NAME", check_host_name), given.allowed_hosts, NULL,
         "A name under which browsers may reach the console, the API and metrics, besides localhost "
         "and IP addresses; *.DOMAIN for its subdomains, * for any"),
    OURS("cors-origin", LIST("ORIGIN", check_origin), given.cors_origins, NULL,
         "Lets web pages of this origin call the API; * for any"),
    FLAG("http-restricted-api", LIST("APIS:KEY=VALUE", NULL), given.http_restrictions, NULL,
         "These APIs need the header KEY with this value"),
    OURS("http-use-ssl", BOOL, given.http_tls.on, "false", "Serves HTTP over TLS only"),
    OURS("http-use-ssl-mutual", BOOL, given.http_tls.mutual, "false",
         "The same, and only to clients with a certificate"),
    OURS("http-server-cert", TEXT("FILE", NULL), given.http_tls.certificate_file, NULL,
         "The server's certificate, then any intermediate ones, as PEM"),
    OURS("http-server-key", TEXT("FILE", NULL), given.http_tls.key_file, NULL,
         "That certificate's private key, as PEM"),
    OURS("http-root-cert", TEXT("FILE", NULL), given.http_tls.root_file, NULL,
         "The CA certificates that sign clients' certificates, as PEM"),

    HEADING("gRPC"),
    FLAG("allow-grpc", BOOL, allow_grpc, "true", "Serves gRPC"),
    FLAG("grpc-address", ADDRESS, grpc.address.host, NULL, "Overrides --host for gRPC"),
    FLAG("grpc-port", PORT, grpc.address.port, "8001", "The gRPC port; 0 takes a free one"),
    FLAG("reuse-grpc-port", BOOL, grpc.address.reuse_port, "false",
         "Lets several servers share the gRPC port"),
    OURS("grpc-max-message-size", SIZE(1, INT32_MAX), grpc.max_message_size, "2147483647",
         "Caps a message, before and after inflating"),
    OURS("grpc-max-streams", INTEGER("N", 1, 1 << 20), grpc.max_streams, "4096",
         "Caps the streaming calls on one connection"),
    FLAG("grpc-infer-response-compression-level", CHOICE("none|low|medium|high"),
         grpc.compression_level, "none", "Compresses inference responses"),
    FLAG("grpc-header-forward-pattern", TEXT("REGEX", check_pattern), grpc.forward_pattern, NULL,
         "Metadata whose names match reaches the model as parameters"),
    FLAG("grpc-keepalive-time", MILLISECONDS, grpc.keepalive_time_ms, "7200000",
         "Silence after which the server pings a client"),
    FLAG("grpc-keepalive-timeout", MILLISECONDS, grpc.keepalive_timeout_ms, "20000",
         "How long the server waits for the answer to a ping"),
    FLAG("grpc-max-connection-age", MILLISECONDS, grpc.max_connection_age_ms, "0",
         "Asks a client to reconnect after this long; 0 for never"),
    FLAG("grpc-max-connection-age-grace", MILLISECONDS, grpc.max_connection_age_grace_ms, "0",
         "How much longer that connection's calls may run; 0 for no limit"),
    NEEDLESS("grpc-keepalive-permit-without-calls", BOOL, "true", ANY_PINGS),
    NEEDLESS("grpc-http2-min-recv-ping-interval-without-data", MILLISECONDS, "0", ANY_PINGS),
    NEEDLESS("grpc-http2-max-ping-strikes", COUNT, "0", ANY_PINGS),
    NEEDLESS("grpc-http2-max-pings-without-data", COUNT, "0",
             "the server pings whenever --grpc-keepalive-time passes"),
    NEEDLESS("grpc-infer-thread-count", INTEGER("N", 2, 128), NULL, ON_LOOPS),
    NEEDLESS("grpc-infer-allocation-pool-size", COUNT, NULL, BY_BUDGET),
    NEEDLESS("grpc-max-response-pool-size", INTEGER("N", 1, INT32_MAX), "2147483647", BY_BUDGET),
    FLAG("grpc-restricted-protocol", LIST("APIS:KEY=VALUE", NULL), given.grpc_restrictions, NULL,
         "These APIs need the metadata triton-grpc-protocol-KEY with this value"),
    FLAG("grpc-use-ssl", BOOL, given.grpc_tls.on, "false", "Serves gRPC over TLS only"),
    FLAG("grpc-use-ssl-mutual", BOOL, given.grpc_tls.mutual, NULL,
         "The same, and only to clients with a certificate. As on Triton, false too turns TLS on, "
         "given a certificate"),
    FLAG("grpc-server-cert", TEXT("FILE", NULL), given.grpc_tls.certificate_file, NULL,
         "The server's certificate, then any intermediate ones, as PEM"),
    FLAG("grpc-server-key", TEXT("FILE", NULL), given.grpc_tls.key_file, NULL,
         "That certificate's private key, as PEM"),
    FLAG("grpc-root-cert", TEXT("FILE", NULL), given.grpc_tls.root_file, NULL,
         "The CA certificates that sign clients' certificates, as PEM"),

    HEADING("Log"),
    FLAG("log-error", BOOL, log.errors, "true", "Logs errors"),
    FLAG("log-warning", BOOL, log.warnings, "true", "Logs warnings"),
    FLAG("log-info", BOOL, log.info, "true", "Logs progress"),
    FLAG("log-verbose", NUMBER(THAL_FLAG_LEVEL, "LEVEL", 0, INT32_MAX), log.verbosity, "0",
         "Above 0, logs details"),
    FLAG("log-format", CHOICE("default|ISO8601|json"), log.format, "default",
         "Triton's two forms of timestamp, or one JSON object a line"),
    FLAG("log-file", TEXT("FILE", NULL), log.path, NULL,
         "Appends to this file instead of standard error"),
    OURS("access-log", TEXT("FILE", NULL), service.access_log_path, NULL,
         "Appends a line of JSON for each request to this file; - for standard output"),

    HEADING("Metrics"),
    FLAG("allow-metrics", BOOL, allow_metrics, "true", "Serves /metrics"),
    FLAG("metrics-address", ADDRESS, metrics.address.host, NULL,
         "Overrides --host and --http-address for metrics"),
    FLAG("metrics-port", PORT, metrics.address.port, "8002",
         "The metrics port; 0 takes a free one"),
    OURS("allow-metrics-without-key", BOOL, allow_metrics_without_key, "false",
         "Exempts /metrics from --api-key-file"),
    OURS("metrics-use-ssl", BOOL, given.metrics_tls.on, "false", "Serves metrics over TLS only"),
    OURS("metrics-use-ssl-mutual", BOOL, given.metrics_tls.mutual, "false",
         "The same, and only to clients with a certificate"),
    OURS("metrics-server-cert", TEXT("FILE", NULL), given.metrics_tls.certificate_file, NULL,
         "The server's certificate, then any intermediate ones, as PEM"),
    OURS("metrics-server-key", TEXT("FILE", NULL), given.metrics_tls.key_file, NULL,
         "That certificate's private key, as PEM"),
    OURS("metrics-root-cert", TEXT("FILE", NULL), given.metrics_tls.root_file, NULL,
         "The CA certificates that sign clients' certificates, as PEM"),
    FLAG("allow-cpu-metrics", BOOL, service.metrics.cpu_metrics, "true",
         "Reports the machine's load and memory"),
    FLAG("metrics-interval-ms", MILLISECONDS, service.metrics.interval_ms, "2000",
         "The shortest span that the load is averaged over"),
    FLAG("metrics-config", LIST("KEY=VALUE", thal_setting_check), given.metrics_settings, NULL,
         "Sets counter_latencies, histogram_latencies, summary_latencies or summary_quantiles"),
    FLAG("allow-gpu-metrics", BOOL, service.metrics.gpu_metrics, "true",
         "Reports each GPU's load, memory and power"),

    HEADING("Traces"),
    FLAG("trace-config", LIST("[MODE,]KEY=VALUE", thal_setting_check), given.trace.config, NULL,
         "Sets what is traced, and the file or OpenTelemetry collector that gets it"),
    FLAG("trace-level", LIST("LEVEL", NULL), given.trace.levels, NULL,
         "An older name for --trace-config=level"),
    FLAG("trace-file", TEXT("FILE", NULL), given.trace.file, NULL,
         "An older name for --trace-config=triton,file"),
    FLAG("trace-rate", TEXT("N", NULL), given.trace.rate, NULL,
         "An older name for --trace-config=rate"),
    FLAG("trace-count", TEXT("N", NULL), given.trace.count, NULL,
         "An older name for --trace-config=count"),
    FLAG("trace-log-frequency", TEXT("N", NULL), given.trace.log_frequency, NULL,
         "An older name for --trace-config=triton,log-frequency"),

    HEADING("Plug-ins"),
    FLAG("backend-directory", TEXT("PATH", check_path), service.backend_directory, NULL,
         "A folder of backends, searched before the built-in ones"),
    FLAG("backend-config", LIST("[BACKEND,]KEY=VALUE", thal_setting_check), given.backend_settings, NULL,
         "A setting for one backend, or for all"),
    OURS("python", TEXT("PATH", check_path), given.python, NULL,
         "The interpreter or environment that has the runtimes' wheels and runs Python models"),
    PENDING("repoagent-directory", TEXT("PATH", NULL), NULL, "no repository agents run"),
    FLAG("cache-config", LIST("CACHE,KEY=VALUE", thal_setting_check), given.cache_settings, NULL,
         "local,size=SIZE gives the server a response cache of that size"),
    NEEDLESS("cache-directory", TEXT("PATH", NULL), NULL, "the local cache is built in"),
    FLAG("response-cache-byte-size", SIZE(0, INT64_MAX), service.cache_size, "0",
         "An older way to write --cache-config=local,size=SIZE"),

    HEADING("Devices"),
    PENDING("pinned-memory-pool-byte-size", SIZE(0, INT64_MAX), "0", "no memory is pinned"),
    PENDING("cuda-memory-pool-byte-size", LIST("DEVICE:BYTES", NULL), NULL, NO_GPU),
    PENDING("cuda-virtual-address-size", LIST("DEVICE:BYTES", NULL), NULL, NO_GPU),
    PENDING("model-load-gpu-limit", LIST("DEVICE:FRACTION", NULL), NULL, NO_GPU),
    FLAG("min-supported-compute-capability", TEXT("VERSION", check_capability),
         given.least_gpu_capability, "6.0", "Older GPUs are left unused"),
    PENDING("enable-peer-access", BOOL, "false", NO_GPU),
    PENDING("host-policy", LIST("NAME,KEY=VALUE", thal_setting_check), NULL,
            "instances are not bound to cores or NUMA nodes"),
    NEEDLESS("buffer-manager-thread-count", COUNT, "0", "each instance copies its own tensors"),

    HEADING("Clouds"),
    PENDING("allow-sagemaker", BOOL, "false", NO_SAGEMAKER),
    PENDING("sagemaker-port", PORT, NULL, NO_SAGEMAKER),
    PENDING("sagemaker-safe-port-range", TEXT("LOW-HIGH", NULL), NULL, NO_SAGEMAKER),
    PENDING("sagemaker-thread-count", COUNT, NULL, NO_SAGEMAKER),
    PENDING("allow-vertex-ai", BOOL, "false", NO_VERTEX),
    PENDING("vertex-ai-port", PORT, NULL, NO_VERTEX),
    PENDING("vertex-ai-thread-count", COUNT, NULL, NO_VERTEX),
    PENDING("vertex-ai-default-model", TEXT("NAME", NULL), NULL, NO_VERTEX),
};
/* clang-format on */

thal_flag_table thal_serve_flags(void)
{
    return (thal_flag_table){rows, THAL_COUNT(rows)};
}
