/* Creates, starts, stops and destroys the repository. */
#include "repository/catalog.h"

#include "base/checked.h"
#include "base/clock.h"
#include "model/files/snapshot.h"
#include "os/os.h"

#include <stdlib.h>

/* The limit is high because each retiring thread only sleeps until a version's requests end. */
enum {
    MOST_RETIRING_AT_ONCE = 64
};

static thal_status init(thal_repository *repository)
{
    const thal_repository_options *options = &repository->options;
    thal_sources *sources = &repository->sources;
    *sources = (thal_sources){.paths = options->paths,
                              .remotes = calloc(options->path_count + 1, sizeof(void *)),
                              .loose = options->loose_paths};
    if (!sources->remotes)
        return thal_fail_memory();
    for (; sources->count < options->path_count; sources->count++) {
        const char *path = options->paths[sources->count];
        if (strstr(path, "://"))
            THAL_TRY(thal_remote_open(path, &sources->remotes[sources->count]));
    }
    THAL_TRY(thal_pool_create("loader", THAL_MAX(options->thread_count, 1), &repository->loaders));
    return thal_pool_create("unloader", MOST_RETIRING_AT_ONCE, &repository->retirers);
}

thal_status thal_repository_create(const thal_loader *loader,
                                   const thal_repository_options *options,
                                   thal_repository **out_repository)
{
    *out_repository = NULL;
    thal_repository *repository = calloc(1, sizeof *repository);
    if (!repository)
        return thal_fail_memory();
    repository->loader = *loader;
    repository->loader.can_reload = options->mode != THAL_CONTROL_NONE || options->on_demand;
    repository->options = *options;
    thal_pins_init(&repository->operations);
    thal_latch_init(&repository->watcher_stop, 1);
    thal_list_init(&repository->claims);
    thal_list_init(&repository->demands);
    /* The lock prefers writers, so that a steady flow of requests cannot starve an update. */
    thal_os_rwlock_init(&repository->lock);
    thal_status status = init(repository);
    if (status)
        thal_repository_destroy(repository);
    else
        *out_repository = repository;
    return status;
}

static thal_status load_first_models(thal_scope *scope)
{
    const thal_repository_options *options = &scope->repository->options;
    const char *const *names = options->first_models;
    size_t count = options->first_model_count;
    bool all = count ? strcmp(names[0], "*") == 0
                     : options->mode != THAL_CONTROL_EXPLICIT && !options->on_demand;
    if (all) {
        count = scope->location_count;
        const char **found = THAL_ARENA_NEW(&scope->arena, const char *, count);
        if (!found)
            return thal_fail_memory();
        for (size_t i = 0; i < count; i++)
            found[i] = scope->locations[i].name;
        names = found;
    }
    for (size_t i = 0; i < count; i++) {
        thal_entry *entry = thal_catalog_add(scope->repository, names[i]);
        if (!entry)
            return thal_fail_memory();
        if (thal_scope_find(scope, names[i]))
            continue;
        entry->wanted = true;
        thal_entry_commit(entry, &(thal_load){.error = thal_fail(THAL_NOT_FOUND,
                                                                 "no repository has a folder of "
                                                                 "that name; check --load-model")});
    }
    thal_scope_load_all(scope, names, count, NULL);
    return THAL_OK;
}

thal_status thal_repository_start(thal_repository *repository)
{
    thal_snapshot_sweep();
    const char *downloads = getenv("TRITON_AWS_MOUNT_DIRECTORY");
    if (downloads)
        thal_workspace_sweep(downloads);
    thal_scope scope;
    THAL_TRY(thal_scope_init(&scope, repository, false));
    scope.is_start = true;
    thal_status status = load_first_models(&scope);
    thal_scope_deinit(&scope);
    return status ? status : thal_watcher_start(repository);
}

void thal_repository_stop(thal_repository *repository)
{
    atomic_store(&repository->stopping, true);
    for (size_t i = 0; i < repository->sources.count; i++)
        thal_remote_stop(repository->sources.remotes[i]);
    thal_watcher_stop(repository);
    thal_pins_drain(&repository->operations, THAL_NEVER);
    for (thal_entry *entry = NULL; (entry = thal_catalog_next(repository, entry));) {
        pthread_mutex_lock(&entry->operation);
        thal_entry_withdraw(entry, false);
        pthread_mutex_unlock(&entry->operation);
        thal_entry_end_sequences(entry);
    }
    thal_pool_destroy(repository->retirers);
    repository->retirers = NULL;
}

void thal_repository_destroy(thal_repository *repository)
{
    if (!repository)
        return;
    thal_pool_destroy(repository->loaders);
    thal_pool_destroy(repository->retirers);
    for (size_t i = 0; i < repository->count; i++) {
        pthread_mutex_destroy(&repository->entries[i]->operation);
        free(repository->entries[i]);
    }
    for (size_t i = 0; i < repository->sources.count; i++)
        thal_remote_close(repository->sources.remotes[i]);
    free(repository->sources.remotes);
    free(repository->entries);
    pthread_rwlock_destroy(&repository->lock);
    thal_latch_deinit(&repository->watcher_stop);
    thal_pins_deinit(&repository->operations);
    free(repository);
}

thal_pool *thal_repository_pool(thal_repository *repository)
{
    return repository->loaders;
}
