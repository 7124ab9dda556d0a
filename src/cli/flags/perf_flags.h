/* The flags of `thalassa perf`, as they were typed. */
#ifndef THAL_CLI_FLAGS_PERF_FLAGS_H
#define THAL_CLI_FLAGS_PERF_FLAGS_H

#include "cli/flags/flags.h"
#include "tools/perf/sweep.h"

typedef struct thal_perf_flags {
    thal_sweep_options sweep; /* The flags that need no further parsing. */
    bool help;
    bool version;
    bool grpc_uses_tls;
    thal_tls_client_options grpc_tls;
    thal_tls_client_options https_tls;
    int verify_peer;
    int verify_host;
    bool sync;
    bool async;
    bool count_windows;
    uint32_t interval_ms; /* 0 if it was not given. */
    uint32_t window_requests;
    uint32_t latency_limit_ms;
    const char *concurrency_range;
    const char *rate_range;
    const char *intervals_path;
    const char *sequence_ids;
    const char *stability;
    const char *variation;
    thal_flag_list headers;
    thal_flag_list composing_models;
    thal_flag_list parameters;
    thal_flag_list shapes;
    thal_flag_list input_data;
} thal_perf_flags;

extern const thal_flag_table thal_perf_flag_table;

#endif
