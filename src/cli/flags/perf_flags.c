#include "cli/flags/perf_flags.h"

#include "base/checked.h"

static thal_status check_service(const char *text)
{
    return strcmp(text, "triton") == 0
               ? THAL_OK
               : thal_fail(THAL_UNSUPPORTED,
                           "only KServe v2 servers are measured, not '%s'; write triton", text);
}

/* clang-format off */
#define TYPE(...) (&(const thal_flag_type){.kind = __VA_ARGS__})
#define INTEGER(word, low, high) \
    TYPE(THAL_FLAG_INTEGER, .placeholder = (word), .min = (low), .max = (high))
#define COUNT(low) INTEGER("N", low, INT32_MAX)
#define CHOICE(words) TYPE(THAL_FLAG_CHOICE, .placeholder = (words))
#define TEXT(word) TYPE(THAL_FLAG_TEXT, .placeholder = (word))
#define LIST(word) TYPE(THAL_FLAG_LIST, .placeholder = (word))
#define SWITCH TYPE(THAL_FLAG_SWITCH)
#define RANGE TEXT("START[:END[:STEP]]")

#define FLAG(short, flag, value, member, start, text) \
    {.letter = (short), .name = (flag), .type = (value), .fallback = (start), .help = (text), \
     .target = THAL_FLAG_TARGET(thal_perf_flags, member)}
#define INERT(flag, value, quiet, text) \
    {.name = (flag), .type = (value), .effect = THAL_FLAG_NEEDLESS, .harmless = (quiet), \
     .help = (text)}
#define ROOTS "The CA certificates to trust, in place of the system's"
#define CERTIFICATE "This client's certificate, for mutual TLS"
#define KEY "Its private key, if that is not in the same file"
#define NO_METRICS "`thalassa analyze` reports a GPU's memory and utilisation"

