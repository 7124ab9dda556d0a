/* One loaded version of a model: everything that a request to it needs. */
#ifndef THAL_VERSION_H
#define THAL_VERSION_H

#include "model/model.h"
#include "os/workspace.h"
#include "repository/steps.h"
#include "schedule/scheduler.h"

/* A request that a version may have to cancel. */
typedef struct thal_tracked {
    thal_link link;
    thal_request *request;
} thal_tracked;

/* Whether running a request twice differs from running it once. */
typedef enum thal_statefulness {
    THAL_STATELESS,
    THAL_STATEFUL_BY_CALLS, /* The user's own code: only if it calls a model that is. */
    THAL_STATEFUL,
} thal_statefulness;

struct thal_version {
    const thal_runtime *runtime;
    int64_t number;
    thal_config *config;
    thal_stats *stats;
    thal_model *model; /* NULL for an ensemble. */
    thal_scheduler *scheduler;
    thal_statefulness statefulness; /* An ensemble's steps answer for themselves. */
    /* For each output, whether it was reported as unlike its config; then one for unlisted ones. */
    atomic_bool *output_warned;
    thal_pins pins; /* Held by each request and each call that uses the version. */

    /* For an ensemble. It pins no step between requests, so they can be unloaded in any order. */
    thal_dependencies dependencies;
    uint32_t nesting;                /* 1 more than its deepest step's; 0 for other models. */
    _Atomic(uint64_t) checked_swaps; /* See thal_repository_check_steps. */

    uint64_t loaded_ns;
    uint64_t load_duration_ns;
    uint64_t fingerprint; /* Of all that it was loaded from. */
    uint64_t file_bytes;
    uint64_t memory_bytes;     /* What its backend says that it holds, if it does. */
    thal_workspace *workspace; /* A reference, if its files are in one. */
    _Atomic(uint64_t) used_ns;
    /* Identifies it in cache keys. 0 until needed, and after a model that it called changes. */
    _Atomic(uint64_t) cache_id;

    pthread_mutex_t tracked_lock;
    thal_link tracked;
    bool is_draining;

    /* For the repository, once it has been replaced. */
    struct thal_entry *entry;
    thal_link retiring_link;
    thal_task retiring_task;
};

/* Loads a version from its own copy of `config`. Blocks. */
THAL_MUST_USE thal_status thal_version_create(const thal_runtime *runtime,
                                              const thal_step_finder *finder,
                                              const thal_config *config, int64_t number,
                                              const thal_model_source *source,
                                              thal_version **out_version);

/* A request is tracked from its admission until just before it unpins the version. */
void thal_version_track(thal_version *version, thal_tracked *tracked, uint64_t now_ns);
void thal_version_untrack(thal_version *version, thal_tracked *tracked);

/* The steps of retiring a version. Each first does the earlier ones, as needed. */
/* Waits for its pins. Returns false if the deadline passed first. */
bool thal_version_drain(thal_version *version, uint64_t deadline_ns);
/* Optional: cancels the tracked requests and ends the sequences. */
void thal_version_cancel_all(thal_version *version);
/* Frees the model and the scheduler. */
void thal_version_unload(thal_version *version);
void thal_version_destroy(thal_version *version); /* Accepts NULL. */

#endif
