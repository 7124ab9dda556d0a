/* The command line of `thalassa serve` and `tritonserver`, as options for each layer. */
#ifndef THAL_CLI_FLAGS_SERVE_OPTIONS_H
#define THAL_CLI_FLAGS_SERVE_OPTIONS_H

#include "api/grpc/server.h"
#include "api/http/server.h"
#include "base/log.h"
#include "cli/flags/flags.h"
#include "cli/flags/trace_flags.h"

/* One port's TLS flags, as they were given. */
typedef struct thal_tls_flags {
    bool on;
    int8_t mutual; /* A truth value; for gRPC, -1 until it is given. */
    const char *certificate_file;
    const char *key_file;
    const char *root_file;
} thal_tls_flags;

typedef struct thal_serve_options {
    bool help;
    bool version;
    bool example;
    thal_log_options log;
    thal_service_options service;
    thal_http_options http;
    thal_grpc_options grpc;
    thal_http_options metrics;
    bool allow_http;
    bool allow_grpc;
    bool allow_metrics;
    bool allow_metrics_without_key;
    bool exit_on_error;
    int32_t exit_timeout_s;
    uint32_t shutdown_grace_s;
    uint32_t loop_count;
    int32_t launcher_fd;
    uint32_t max_connections; /* 0 to follow the limit on descriptors. */

    /* Flags that the members above are worked out from. */
    struct {
        thal_flag_list repositories;
        thal_flag_list loose_paths;
        thal_flag_list first_models;
        thal_flag_list backend_settings;
        thal_flag_list metrics_settings;
        thal_flag_list cache_settings;
        thal_flag_list resource_limits;
        thal_trace_flags trace;
        thal_flag_list cors_origins;
        thal_flag_list allowed_hosts;
        thal_flag_list http_restrictions;
        thal_flag_list grpc_restrictions;
        thal_tls_flags http_tls;
        thal_tls_flags grpc_tls;
        thal_tls_flags metrics_tls;
        const char *api_key_file;
        const char *host;
        const char *python;
        const char *least_gpu_capability;
        bool disable_auto_complete;
        bool strict_model_config;
        uint32_t http_thread_count;
        uint32_t idle_timeout_s;
    } given;

    thal_flag_parser parser;
    thal_arena arena;
} thal_serve_options;

thal_flag_table thal_serve_flags(void);

/* `as_triton` gives tritonserver's defaults. With `help` or `version` set, nothing else is.
 * The options borrow `arguments`, must not move, and need deinit even after a failure. */
THAL_MUST_USE thal_status thal_serve_options_init(thal_serve_options *options,
                                                  char *const *arguments, size_t count,
                                                  bool as_triton);
/* The last step of init, for a command that has parsed some of the flags itself. */
THAL_MUST_USE thal_status thal_serve_options_complete(thal_serve_options *options, bool as_triton);
void thal_serve_options_deinit(thal_serve_options *options);

#endif
