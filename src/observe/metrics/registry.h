/* What the files of this folder share. Other layers use metrics.h and stats.h. */
#ifndef THAL_OBSERVE_METRICS_REGISTRY_H
#define THAL_OBSERVE_METRICS_REGISTRY_H

#include "base/list.h"
#include "observe/metrics/quantiles.h"
#include "observe/metrics/stats.h"

enum {
    THAL_MOST_QUANTILES = 32,
    THAL_LATENCY_BOUND_COUNT = 20,
    THAL_BATCH_BOUND_COUNT = 11,
};

/* The machine's load between two readings of /proc/stat. */
typedef struct thal_cpu_meter {
    uint64_t read_ns;
    uint64_t busy_ticks;
    uint64_t total_ticks;
    double utilization;
} thal_cpu_meter;

typedef struct thal_gpu_meter thal_gpu_meter;

struct thal_metrics {
    /* These never change. */
    const thal_budget *budget;
    const thal_cache_totals *cache; /* NULL if there is none. */
    bool cpu_metrics;
    const thal_gpus *gpus; /* NULL with GPU metrics off. */
    thal_gpu_meter *gpu_meter;
    uint64_t interval_ms;
    bool counter_latencies;
    bool histogram_latencies;
    bool summary_latencies;
    double quantiles[THAL_MOST_QUANTILES];
    size_t quantile_count;

    pthread_mutex_t lock; /* Guards the next two. Taken before a model's own. */
    thal_link models;     /* Published statistics, sorted by labels and then newest first. */
    thal_cpu_meter cpu;

    pthread_mutex_t custom_lock; /* Guards the families and their lists of series. */
    thal_link custom_families;
};

typedef enum thal_phase {
    THAL_PHASE_REQUEST,
    THAL_PHASE_QUEUE,
    THAL_PHASE_INPUT,
    THAL_PHASE_INFER,
    THAL_PHASE_OUTPUT,
    THAL_PHASE_CACHE_HIT,
    THAL_PHASE_CACHE_MISS,
    THAL_PHASE_COUNT,
} thal_phase;

extern const double thal_latency_bounds_s[THAL_LATENCY_BOUND_COUNT];
extern const double thal_batch_bounds[THAL_BATCH_BOUND_COUNT];

/* A model's running totals, as a value, so that a scrape can copy them at one instant. */
typedef struct thal_totals {
    uint64_t requests[THAL_OUTCOME_OTHER + 1];
    uint64_t phase_ns[THAL_PHASE_COUNT]; /* Of successful requests, as are the next four. */
    uint64_t phase_counts[THAL_PHASE_COUNT];
    uint64_t rows;
    uint64_t request_buckets[THAL_LATENCY_BOUND_COUNT + 1];
    uint64_t queue_buckets[THAL_LATENCY_BOUND_COUNT + 1];
    uint64_t failure_ns;
    uint64_t refused_for_room;
    uint64_t refused_as_bad;
    uint64_t executions;
    uint64_t executed_rows;
    uint64_t batch_buckets[THAL_BATCH_BOUND_COUNT + 1];
    uint64_t closed_batches[THAL_CLOSE_REASON_COUNT];
    uint64_t elements;
    uint64_t padding_elements;
} thal_totals;

struct thal_stats {
    /* These never change once it is published. */
    thal_metrics *metrics;
    thal_arena arena;
    const char *name;
    int64_t version;
    bool cached;
    bool is_padded;
    const char *labels;
    const char *close_labels[THAL_CLOSE_REASON_COUNT]; /* NULL for a reason that cannot occur. */
    const char *failure_labels[THAL_OUTCOME_OTHER + 1];
    const double *first_response_bounds_ms;
    size_t first_response_bound_count;
    uint64_t load_duration_ns;

    thal_link link; /* In the registry's `models`. */
    _Atomic int64_t pending;
    _Atomic int64_t stuck;
    _Atomic uint64_t loop_executions;

    pthread_mutex_t lock; /* Guards the rest. */
    thal_totals totals;
    uint64_t last_end_ns;
    uint64_t dated_end_ns; /* The `last_end_ns` that `last_inference_ms` was worked out for. */
    uint64_t last_inference_ms;
    uint64_t *first_response_buckets; /* NULL unless histogram_latencies is on. */
    uint64_t first_response_ns;
    thal_quantiles *summaries_us;      /* One a phase, from the first request, if they are on. */
    struct thal_batch_totals *batches; /* By ascending size, for the sizes that were seen. */
    size_t batch_count;
    struct thal_response_totals *responses; /* By index. */
    size_t response_count;
};

/* Reads the name, labels and buckets of a fresh `stats` from the model's config. */
THAL_MUST_USE thal_status thal_model_series_init(thal_stats *stats, thal_pb config);

/* These three append their families. The first two need the registry's lock. */
void thal_model_series_write(thal_metrics *metrics, thal_text *text);
void thal_machine_series_write(thal_metrics *metrics, thal_text *text);
void thal_custom_series_write(thal_metrics *metrics, thal_text *text);

void thal_cache_series_write(const thal_cache_totals *totals, thal_text *text); /* Accepts NULL. */

/* NULL if there is no GPU, or with a warning if NVML does not start. The other two accept NULL. */
thal_gpu_meter *thal_gpu_meter_create(const thal_gpus *gpus);
void thal_gpu_meter_destroy(thal_gpu_meter *meter);
void thal_gpu_series_write(const thal_gpu_meter *meter, thal_text *text);

/* Sets `utilization` to the share of time that all cores were busy since the last update. */
void thal_cpu_meter_update(thal_cpu_meter *meter);

#endif