static const thal_flag flags[] = {
    {.help = "Target"},
    FLAG('m', "model-name", TEXT("NAME"), sweep.perf.model, NULL, "The model to measure"),
    FLAG('x', "model-version", TEXT("N"), sweep.perf.version, NULL,
         "Its version, if not the newest"),
    FLAG('i', "protocol", CHOICE("http|grpc"), sweep.perf.client.protocol, "http", "The protocol"),
    FLAG('u', "url", TEXT("HOST:PORT"), sweep.perf.client.url, NULL,
         "The server, if not localhost:8000, or localhost:8001 for gRPC. https://HOST:PORT uses TLS"),
    FLAG('H', "header", LIST("NAME:VALUE"), headers, NULL, "A header for every call"),
    FLAG(0, "bls-composing-models", LIST("NAME[:VERSION],..."), composing_models, NULL,
         "Models that this one calls, for the server's breakdown"),
    {.name = "service-kind", .help = "Only KServe v2 servers are measured",
     .type = TYPE(THAL_FLAG_TEXT, .placeholder = "triton", .check = check_service)},

    {.help = "TLS over HTTP, which an https:// address or any of these files turns on"},
    FLAG(0, "ssl-https-ca-certificates-file", TEXT("FILE"), https_tls.root_file, NULL, ROOTS),
    FLAG(0, "ssl-https-client-certificate-file", TEXT("FILE"), https_tls.certificate_file, NULL,
         CERTIFICATE),
    FLAG(0, "ssl-https-client-certificate-type", CHOICE("PEM|DER"), https_tls.certificate_is_der,
         "PEM", "Its format"),
    FLAG(0, "ssl-https-private-key-file", TEXT("FILE"), https_tls.key_file, NULL, KEY),
    FLAG(0, "ssl-https-private-key-type", CHOICE("PEM|DER"), https_tls.key_is_der, "PEM",
         "Its format"),
    FLAG(0, "ssl-https-verify-peer", INTEGER("0|1", 0, 1), verify_peer, "1",
         "0 accepts a certificate from any CA, and so from an impostor"),
    FLAG(0, "ssl-https-verify-host", INTEGER("0|1|2", 0, 2), verify_host, "2",
         "0 accepts a certificate for any name"),

    {.help = "TLS over gRPC, likewise"},
    FLAG(0, "ssl-grpc-use-ssl", SWITCH, grpc_uses_tls, NULL, "Turns it on too"),
    FLAG(0, "ssl-grpc-root-certifications-file", TEXT("FILE"), grpc_tls.root_file, NULL, ROOTS),
    FLAG(0, "ssl-grpc-certificate-chain-file", TEXT("FILE"), grpc_tls.certificate_file, NULL,
         CERTIFICATE),
    FLAG(0, "ssl-grpc-private-key-file", TEXT("FILE"), grpc_tls.key_file, NULL, KEY),

    {.help = "Requests"},
    FLAG('b', "batch-size", COUNT(1), sweep.perf.batch_size, "1", "The rows in each request"),
    FLAG(0, "streaming", SWITCH, sweep.perf.streaming, NULL,
         "Uses gRPC streams, as a decoupled model needs"),
    FLAG('a', "async", SWITCH, async, NULL,
         "After the last window, settles for stable throughput. Calls are always asynchronous"),
    FLAG(0, "sync", SWITCH, sync, NULL, "Insists on stable latency too, even with --streaming"),
    FLAG(0, "input-tensor-format", CHOICE("binary|json"), sweep.perf.client.json_inputs, "binary",
         "How inputs travel over HTTP"),
    FLAG(0, "output-tensor-format", CHOICE("binary|json"), sweep.perf.client.json_outputs, "binary",
         "How outputs travel over HTTP"),
    FLAG(0, "request-parameter", LIST("NAME:VALUE:TYPE"), parameters, NULL,
         "A parameter of the type bool, int, double or string"),
    FLAG(0, "shared-memory", CHOICE("none|system"), sweep.perf.shared_memory, "none",
         "Passes tensors through shared memory"),
    FLAG(0, "output-shared-memory-size", INTEGER("BYTES", 1, INT32_MAX),
         sweep.perf.output_memory_size, "102400", "The room for each output of a variable size"),

    {.help = "Data"},
    FLAG(0, "input-data", LIST("random|zero|FOLDER|FILE"), input_data, NULL,
         "Random values, zeros, a folder with a raw file for each input, or JSON files"),
    FLAG(0, "shape", LIST("NAME:D1,D2"), shapes, NULL,
         "The shape of a variable input, without the batch dimension"),
    FLAG(0, "string-length", COUNT(0), sweep.perf.string_length, "128",
         "The length of each generated string"),
    FLAG(0, "string-data", TEXT("TEXT"), sweep.perf.string_data, NULL,
         "The text of every string instead"),

    {.help = "Load"},
    FLAG(0, "concurrency-range", RANGE, concurrency_range, NULL,
         "Keeps this many requests in flight, 1 if no load is given. An END of 0 climbs until -l"),
    FLAG(0, "request-rate-range", RANGE, rate_range, NULL,
         "Sends this many requests a second. Latency counts from the scheduled time"),
    FLAG(0, "request-distribution", CHOICE("constant|poisson"), sweep.load.poisson, "constant",
         "The gaps between requests under a rate"),
    FLAG(0, "request-intervals", TEXT("FILE"), intervals_path, NULL,
         "Takes the gaps from a file, in microseconds, one on each line"),
    FLAG('l', "latency-threshold", INTEGER("MS", 0, INT32_MAX), latency_limit_ms, NULL,
         "Ends the sweep at the first level that is slower"),
    FLAG(0, "binary-search", SWITCH, sweep.binary_search, NULL,
         "Finds the highest level within -l, to the nearest STEP"),
    FLAG(0, "max-threads", COUNT(1), sweep.perf.max_threads, "16",
         "The most threads that send. No more than half of the cores are used"),

    {.help = "Windows"},
    FLAG(0, "measurement-mode", CHOICE("time_windows|count_windows"), count_windows, "time_windows",
         "What ends a window"),
    FLAG('p', "measurement-interval", INTEGER("MS", 1, INT32_MAX), interval_ms, NULL,
         "A time window lasts 1.2 times this, 5000 if it is not given. A count window lasts at "
         "least this, 1000 if it is not given"),
    FLAG(0, "measurement-request-count", COUNT(1), window_requests, "50",
         "The fewest requests in a count window"),
    FLAG('s', "stability-percentage", TEXT("PERCENT"), stability, "10",
         "How far the last three windows may differ"),
    FLAG('r', "max-trials", COUNT(3), sweep.perf.max_windows, "10", "The most windows for a level"),
    FLAG(0, "percentile", INTEGER("P", 1, 99), sweep.perf.percentile, NULL,
         "Judges by this percentile of latency, and not by the mean"),
    FLAG(0, "request-count", COUNT(0), sweep.perf.request_count, NULL,
         "Sends exactly this many requests for each level, in place of windows"),
    FLAG(0, "warmup-request-count", COUNT(0), sweep.perf.warmup_count, NULL,
         "Sends this many before each level, and does not count them"),

    {.help = "Sequences"},
    FLAG(0, "sequence-length", COUNT(0), sweep.perf.sequence_length, NULL,
         "The requests in a sequence, if not 20 or as many as the input data has"),
    FLAG(0, "sequence-length-variation", TEXT("PERCENT"), variation, "20",
         "How far that length varies"),
    FLAG(0, "num-of-sequences", INTEGER("N", 1, THAL_PERF_MAX_CONCURRENCY),
         sweep.perf.sequence_count, "4", "The sequences at once under a rate"),
    FLAG(0, "sequence-id-range", TEXT("START[:END]"), sequence_ids, NULL,
         "The ids to use, without END itself"),
    {.name = "serial-sequences", .type = SWITCH,
     .help = "Keeps one request of a sequence in flight, as happens anyway"},

    {.help = "Output"},
    FLAG('f', "latency-report-file", TEXT("FILE"), sweep.csv_path, NULL, "Writes a CSV"),
    FLAG(0, "verbose-csv", SWITCH, sweep.verbose_csv, NULL, "Adds columns to it"),
    FLAG('v', "verbose", SWITCH, sweep.verbose, NULL, "Prints each window"),
    FLAG('h', "help", SWITCH, help, NULL, "Prints this text"),
    FLAG(0, "version", SWITCH, version, NULL, "Prints the version"),

    {.help = "Other flags of perf_analyzer"},
    INERT("collect-metrics", SWITCH, NULL, NO_METRICS),
    INERT("metrics-url", TEXT("URL"), NULL, NO_METRICS),
    INERT("metrics-interval", COUNT(0), NULL, NO_METRICS),
    INERT("grpc-compression-algorithm", TEXT("NAME"), "none", "requests are not compressed"),
    INERT("profile-export-file", TEXT("FILE"), NULL, "-f writes the figures"),
    INERT("trace-level", LIST("LEVEL"), "OFF", "set tracing with the server's --trace-config"),
    INERT("trace-rate", COUNT(0), NULL, "set tracing with the server's --trace-config"),
    INERT("trace-count", TEXT("N"), NULL, "set tracing with the server's --trace-config"),
    INERT("log-frequency", COUNT(0), NULL, "set tracing with the server's --trace-config"),
};
/* clang-format on */

const thal_flag_table thal_perf_flag_table = {flags, THAL_COUNT(flags)};
