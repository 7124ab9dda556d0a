/* Loads and unloads models by name. */
#include "repository/catalog.h"

#include "base/checked.h"
#include "base/log.h"
#include "repository/fingerprint.h"

#include <stdlib.h>

// NOLINTBEGIN(misc-no-recursion): an ensemble loads its steps, to THAL_MAX_CALL_DEPTH at most.

thal_status thal_scope_init(thal_scope *scope, thal_repository *repository, bool quiet)
{
    *scope = (thal_scope){.repository = repository,
                          .epoch = atomic_fetch_add(&repository->epochs, 1) + 1};
    if (atomic_load(&repository->stopping) || !thal_pins_try_add(&repository->operations))
        return thal_fail(THAL_UNAVAILABLE, "the server is shutting down; retry on another one");
    thal_status status = thal_scan_paths(&scope->arena, &repository->sources, quiet,
                                         &scope->locations, &scope->location_count);
    if (status)
        thal_scope_deinit(scope);
    return status;
}

void thal_scope_deinit(thal_scope *scope)
{
    thal_arena_deinit(&scope->arena);
    scope->location_count = 0;
    thal_pins_remove(&scope->repository->operations);
}

static int compare_name(const void *name, const void *location)
{
    return strcmp(name, ((const thal_location *)location)->name);
}

const thal_location *thal_scope_find(const thal_scope *scope, const char *name)
{
    if (!scope->location_count)
        return NULL;
    return bsearch(name, scope->locations, scope->location_count, sizeof(thal_location),
                   compare_name);
}

static thal_status use_workspace(const char *parent, const char *name, thal_origin *origin)
{
    THAL_TRY(thal_status_prefix(thal_workspace_create(parent, name, &origin->workspace),
                                "set TMPDIR to a writable folder"));
    origin->location = (thal_location){
        .name = name, .directory = thal_workspace_directory(origin->workspace), .is_copy = true};
    return THAL_OK;
}

static thal_status stage_upload(const char *name, const thal_override *override,
                                thal_origin *origin)
{
    if (!override->config_json)
        return thal_fail(THAL_INVALID_ARG,
                         "files for model '%s' need its config too; add the parameter `config`",
                         name);
    THAL_TRY(use_workspace(NULL, name, origin));
    origin->location.is_copy = false; /* Each upload counts as new. */
    for (size_t i = 0; i < override->file_count; i++) {
        const thal_tensor *file = &override->files[i];
        THAL_TRY(thal_workspace_write(origin->workspace, file->name, file->data, file->size));
    }
    return THAL_OK;
}

/* Brings the model's files to disk, if they are not there, and notes their state for polling. */
static thal_status stage(const thal_entry *entry, const thal_location *location,
                         thal_origin *origin, uint64_t *out_stamp)
{
    origin->location = *location;
    if (location->twin)
        return THAL_OK;
    if (location->remote || entry->repository->options.mode == THAL_CONTROL_POLL)
        THAL_TRY(thal_fingerprint_model(location, out_stamp));
    if (!location->remote)
        return THAL_OK;
    const thal_origin *last = entry->failed.error ? &entry->failed.origin : &entry->serving.origin;
    if (last->workspace && last->location.is_copy && entry->tried_stamp == *out_stamp) {
        origin->location = (thal_location){.name = entry->name,
                                           .directory = thal_workspace_directory(last->workspace),
                                           .is_copy = true};
        origin->workspace = last->workspace;
        thal_workspace_retain(last->workspace);
        return THAL_OK;
    }
    THAL_TRY(use_workspace(getenv("TRITON_AWS_MOUNT_DIRECTORY"), entry->name, origin));
    thal_status status =
        thal_remote_fetch(location->remote, entry->name, origin->location.directory);
    if (status)
        *out_stamp = 0; /* So that polling tries again. */
    return status;
}

static void load_steps(const thal_scope *scope, const thal_dependencies *steps,
                       const thal_load_chain *chain)
{
    size_t depth = thal_load_chain_length(chain);
    const char **names = depth <= THAL_MAX_CALL_DEPTH ? calloc(steps->count, sizeof *names) : NULL;
    size_t count = 0;
    for (size_t i = 0; names && i < steps->count; i++) {
        if (!thal_load_chain_has(chain, steps->items[i].name))
            names[count++] = steps->items[i].name;
    }
    thal_scope_load_all(scope, names, count, chain);
    free(names);
}

