/* Loads a model for its first request, and unloads idle ones to keep within the memory budget. */
#include "repository/catalog.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/log.h"

#include <inttypes.h>
#include <stdlib.h>

/* Until then, requests get the last failure instead of another try. */
#define RETRY_AFTER_NS (5 * THAL_NS_PER_S)

typedef struct demand {
    thal_task task;
    thal_link link;
    thal_repository *repository;
    thal_task_queue waiters; /* Under the repository's lock. */
    char name[];
} demand;

static demand *find_demand(const thal_repository *repository, const char *name)
{
    THAL_LIST_EACH (link, &repository->demands) {
        demand *each = THAL_CONTAINER(link, demand, link);
        if (strcmp(each->name, name) == 0)
            return each;
    }
    return NULL;
}

static void satisfy(thal_task *task)
{
    demand *self = THAL_CONTAINER(task, demand, task);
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

static bool is_worth_trying(const thal_repository *repository, const char *name)
{
    const thal_entry *entry = thal_catalog_find(repository, name);
    if (!entry)
        return true;
    return !entry->serving.count &&
           (!entry->failed.error || thal_now_ns() - entry->failed_ns > RETRY_AFTER_NS);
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
    demand *self = find_demand(repository, name);
    demand *fresh = self ? NULL : calloc(1, sizeof *fresh + size);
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
    bool is_untried = !entry || (!entry->serving.count && !entry->failed.error);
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

/* When it last had a request, or THAL_NEVER if it may not be unloaded now. With the lock held. */
static uint64_t idle_since(const thal_entry *entry, uint64_t epoch)
{
    if (!entry->serving.count || entry->requested || entry->loading || entry->epoch == epoch ||
        find_demand(entry->repository, entry->name))
        return THAL_NEVER;
    uint64_t last_ns = 0;
    for (size_t i = 0; i < entry->serving.count; i++) {
        thal_version *version = entry->serving.versions[i];
        if (atomic_load(&version->pins.count) > 1)
            return THAL_NEVER;
        uint64_t used_ns = atomic_load_explicit(&version->used_ns, memory_order_relaxed);
        last_ns = THAL_MAX(last_ns, used_ns);
    }
    return last_ns;
}

/* The model to unload next, or NULL if `bytes` more fit or nothing is idle. */
static thal_entry *choose_victim(thal_repository *repository, uint64_t epoch, uint64_t bytes)
{
    thal_entry *victim = NULL;
    uint64_t oldest_ns = THAL_NEVER;
    pthread_rwlock_rdlock(&repository->lock);
    for (size_t i = 0; i < repository->count; i++) {
        const thal_load *serving = &repository->entries[i]->serving;
        for (size_t j = 0; j < serving->count; j++)
            bytes += THAL_MAX(serving->versions[j]->file_bytes, serving->versions[j]->memory_bytes);
    }
    for (size_t i = 0; i < repository->count && bytes > repository->options.memory_budget; i++) {
        thal_entry *entry = repository->entries[i];
        uint64_t since_ns = idle_since(entry, epoch);
        if (since_ns < oldest_ns && !thal_entry_is_a_step(entry)) {
            victim = entry;
            oldest_ns = since_ns;
        }
    }
    pthread_rwlock_unlock(&repository->lock);
    return victim;
}

thal_status thal_demand_make_room(thal_repository *repository, uint64_t epoch, uint64_t bytes)
{
    size_t budget = repository->options.memory_budget;
    if (budget && bytes > budget)
        return thal_fail(THAL_UNAVAILABLE,
                         "its files have %" PRIu64 " bytes, more than the whole of "
                         "--model-memory-budget, %zu; raise that",
                         bytes, budget);
    for (thal_entry *victim; budget && (victim = choose_victim(repository, epoch, bytes));) {
        if (pthread_mutex_trylock(&victim->operation) != 0)
            break;
        /* Until it was locked, another operation could come to need it. */
        if (choose_victim(repository, epoch, bytes) == victim) {
            thal_log(THAL_LOG_INFO, "unloading '%s', the least recently used model, to free memory",
                     victim->name);
            thal_entry_withdraw(victim, false);
        }
        pthread_mutex_unlock(&victim->operation);
    }
    return THAL_OK;
}
