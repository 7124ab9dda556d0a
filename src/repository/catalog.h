/* The repository's internal state, shared by the files of this folder. */
#ifndef THAL_CATALOG_H
#define THAL_CATALOG_H

#include "repository/repository.h"

enum {
    THAL_REMEMBERED_VERSIONS = 16
};

/* The state of one model name. It is never freed, so a pointer to it needs no lock. */
typedef struct thal_entry {
    thal_task poll_task;
    thal_repository *repository;

    /* Held through a load or an unload. Never wait for one while holding another. */
    pthread_mutex_t operation;

    /* Changed under both `operation` and the repository's lock, and read under either. */
    thal_load serving;
    thal_load failed; /* The last attempt, if that failed. */
    uint64_t failed_ns;
    bool loading;
    bool wanted;    /* It has been loaded or tried, and not unloaded since. */
    bool requested; /* It was asked for by name, not as a step or on demand. */
    bool excused;   /* Its failure does not make the server unready. */
    uint64_t epoch; /* Of the last operation that loaded it, or needed it. */
    uint64_t tried_stamp;
    int64_t unloaded[THAL_REMEMBERED_VERSIONS]; /* For the index. Oldest first. */
    size_t unloaded_count;

    thal_link retiring; /* Replaced versions that are draining. Under the repository's lock. */

    atomic_bool is_planning; /* Its load has begun to look at an ensemble's steps. */
    atomic_bool missed_step; /* One of them may have changed during its load. */

    /* Only polling uses these. */
    uint64_t seen_stamp;
    bool is_settling;
    atomic_bool poll_queued;

    char name[];
} thal_entry;

struct thal_repository {
    thal_loader loader;
    thal_repository_options options;
    thal_sources sources;
    thal_pool *loaders;
    thal_pool *retirers;
    thal_pins operations;   /* One pin for each load or unload in progress. */
    atomic_bool is_hurried; /* Shutdown has begun. */
    atomic_bool stopping;
    _Atomic(uint64_t) epochs;
    /* Counts the times that a sequence model or an ensemble began to serve. */
    _Atomic(uint64_t) sequence_swaps;

    pthread_rwlock_t lock;
    thal_entry **entries; /* Sorted by name. */
    size_t count;
    thal_link claims;
    thal_link demands;
    atomic_size_t demand_count;

    pthread_t watcher;
    bool has_watcher;
    thal_latch watcher_stop;
};

/* What waits for one model's load on demand. Under the repository's lock. */
typedef struct thal_demand {
    thal_link link;
    thal_link waiters; /* Oldest first. */
    size_t count;
    size_t limited_count; /* Of those that have a `limit`. */
    bool is_being_served;
    char name[];
} thal_demand;

/* One load operation, with the ensemble steps that it loads. It scans the repositories once. */
typedef struct thal_scope {
    thal_repository *repository;
    uint64_t epoch;
    thal_arena arena;
    thal_location *locations;
    size_t location_count;
    bool is_start;
    bool on_demand;
    bool is_update; /* Found by polling, so not asked for by name. */
} thal_scope;

/* Keeps an ensemble's steps from being evicted until it serves. Zeroed, it claims nothing. */
typedef struct thal_claim {
    thal_link link;
    thal_load postponed; /* Names the steps. */
} thal_claim;

/* The ensembles whose loads led to this model's load, nearest first. */
typedef struct thal_load_chain {
    const char *name;
    const struct thal_load_chain *from;
} thal_load_chain;

/* catalog.c. Those that return a pointer into the array, or read it, need the lock. */
thal_entry *thal_catalog_find(const thal_repository *repository, const char *name);
const char *thal_catalog_nearest(const thal_repository *repository, const char *name);
thal_demand *thal_catalog_find_demand(const thal_repository *repository, const char *name);
/* These take the lock. They return NULL if there is none, or memory is short. */
thal_entry *thal_catalog_look_up(thal_repository *repository, const char *name);
thal_entry *thal_catalog_add(thal_repository *repository, const char *name);
/* The entry after `entry` by name, or the first for NULL. */
thal_entry *thal_catalog_next(thal_repository *repository, const thal_entry *entry);

/* control.c */
THAL_MUST_USE thal_status thal_scope_init(thal_scope *scope, thal_repository *repository,
                                          bool quiet);
void thal_scope_deinit(thal_scope *scope); /* Only after success. */
const thal_location *thal_scope_find(const thal_scope *scope, const char *name);
THAL_MUST_USE thal_status thal_scope_load(const thal_scope *scope, const char *name,
                                          const thal_override *override,
                                          const thal_load_chain *chain);
/* Loads in parallel. A null `chain` marks the models as requested. Each entry keeps its failure. */
void thal_scope_load_all(const thal_scope *scope, const char *const *names, size_t count,
                         const thal_load_chain *chain);

/* demand.c: after a load, with no lock, resumes what waits for that model. If it `was_loaded` and
 * has been unloaded since, it is loaded again first. */
void thal_demand_serve(thal_repository *repository, const char *name, bool was_loaded);

/* swap.c. The caller holds the entry's `operation`. */
/* Takes the load. Returns whether the versions that serve have changed. */
bool thal_entry_commit(thal_entry *entry, thal_load *load);
/* Retires what serves. Unless `keep_failure`, it is then as if never loaded. */
void thal_entry_withdraw(thal_entry *entry, bool keep_failure);
/* Needs no lock. */
void thal_entry_end_sequences(thal_entry *entry);

/* dependents.c */
size_t thal_load_chain_length(const thal_load_chain *chain); /* `chain` must not be NULL. */
bool thal_load_chain_has(const thal_load_chain *chain, const char *name);
/* Loads an ensemble against the steps that serve now. With the entry's `operation` held. */
void thal_entry_plan(thal_entry *entry, const thal_origin *origin, const thal_load_chain *chain,
                     thal_load *out_load);
/* Plans anew the ensembles that use the model at the head of `chain`, which has changed or gone. */
void thal_dependents_update(thal_repository *repository, const thal_load_chain *chain);
/* After a load, with no lock: plans anew if a step changed meanwhile. Returns whether the versions
 * that serve have changed. */
bool thal_entry_catch_up(thal_entry *entry);
/* With no lock. Takes `postponed`. */
void thal_claim_init(thal_claim *claim, thal_repository *repository, thal_load *postponed);
void thal_claim_deinit(thal_claim *claim, thal_repository *repository);
/* With the lock held: whether an ensemble that serves, or is loading, uses this model. */
bool thal_entry_is_a_step(const thal_entry *entry);

/* eviction.c: unloads idle models, least recently used first, until `bytes` more fit the budget.
 * It keeps those that the operation `epoch` needs. Fails only if `bytes` could never fit. */
THAL_MUST_USE thal_status thal_evict_to_fit(thal_repository *repository, uint64_t epoch,
                                            uint64_t bytes);

/* watcher.c: the thread that polls, and that keeps to the memory budget. */
THAL_MUST_USE thal_status thal_watcher_start(thal_repository *repository);
void thal_watcher_stop(thal_repository *repository);

#endif
