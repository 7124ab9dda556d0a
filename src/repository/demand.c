/* Loads a model when its first request arrives. */
#include "repository/catalog.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/log.h"

#include <stdlib.h>

/* For this long after a failed load, requests get its error and do not start another. */
#define RETRY_AFTER_NS (5 * THAL_NS_PER_S)

static void satisfy(thal_task *task)
{
    thal_demand *self = THAL_CONTAINER(task, thal_demand, task);
    thal_repository *repository = self->repository;
    thal_scope scope;
    thal_status status = thal_scope_init(&scope, repository, true);
    if (!status) {
        scope.on_demand = true;
        thal_status_free(thal_scope_load(&scope, self->name, &(thal_override){0}, NULL));
        thal_scope_deinit(&scope);
    }
    thal_log_status(THAL_LOG_ERROR, status);

    /* The demand stays listed, which keeps the model loaded, until its last waiter has run. */
    thal_turn_begin();
    for (bool more = true; more;) {
        pthread_rwlock_wrlock(&repository->lock);
        thal_task *waiter = thal_task_pop(&self->waiters);
        more = waiter != NULL;
        if (!more)
            thal_list_remove(&self->link);
        pthread_rwlock_unlock(&repository->lock);
        if (waiter)
            waiter->run(waiter);
    }
    thal_turn_end();
    free(self);
}

/* An ensemble that has only lost a step counts as unloaded, unless its config came from a client.
 */
static bool has_failed(const thal_entry *entry)
{
    const thal_load *last = &entry->failed;
    return last->error && (!last->lost_a_step || last->origin.config_json);
}

static bool is_worth_trying(const thal_repository *repository, const char *name)
{
    const thal_entry *entry = thal_catalog_find(repository, name);
    if (!entry)
        return true;
    return !entry->serving.count &&
           (!has_failed(entry) || thal_now_ns() - entry->failed_ns > RETRY_AFTER_NS);
}

bool thal_repository_demand(thal_repository *repository, const char *name, thal_task *waiter)
{
    if (!repository->options.on_demand)
        return false;
    pthread_rwlock_rdlock(&repository->lock);
    bool wanted = is_worth_trying(repository, name);
    pthread_rwlock_unlock(&repository->lock);
    if (!wanted)
        return false;

    size_t size = strlen(name) + 1;
    pthread_rwlock_wrlock(&repository->lock);
    thal_demand *self = thal_catalog_find_demand(repository, name);
    thal_demand *fresh = self ? NULL : calloc(1, sizeof *fresh + size);
    if (fresh) {
        self = fresh;
        self->task.run = satisfy;
        self->repository = repository;
        memcpy(self->name, name, size);
        thal_list_insert(&repository->demands, &self->link);
    }
    if (self)
        thal_task_push(&self->waiters, waiter);
    pthread_rwlock_unlock(&repository->lock);
    if (fresh)
        thal_pool_submit(repository->loaders, &fresh->task);
    return self != NULL;
}

bool thal_repository_can_demand(thal_repository *repository, const char *name)
{
    if (!repository->options.on_demand)
        return false;
    pthread_rwlock_rdlock(&repository->lock);
    const thal_entry *entry = thal_catalog_find(repository, name);
    bool is_untried = !entry || (!entry->serving.count && !has_failed(entry));
    pthread_rwlock_unlock(&repository->lock);
    thal_scope scope;
    thal_status status = is_untried ? thal_scope_init(&scope, repository, true) : THAL_OK;
    if (status || !is_untried) {
        thal_status_free(status);
        return false;
    }
    bool exists = thal_scope_find(&scope, name);
    thal_scope_deinit(&scope);
    return exists;
}
