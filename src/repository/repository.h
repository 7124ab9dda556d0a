/* The models that the server knows, by name, and their loading and unloading. Thread-safe.
 *
 * An update is loaded and warmed up beside what is serving, and then swapped in; if it fails, that
 * goes on serving. A version that has been replaced is unloaded once its requests have ended. */
#ifndef THAL_REPOSITORY_H
#define THAL_REPOSITORY_H

#include "repository/loader.h"
#include "repository/options.h"

typedef struct thal_repository thal_repository;

/* Both are copied; what they point to must outlive the repository. */
THAL_MUST_USE thal_status thal_repository_create(const thal_loader *loader,
                                                 const thal_repository_options *options,
                                                 thal_repository **out_repository);

/* Call it once. Loads the first models in parallel, and starts polling. Blocks. Fails only on a bad
 * path. */
THAL_MUST_USE thal_status thal_repository_start(thal_repository *repository);

/* At shutdown: ends idle sequences, whose clients may never return, so that others can run. Models
 * that finish loading later do the same, and do not wait for fuller batches. */
void thal_repository_hurry_sequences(thal_repository *repository);

/* Call it once. Blocks until loads have ended, and every version is unpinned and unloaded. */
void thal_repository_stop(thal_repository *repository);

void thal_repository_destroy(thal_repository *repository); /* Accepts NULL. */

/* Threads for the two calls below, as many as may load at once. */
thal_pool *thal_repository_pool(thal_repository *repository);

/* What a load request may give in place of what is in the repository. */
typedef struct thal_override {
    const char *config_json;  /* May be NULL. */
    const thal_tensor *files; /* Each name is a path in the model's folder, which they replace. */
    size_t file_count;
} thal_override;

/* Loads or updates a model, after an ensemble's steps. Blocks until it serves or has failed. */
THAL_MUST_USE thal_status thal_repository_load(thal_repository *repository, const char *name,
                                               const thal_override *override);

/* Takes a model out of service, without waiting for its requests. With `steps`, also those of an
 * ensemble's steps that were loaded only for it. An unknown name is no error. */
void thal_repository_unload(thal_repository *repository, const char *name, bool steps);

/* A request or a call that waits for a load on demand. Its owner embeds it. */
typedef struct thal_waiter thal_waiter;
struct thal_waiter {
    const thal_request_body *body; /* NULL for a call. */
    bool has_version; /* It can be routed already, so it waits only to keep its order. */
    uint32_t limit;   /* Refuse it if so many that have a limit are waiting; 0 for none. */
    /* Optional. Runs under the repository's lock, before the waiter can be resumed. */
    void (*on_listed)(thal_waiter *waiter);
    /* Runs on another thread, in the order of arrival, whatever the load's outcome. */
    void (*resume)(thal_waiter *waiter);

    /* Private. */
    thal_link link;
    struct thal_demand *demand;
};

/* None of these four blocks. */
/* Whether any model has waiters. Takes no lock. */
bool thal_repository_has_waiters(thal_repository *repository);
/* Whether the model needs loading, or has waiters that must go first. */
bool thal_repository_must_wait(thal_repository *repository, const char *name,
                               const thal_waiter *waiter);
/* After that was true. If it still is, lists the waiter and sees to the load. */
THAL_MUST_USE thal_status thal_repository_wait(thal_repository *repository, const char *name,
                                               thal_waiter *waiter, bool *out_waits);
/* Takes the waiter back, and puts `replacement` (which may be NULL) in its place. Returns false,
 * and does neither, if it is already being resumed. */
bool thal_repository_stop_waiting(thal_repository *repository, thal_waiter *waiter,
                                  thal_waiter *replacement);

/* Whether a request to this model, which is not loaded, would load it. Blocks. */
bool thal_repository_can_demand(thal_repository *repository, const char *name);

/* Finds a loaded version, or the highest one, and pins it. Never blocks. */
THAL_MUST_USE thal_status thal_repository_acquire(thal_repository *repository, const char *name,
                                                  int64_t number, thal_version **out_version);

/* The same, but a request that continues a sequence gets the version where that began. */
THAL_MUST_USE thal_status thal_repository_route(thal_repository *repository, const char *name,
                                                int64_t number, const thal_request_body *body,
                                                thal_version **out_version);

/* Pins the version that has the sequence which the request continues, or returns NULL. */
thal_version *thal_repository_follow(thal_repository *repository, const thal_request_body *body);

/* `taker` has accepted a START that asked for version `number`. Ends the sequence that has the same
 * id in a replaced version, as a START does within one version. Never blocks. */
void thal_repository_supersede(thal_repository *repository, const thal_version *taker,
                               int64_t number, const thal_request_body *body);

/* Fails if a swap has made the pinned ensemble use a sequence model twice. It covers the steps that
 * were pinned before the call, and costs two loads unless there has been such a swap. */
THAL_MUST_USE thal_status thal_repository_check_steps(thal_repository *repository,
                                                      thal_version *ensemble);

/* Pinned versions, by name and then by number. */
typedef struct thal_version_list {
    thal_version **versions;
    size_t count;
} thal_version_list;

/* Every loaded version of one model, or of all if `name` is NULL. */
THAL_MUST_USE thal_status thal_repository_acquire_all(thal_repository *repository, const char *name,
                                                      thal_version_list *out_list);
void thal_version_list_release(thal_version_list *list);

/* How many models should be serving, and have no version that is. */
size_t thal_repository_failed_count(thal_repository *repository);

/* Fills an inference.RepositoryIndexResponse. Blocks. */
void thal_repository_index(thal_repository *repository, bool only_ready, thal_pb out_index);

#endif
