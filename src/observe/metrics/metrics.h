/* The registry behind /metrics: every model's statistics, backends' own series, and the process's.
 * Thread-safe. Nothing is sampled in the background; a scrape reads what it needs. */
#ifndef THAL_OBSERVE_METRICS_METRICS_H
#define THAL_OBSERVE_METRICS_METRICS_H

#include "base/text.h"
#include "device/gpu.h"
#include "memory/budget.h"
#include "thalassa/backend.h"

typedef struct thal_metrics thal_metrics;

/* The response cache writes these, and a scrape reads them. */
typedef struct thal_cache_totals {
    size_t capacity;
    atomic_size_t size;
    atomic_size_t entries;
    _Atomic(uint64_t) hits;
    _Atomic(uint64_t) misses;
    _Atomic(uint64_t) evictions;
    _Atomic(uint64_t) lookup_ns;
    _Atomic(uint64_t) insertion_ns;
} thal_cache_totals;

typedef struct thal_metrics_options {
    bool cpu_metrics;
    bool gpu_metrics;
    const thal_gpus *gpus;          /* Must outlive the registry. May be NULL. */
    const thal_cache_totals *cache; /* The same. */
    uint64_t interval_ms;           /* The shortest span that CPU utilisation is averaged over. */
    const thal_pair *settings;      /* Each --metrics-config. */
    size_t setting_count;
} thal_metrics_options;

/* Fails on a setting that it does not know. The budget must outlive the registry. */
THAL_MUST_USE thal_status thal_metrics_create(const thal_metrics_options *options,
                                              const thal_budget *budget,
                                              thal_metrics **out_metrics);

/* After every series and every model's statistics have been destroyed. Accepts NULL. */
void thal_metrics_destroy(thal_metrics *metrics);

/* Appends everything in Prometheus's text format. Reads files, so not for an event loop. */
void thal_metrics_write(thal_metrics *metrics, thal_text *out_text);

/* Backends' series; see backend.h. Creating one with the name and labels of a live one shares its
 * value, and the series goes when its last handle does. */
THAL_MUST_USE thal_status thal_metric_create(thal_metrics *metrics, const thal_metric_spec *spec,
                                             thal_metric **out_metric);
THAL_MUST_USE thal_status thal_metric_add(thal_metric *metric, double value);
THAL_MUST_USE thal_status thal_metric_set(thal_metric *metric, double value);
double thal_metric_value(const thal_metric *metric);
void thal_metric_destroy(thal_metric *metric);

#endif
