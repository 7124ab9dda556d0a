/* Polls the repositories. A change is acted on only once a second look, a moment later, has found
 * the same, so files that are still being copied are left alone. Each model is then loaded as a
 * task of its own, so a slow or broken one holds up no other. */
#include "repository/catalog.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/log.h"
#include "repository/fingerprint.h"

#define SETTLING_NS THAL_NS_PER_S
#define MISSING_STAMP 1

static void bring_up_to_date(thal_task *task)
{
    thal_entry *entry = THAL_CONTAINER(task, thal_entry, poll_task);
    thal_repository *repository = entry->repository;
    thal_scope scope;
    thal_status status = thal_scope_init(&scope, repository, true);
    if (!status) {
        scope.is_update = true;
        if (thal_scope_find(&scope, entry->name))
            status = thal_scope_load(&scope, entry->name, &(thal_override){0}, NULL);
        else
            thal_repository_unload(repository, entry->name, false);
        thal_scope_deinit(&scope);
    }
    thal_status_free(status);
    atomic_store(&entry->poll_queued, false);
}

/* Returns whether the model has changed and has yet to settle. */
static bool look_at(thal_entry *entry, const thal_location *location)
{
    thal_repository *repository = entry->repository;
    if (atomic_load(&entry->poll_queued))
        return false;
    pthread_rwlock_rdlock(&repository->lock);
    bool wanted = entry->wanted;
    uint64_t tried_stamp = entry->tried_stamp;
    pthread_rwlock_unlock(&repository->lock);
    if (!wanted && (!location || repository->options.on_demand))
        return false;

    uint64_t stamp = location ? 0 : MISSING_STAMP;
    thal_status status =
        location && !location->twin ? thal_fingerprint_model(location, &stamp) : THAL_OK;
    bool changed = !status && (!wanted || stamp != tried_stamp);
    bool settled = changed && entry->is_settling && stamp == entry->seen_stamp;
    thal_log_status(THAL_LOG_WARNING, thal_status_prefix(status, "cannot poll '%s'", entry->name));
    entry->seen_stamp = stamp;
    entry->is_settling = changed && !settled;
    if (settled) {
        entry->poll_task.run = bring_up_to_date;
        atomic_store(&entry->poll_queued, true);
        thal_pool_submit(repository->loaders, &entry->poll_task);
    }
    return entry->is_settling;
}

/* A repository that cannot be read unloads nothing. */
static bool poll_once(thal_repository *repository)
{
    thal_scope scope;
    thal_status status = thal_scope_init(&scope, repository, true);
    if (status) {
        thal_log_status(THAL_LOG_WARNING, thal_status_prefix(status, "cannot poll"));
        return false;
    }
    for (size_t i = 0; i < scope.location_count; i++)
        thal_catalog_add(repository, scope.locations[i].name);
    bool is_settling = false;
    for (thal_entry *entry = NULL; (entry = thal_catalog_next(repository, entry));)
        is_settling |= look_at(entry, thal_scope_find(&scope, entry->name));
    thal_scope_deinit(&scope);
    return is_settling;
}

static bool polls(const thal_repository_options *options)
{
    return options->mode == THAL_CONTROL_POLL && options->poll_interval_s > 0;
}

static void *watch(void *context)
{
    thal_repository *repository = context;
    const thal_repository_options *options = &repository->options;
    uint64_t interval_ns = polls(options) ? (uint64_t)options->poll_interval_s * THAL_NS_PER_S : 0;
    uint64_t poll_ns = interval_ns ? thal_now_ns() + interval_ns : THAL_NEVER;
    for (;;) {
        /* Models that were busy when room was needed may have gone idle since. */
        uint64_t check_ns = options->memory_budget ? thal_now_ns() + THAL_NS_PER_S : THAL_NEVER;
        if (thal_latch_wait(&repository->watcher_stop, THAL_MIN(poll_ns, check_ns)))
            return NULL;
        thal_status_free(thal_evict_to_fit(repository, 0, 0));
        if (thal_now_ns() >= poll_ns) {
            bool is_settling = poll_once(repository);
            poll_ns = thal_now_ns() + (is_settling ? SETTLING_NS : interval_ns);
        }
    }
}

thal_status thal_watcher_start(thal_repository *repository)
{
    if (!polls(&repository->options) && !repository->options.memory_budget)
        return THAL_OK;
    THAL_TRY(thal_thread_start("watcher", watch, repository, &repository->watcher));
    repository->has_watcher = true;
    return THAL_OK;
}

void thal_watcher_stop(thal_repository *repository)
{
    thal_latch_count_down(&repository->watcher_stop);
    if (repository->has_watcher)
        pthread_join(repository->watcher, NULL);
}
