/* Measures one model of a KServe v2 server under one load at a time.
 * Every call blocks, and one thread at a time may use a thal_perf. Nothing here prints. */
#ifndef THAL_PERF_H
#define THAL_PERF_H

#include "tools/client/client.h"

/* The most requests in flight. Each has a connection of its own. */
#define THAL_PERF_MAX_CONCURRENCY 16384

typedef struct thal_perf_strings {
    const char *const *items;
    size_t count;
} thal_perf_strings;

typedef struct thal_perf_result thal_perf_result;

/* Start from thal_perf_defaults. All that it points to must outlive the thal_perf. */
typedef struct thal_perf_options {
    thal_client_options client; /* Its `stop` ends a measurement, with THAL_CANCELLED. */
    const char *model;
    const char *version; /* May be NULL. */
    uint32_t batch_size;
    bool streaming;
    thal_perf_strings parameters;       /* NAME:VALUE:TYPE */
    thal_perf_strings composing_models; /* NAME[:VERSION], beyond an ensemble's own steps. */
    bool shared_memory;
    size_t output_memory_size; /* For each output of a variable size. */

    thal_perf_strings shapes;     /* NAME:D1,D2, without the batch dimension. */
    thal_perf_strings input_data; /* "random", "zero", a folder or JSON files. None is random. */
    int64_t default_length;       /* For a variable dimension with no shape. 0 makes it an error. */
    bool zero_integers;           /* Random data has zeros for integers, which may be indices. */
    uint32_t string_length;
    const char *string_data; /* May be NULL. */

    uint32_t sequence_length; /* 0 is 20, or the length of each stream in the input data. */
    double sequence_variation_percent;
    uint32_t sequence_count; /* At once, under a request rate. */
    uint64_t first_sequence_id;
    uint64_t last_sequence_id;

    uint32_t max_threads;
    uint64_t window_ns;       /* The least length of a window. */
    uint64_t window_requests; /* Above 0, a window also lasts until this many have ended. */
    uint32_t max_windows;     /* At least 3 are needed for a stable result. */
    double stability_percent;
    uint32_t percentile;        /* The latency that must be stable. 0 is the mean. */
    uint64_t latency_limit_ns;  /* Above 0, three windows beyond it end the measurement. */
    bool settle_for_throughput; /* After the last window, stable throughput is enough. */
    uint64_t request_count;     /* Above 0, exactly this many are sent, as one window. */
    uint64_t warmup_count;

    /* Optional. Gets the client's figures for each window, on the measuring thread. */
    void (*on_window)(void *context, uint32_t number, const thal_perf_result *window);
    void *context;
} thal_perf_options;

/* perf_analyzer's defaults. */
thal_perf_options thal_perf_defaults(void);

/* Set one of the three. */
typedef struct thal_perf_load {
    uint32_t concurrency;         /* A closed loop: this many in flight. */
    double rate;                  /* An open loop: requests a second. */
    const uint64_t *intervals_ns; /* An open loop: the gaps between requests, in a cycle. */
    size_t interval_count;
    bool poisson; /* For `rate`. */
} thal_perf_load;

/* What the server counted for one model. Times are means for a request. */
typedef struct thal_perf_server {
    const char *model;
    const char *version;
    uint32_t depth; /* 0 for the measured model, 1 for those it is composed of, and so on. */
    uint64_t inference_count;
    uint64_t execution_count;
    uint64_t success_count;
    uint64_t cache_hit_count;
    uint64_t request_ns;
    uint64_t queue_ns;
    uint64_t input_ns;
    uint64_t infer_ns;
    uint64_t output_ns;
} thal_perf_server;

/* The last three windows, pooled. In an open loop, latency counts from the scheduled time. */
struct thal_perf_result {
    bool stable;
    uint64_t duration_ns;
    uint64_t request_count; /* 0 if the windows were too short; the figures are then 0 too. */
    uint64_t response_count;
    uint64_t sequence_count;
    uint64_t delayed_count; /* Sent over a millisecond after their scheduled time. */
    double throughput;      /* Inferences a second: requests times the batch size. */

    uint64_t latency_ns; /* At the options' `percentile`, or the mean. */
    uint64_t mean_ns;
    uint64_t deviation_ns;
    uint64_t p50_ns;
    uint64_t p90_ns;
    uint64_t p95_ns;
    uint64_t p99_ns;
    uint64_t send_ns; /* These three are means, and together the time on the connection. */
    uint64_t wait_ns;
    uint64_t receive_ns;

    /* The model, then its composing models, depth first. None if the server keeps no statistics.
     * Valid until the next call on the thal_perf. */
    const thal_perf_server *servers;
    size_t server_count;
};

typedef struct thal_perf thal_perf;

/* Asks the server about the model, and encodes the requests. Create another after a reload that
 * changes the model's tensors or its largest batch. */
THAL_MUST_USE thal_status thal_perf_create(const thal_perf_options *options, thal_perf **out_perf);
void thal_perf_destroy(thal_perf *perf); /* Accepts NULL. */

/* What creating it found out. */
typedef struct thal_perf_facts {
    bool sequences;
    bool decoupled;
    bool ensemble;
    bool has_validation_data;   /* The input data has some, which is not checked. */
    const char *assumed_shapes; /* Where `default_length` was used: "A:16 B:16,4", or "". */
} thal_perf_facts;
thal_perf_facts thal_perf_describe(const thal_perf *perf);

/* Applies the load until it is stable or the windows run out, and then waits for what is in
 * flight. An unstable result is no failure; a request that fails is. */
THAL_MUST_USE thal_status thal_perf_measure(thal_perf *perf, thal_perf_load load,
                                            thal_perf_result *out_result);

#endif
