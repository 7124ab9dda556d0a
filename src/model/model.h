/* One version of a model inside its backend, with its instances. Its functions block. */
#ifndef THAL_MODEL_MODEL_H
#define THAL_MODEL_MODEL_H

#include "base/name_set.h"
#include "config/config.h"
#include "model/files/snapshot.h"
#include "model/runtime.h"
#include "model/sequence_inputs.h"
#include "observe/metrics/stats.h"
#include "os/pins.h"
#include "request/backlog.h"

/* Where a version's files are. */
typedef struct thal_model_source {
    const char *version_directory;
    bool is_lone_file; /* The rest of that folder is not the model's. */
    bool is_private;   /* The server put them there, so nothing will change them. */
} thal_model_source;

typedef struct thal_probe thal_probe;
typedef struct thal_watchdog thal_watchdog;

struct thal_model {
    const thal_runtime *runtime;
    thal_config *config; /* Borrowed. */
    thal_stats *stats;   /* Borrowed. NULL during warm-up, which is not counted. */
    thal_model_info info;
    thal_arena arena;
    thal_snapshot *snapshots; /* Of its files and of its libraries. */
    thal_name_set callees;    /* The models that it has called. */

    thal_backend backend;
    void *state;
    bool loaded;
    bool has_signature;            /* Its backend read the inputs and outputs from its file. */
    const char *batching_obstacle; /* See backend.h. */
    thal_config_plan plan;
    thal_sequence_inputs sequence;
    thal_instance *instances;
    size_t instance_count;
    thal_backlogs *backlogs; /* NULL unless it is decoupled. */

    thal_pins activity;      /* Held by each batch, and by each call into the backend for one. */
    thal_probe *probe;       /* NULL unless it has a readiness check of its own. */
    thal_watchdog *watchdog; /* NULL unless its backend has `run`. */
    atomic_int stuck_count;  /* Instances whose run should have ended. */

    pthread_mutex_t settings_lock; /* Instances read settings while they are being created. */
    /* The config's parameters that the backend has looked at. */
    const char **asked_parameters;
    size_t asked_count;
    bool asked_for_all;
};

/* Loads the model, completes `config` from it, and creates and warms up the instances. The runtime
 * and the config must outlive it. */
THAL_MUST_USE thal_status thal_model_create(const thal_runtime *runtime, thal_config *config,
                                            int64_t version, const thal_model_source *source,
                                            thal_model **out_model);

/* Waits for running batches and unloads the backend, after which no instance calls its scheduler.
 * No new batch may start. */
void thal_model_close(thal_model *model);

/* After closing. Accepts NULL. */
void thal_model_destroy(thal_model *model);

/* The host's `model_instance` and `model_decline_gpu`. */
const thal_instance_info *thal_model_planned_instance(const thal_model *model, size_t index);
THAL_MUST_USE thal_status thal_model_decline_gpu(thal_model *model, thal_status reason);

/* What the backend says that the instances hold; 0 if it does not. */
uint64_t thal_model_memory_used(const thal_model *model);

/* Whether running it has no side effects. Does not block. */
static inline bool thal_model_is_repeatable(const thal_model *model)
{
    const thal_backend *backend = &model->backend;
    return backend->is_repeatable ? backend->is_repeatable(model->state)
                                  : backend->flags & THAL_BACKEND_REPEATABLE;
}

/* Fails, with the reason, if every instance is down. Does not block. */
THAL_MUST_USE thal_status thal_model_check_health(thal_model *model);

/* Whether it is healthy, has no stuck instance, and passed its probe's last question. Does not
 * block. */
bool thal_model_is_ready(thal_model *model);

#endif
