/* One executor of a model. It runs one batch at a time, and has no thread of its own: a thread is
 * borrowed from the runtime's pool for as long as its scheduler keeps it supplied. A very quick
 * batch runs on the event loop instead; see placement/placement.h. */
#ifndef THAL_MODEL_INSTANCE_H
#define THAL_MODEL_INSTANCE_H

#include "model/batch.h"
#include "model/model.h"
#include "model/placement/placement.h"

/* Callbacks to the scheduler that gives an instance its batches. Called on any thread, with no lock
 * held. */
typedef struct thal_feeder {
    /* The batch is over and empty. Returns true after filling it again, which starts it. */
    bool (*on_finish)(struct thal_feeder *feeder, thal_instance *instance);
    void (*on_health)(struct thal_feeder *feeder); /* Optional. */
    /* Optional: for each request of a batch, on the thread that is about to run it. */
    void (*prepare)(thal_request *request);
} thal_feeder;

struct thal_instance {
    thal_model *model;
    thal_instance_info info;
    void *state;
    bool created; /* By the backend, which must then destroy it. */
    _Atomic(thal_health) health;
    _Atomic(thal_feeder *) feeder;
    _Atomic uint64_t executing_since_ns; /* While a backend with `execute` has a batch; else 0. */
    atomic_uint prefetch_limit;          /* See instance_run_ahead in backend.h. */

    /* The scheduler owns these, except for the batch while it runs. */
    bool busy;
    uint32_t run_rows; /* These two are of its latest run. */
    size_t run_request_count;
    thal_batch batch;

    /* Private. */
    thal_task task;
    thal_placement placement;
    pthread_mutex_t reason_lock;
    thal_status down_reason;
};

/* Does not call the backend. On failure there is nothing to deinit. */
THAL_MUST_USE thal_status thal_instance_init(thal_instance *instance, thal_model *model,
                                             const thal_instance_info *info);

/* After the backend has destroyed it. */
void thal_instance_deinit(thal_instance *instance);

/* Runs the batch, and takes its requests. Never blocks; hold no lock. */
void thal_instance_start(thal_instance *instance);

/* Why a request cannot be served by this instance, which is down. */
THAL_MUST_USE thal_status thal_instance_explain_down(thal_instance *instance);

/* For backends; see backend.h. */
void thal_batch_finish(thal_batch *batch);
void thal_instance_set_health(thal_instance *instance, thal_health health, const char *reason);

#endif