static thal_status make_room(void *context, uint64_t bytes)
{
    const thal_scope *scope = context;
    return thal_evict_to_fit(scope->repository, scope->epoch, bytes);
}

/* The entry's `operation` is held, except while an ensemble's steps load. */
static void load_origin(const thal_scope *scope, thal_entry *entry, const thal_origin *origin,
                        const thal_load_chain *chain, thal_claim *out_claim, thal_load *out_load)
{
    thal_loader loader = scope->repository->loader;
    loader.make_room = make_room;
    loader.room_context = (void *)scope;
    thal_loader_load(&loader, origin, &entry->serving, out_load);
    if (!out_load->postponed)
        return;
    thal_claim_init(out_claim, scope->repository, out_load);
    pthread_mutex_unlock(&entry->operation);
    load_steps(scope, &out_claim->postponed.dependencies, &(thal_load_chain){entry->name, chain});
    pthread_mutex_lock(&entry->operation);
    atomic_store(&entry->is_planning, true);
    thal_entry_plan(entry, origin, chain, out_load);
}

/* A step that serves is left alone if someone gave it a config, or if polling looks after it. */
static bool needs_no_load(const thal_scope *scope, const thal_entry *entry, bool is_step)
{
    if (entry->epoch == scope->epoch)
        return true;
    bool is_watched = scope->repository->options.mode == THAL_CONTROL_POLL;
    if (is_step && is_watched)
        return entry->wanted && !entry->loading;
    return entry->serving.count &&
           (scope->on_demand || (is_step && entry->serving.origin.config_json));
}

static void mark_loading(const thal_scope *scope, thal_entry *entry)
{
    pthread_rwlock_wrlock(&scope->repository->lock);
    entry->loading = entry->wanted = true;
    entry->excused = scope->on_demand;
    pthread_rwlock_unlock(&scope->repository->lock);
}

/* Whether a step that this operation had loaded was unloaded before its ensemble was planned. */
static bool has_lost_a_step(const thal_scope *scope, const thal_dependencies *steps)
{
    bool has_lost = false;
    pthread_rwlock_rdlock(&scope->repository->lock);
    for (size_t i = 0; i < steps->count && !has_lost; i++) {
        const thal_entry *step = thal_catalog_find(scope->repository, steps->items[i].name);
        has_lost =
            step && step->epoch >= scope->epoch && !step->serving.count && !step->failed.error;
    }
    pthread_rwlock_unlock(&scope->repository->lock);
    return has_lost;
}

static bool load_entry(const thal_scope *scope, thal_entry *entry, const thal_location *location,
                       const thal_override *override, const thal_load_chain *chain)
{
    mark_loading(scope, entry);
    thal_origin origin = {.config_json = override->config_json};
    thal_load load = {0};
    thal_claim claim = {0};
    uint64_t stamp = 0;
    load.error = override->file_count ? stage_upload(entry->name, override, &origin)
                                      : stage(entry, location, &origin, &stamp);
    if (load.error)
        thal_log(THAL_LOG_ERROR, "failed to load '%s': %s", entry->name,
                 thal_status_message(load.error));
    else
        load_origin(scope, entry, &origin, chain, &claim, &load);
    thal_workspace_release(origin.workspace);
    load.lost_a_step = load.error && has_lost_a_step(scope, &claim.postponed.dependencies);

    pthread_rwlock_wrlock(&scope->repository->lock);
    entry->tried_stamp = stamp;
    pthread_rwlock_unlock(&scope->repository->lock);
    bool changed = thal_entry_commit(entry, &load);
    atomic_store(&entry->is_planning, false);
    thal_claim_deinit(&claim, scope->repository);
    return changed;
}

static thal_status check_name(const char *name)
{
    if (name[0] && name[0] != '.' && !strchr(name, '/'))
        return THAL_OK;
    return thal_fail(THAL_INVALID_ARG,
                     "'%s' cannot name a model; use no '/', and do not start with '.'", name);
}

