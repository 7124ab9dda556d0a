/* `thalassa analyze`: searches for the config under which a model serves fastest. */
#ifndef THAL_ANALYZE_H
#define THAL_ANALYZE_H

#include "base/status.h"
#include "net/tls/client_options.h"
#include "tools/analyze/search.h"

#include <stdatomic.h>

typedef struct thal_words {
    const char **items;
    size_t count;
} thal_words;

typedef struct thal_bounds {
    uint32_t low;
    uint32_t high;
} thal_bounds;

/* Everything is borrowed. */
typedef struct thal_analyze_options {
    const char *repository; /* NULL only with `remote`. */
    thal_words models;
    const char *output_repository;
    bool override_output;
    const char *export_path;
    const char *checkpoint_directory;
    bool skip_report;
    bool json;

    bool remote; /* Uses the server at these three addresses. */
    const char *http_address;
    const char *grpc_address;
    const char *metrics_url; /* NULL for the usual one on this machine. */
    thal_words headers;      /* Each is NAME:VALUE. */
    bool use_tls; /* As in thal_client_options. The metrics have TLS only if their url says so. */
    thal_tls_client_options tls;
    const char *server_path; /* May be NULL. */
    thal_words server_flags;
    bool grpc;

    thal_words shapes;
    thal_words input_data;
    uint32_t window_ms;

    thal_bounds instances;
    thal_bounds batch;
    uint32_t max_threads; /* 0 for the number of cores. */
    uint32_t max_delay_us;
    bool default_only;
    bool by_rate;       /* The loads are request rates. */
    thal_search search; /* All but `knobs` and `origin`, which depend on the model. */

    atomic_bool *interrupted; /* Once set, the run ends soon with THAL_CANCELLED. */
} thal_analyze_options;

/* Blocks, with progress on standard error and results on standard output. It fails if no config of
 * some model meets the goal, but only after writing everything. */
THAL_MUST_USE thal_status thal_analyze(const thal_analyze_options *options);

#endif
