/* What all models share: the table that backends are handed, and the threads behind it. */
#ifndef THAL_MODEL_RUNTIME_H
#define THAL_MODEL_RUNTIME_H

#include "device/gpu.h"
#include "model/heap_trimmer.h"
#include "observe/metrics/metrics.h"
#include "os/intake.h"
#include "os/pool.h"
#include "os/timer.h"
#include "os/watch.h"

/* One --backend-config. `backend` is "" when it is for all of them. */
typedef struct thal_backend_setting {
    const char *backend;
    const char *key;
    const char *value;
} thal_backend_setting;

typedef struct thal_runtime {
    /* Set, and owned, by whoever embeds the runtime. */
    thal_host host; /* See host.h. */
    thal_metrics *metrics;
    const char *backend_directory; /* May be NULL. */
    const thal_backend_setting *settings;
    size_t setting_count;
    bool auto_complete;
    bool waits_for_row_checks; /* A load waits for the first trial of its model's row check. */
    uint32_t default_max_queue_size;
    thal_gpus gpus;
    struct thal_limiter *limiter; /* NULL unless rates are limited. */
    struct thal_lineup *lineup;   /* Orders the sequences that pass through ensembles. */

    /* Set by thal_runtime_init. */
    thal_pool *executors;
    thal_pool *row_checks; /* Small, so that loading many models does not crowd out clients. */
    thal_timers *timers;
    thal_watches *watches;
    thal_intake *intake; /* Whoever brings requests adds its queues. */
    thal_heap_trimmer *heap_trimmer;
    uint32_t cpu_count;
} thal_runtime;

/* Deinit it even if this fails, and only after every model is gone. */
THAL_MUST_USE thal_status thal_runtime_init(thal_runtime *runtime);
void thal_runtime_deinit(thal_runtime *runtime);

/* The last value given for this backend, else for all backends, else NULL. */
const char *thal_runtime_setting(const thal_runtime *runtime, const char *backend, const char *key);

#endif