thal_status thal_scope_load(const thal_scope *scope, const char *name,
                            const thal_override *override, const thal_load_chain *chain)
{
    THAL_TRY(check_name(name));
    const thal_location *location = thal_scope_find(scope, name);
    if (!location && !override->file_count)
        return thal_fail(THAL_INTERNAL,
                         "failed to load '%s', failed to poll from model repository: no repository "
                         "has a folder of that name",
                         name);
    thal_entry *entry = thal_catalog_add(scope->repository, name);
    if (!entry)
        return thal_fail_memory();

    pthread_mutex_lock(&entry->operation);
    bool changed =
        !needs_no_load(scope, entry, chain) && load_entry(scope, entry, location, override, chain);
    pthread_rwlock_wrlock(&scope->repository->lock);
    entry->epoch = scope->epoch;
    entry->requested |= !chain && !scope->on_demand && !scope->is_update;
    pthread_rwlock_unlock(&scope->repository->lock);
    const thal_load *failed = &entry->failed;
    thal_status status =
        failed->error
            ? thal_fail(failed->config_is_unreadable ? THAL_INTERNAL : THAL_INVALID_ARG,
                        "failed to load '%s': %s", name, thal_status_message(failed->error))
            : THAL_OK;
    bool serves = entry->serving.count > 0;
    pthread_mutex_unlock(&entry->operation);
    if (serves || !status)
        thal_demand_serve(scope->repository, name, serves);
    changed |= thal_entry_catch_up(entry);
    if (changed && !scope->is_start) /* At the start, each ensemble waits for its steps anyway. */
        thal_dependents_update(scope->repository, &(thal_load_chain){name, chain});
    return status;
}

typedef struct load_job {
    thal_task task;
    const thal_scope *scope;
    const char *name;
    const thal_load_chain *chain;
} load_job;

static void run_load_job(thal_task *task)
{
    const load_job *job = THAL_CONTAINER(task, load_job, task);
    thal_status_free(thal_scope_load(job->scope, job->name, &(thal_override){0}, job->chain));
}

void thal_scope_load_all(const thal_scope *scope, const char *const *names, size_t count,
                         const thal_load_chain *chain)
{
    /* The shared pool could deadlock here, since the caller may hold its last thread. */
    uint32_t thread_count = scope->repository->options.thread_count;
    load_job *jobs = count > 1 && thread_count > 1 ? calloc(count, sizeof *jobs) : NULL;
    thal_pool *pool = NULL;
    if (jobs)
        thal_status_free(thal_pool_create("loader", thread_count, &pool));
    for (size_t i = 0; i < count; i++) {
        load_job job = {{.run = run_load_job}, scope, names[i], chain};
        if (jobs && pool) {
            jobs[i] = job;
            thal_pool_submit(pool, &jobs[i].task);
        } else {
            run_load_job(&job.task);
        }
    }
    thal_pool_destroy(pool);
    free(jobs);
}

thal_status thal_repository_load(thal_repository *repository, const char *name,
                                 const thal_override *override)
{
    thal_scope scope;
    THAL_TRY(thal_scope_init(&scope, repository, true));
    thal_status status = thal_scope_load(&scope, name, override, NULL);
    thal_scope_deinit(&scope);
    return status;
}

static void unload_entry(thal_entry *entry, bool steps)
{
    thal_repository *repository = entry->repository;
    pthread_mutex_lock(&entry->operation);
    size_t count = steps ? entry->serving.dependencies.count : 0;
    thal_entry **used = count ? calloc(count, sizeof(void *)) : NULL;
    for (size_t i = 0; used && i < count; i++)
        used[i] = thal_catalog_look_up(repository, entry->serving.dependencies.items[i].name);
    thal_entry_withdraw(entry, false);
    pthread_mutex_unlock(&entry->operation);
    thal_dependents_update(repository, &(thal_load_chain){entry->name, NULL});

    for (size_t i = 0; used && i < count; i++) {
        pthread_rwlock_rdlock(&repository->lock);
        bool is_unused =
            used[i] && used[i]->wanted && !used[i]->requested && !thal_entry_is_a_step(used[i]);
        pthread_rwlock_unlock(&repository->lock);
        if (is_unused)
            unload_entry(used[i], true);
    }
    free(used);
}

void thal_repository_unload(thal_repository *repository, const char *name, bool steps)
{
    thal_entry *entry = thal_catalog_look_up(repository, name);
    if (!entry || !thal_pins_try_add(&repository->operations))
        return;
    unload_entry(entry, steps);
    thal_pins_remove(&repository->operations);
}

// NOLINTEND(misc-no-recursion)
