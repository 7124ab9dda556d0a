/* Loads a model when its first request arrives.
 *
 * Its requests wait in a demand, which is the front of the model's queue: it stays listed until the
 * last of them has been passed on, and meanwhile new ones join its end. Being listed also keeps the
 * model from being evicted.
 *
 * Circular on purpose: a demand starts a load in control.c, and any load there passes on the
 * model's waiters, so that they never wait for a loader thread once their model serves. */
#include "repository/catalog.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/log.h"

#include <stdlib.h>

/* For this long after a failed load, requests get its error and do not start another. */
#define RETRY_AFTER_NS (5 * THAL_NS_PER_S)

typedef struct load_job {
    thal_task task;
    thal_repository *repository;
    char name[];
} load_job;

static void run_load_job(thal_task *task)
{
    load_job *job = THAL_CONTAINER(task, load_job, task);
    thal_repository *repository = job->repository;
    pthread_rwlock_rdlock(&repository->lock);
    bool is_needed = thal_catalog_find_demand(repository, job->name);
    pthread_rwlock_unlock(&repository->lock);

    thal_scope scope;
    thal_status status = is_needed ? thal_scope_init(&scope, repository, true) : THAL_OK;
    if (status) {
        thal_log_status(THAL_LOG_ERROR, thal_status_clone(status));
    } else if (is_needed) {
        scope.on_demand = true;
        status = thal_scope_load(&scope, job->name, &(thal_override){0}, NULL);
        thal_scope_deinit(&scope);
    }
    if (status)
        thal_demand_serve(repository, job->name, false);
    thal_status_free(status);
    free(job);
}

static load_job *create_load_job(thal_repository *repository, const char *name)
{
    size_t size = strlen(name) + 1;
    load_job *job = malloc(sizeof *job + size);
    if (job) {
        *job = (load_job){.task.run = run_load_job, .repository = repository};
        memcpy(job->name, name, size);
    }
    return job;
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

static void list_waiter(thal_demand *demand, thal_link *place, thal_waiter *waiter)
{
    waiter->demand = demand;
    thal_list_insert(place, &waiter->link);
    demand->count++;
    demand->limited_count += waiter->limit > 0;
}

static void unlist_waiter(thal_waiter *waiter)
{
    waiter->demand->count--;
    waiter->demand->limited_count -= waiter->limit > 0;
    thal_list_remove(&waiter->link);
    waiter->demand = NULL;
}

/* Resumes as many as wait now, in one turn, so that they are queued together before any runs. Stops
 * early, and returns a job for it, if the model needs loading again. The lock is held, but dropped
 * for each waiter. */
static load_job *resume_waiters(thal_repository *repository, thal_demand *demand, bool was_loaded)
{
    load_job *reload = NULL;
    thal_turn_begin();
    for (size_t left = demand->count; left && demand->count; left--) {
        if (was_loaded && is_worth_trying(repository, demand->name))
            reload = create_load_job(repository, demand->name);
        if (reload)
            break;
        thal_waiter *waiter = THAL_CONTAINER(demand->waiters.next, thal_waiter, link);
        unlist_waiter(waiter);
        pthread_rwlock_unlock(&repository->lock);
        waiter->resume(waiter);
        pthread_rwlock_wrlock(&repository->lock);
    }
    pthread_rwlock_unlock(&repository->lock);
    thal_turn_end();
    pthread_rwlock_wrlock(&repository->lock);
    return reload;
}

void thal_demand_serve(thal_repository *repository, const char *name, bool was_loaded)
{
    if (!thal_repository_has_waiters(repository))
        return;
    load_job *reload = NULL;
    pthread_rwlock_wrlock(&repository->lock);
    thal_demand *demand = thal_catalog_find_demand(repository, name);
    if (demand && !demand->is_being_served) {
        demand->is_being_served = true;
        while (demand->count && !reload)
            reload = resume_waiters(repository, demand, was_loaded);
        demand->is_being_served = false;
        if (!reload) {
            thal_list_remove(&demand->link);
            atomic_fetch_sub(&repository->demand_count, 1);
            free(demand);
        }
    }
    pthread_rwlock_unlock(&repository->lock);
    if (reload)
        thal_pool_submit(repository->loaders, &reload->task);
}

static bool has_same_sequence(const thal_request_body *a, const thal_request_body *b)
{
    if (a->sequence_name || b->sequence_name)
        return a->sequence_name && b->sequence_name &&
               strcmp(a->sequence_name, b->sequence_name) == 0;
    return a->sequence_id && a->sequence_id == b->sequence_id;
}

static bool holds_sequence(const thal_demand *demand, const thal_request_body *body)
{
    THAL_LIST_EACH (link, &demand->waiters) {
        const thal_waiter *each = THAL_CONTAINER(link, thal_waiter, link);
        if (each->body && has_same_sequence(each->body, body))
            return true;
    }
    return false;
}

/* A request that can go to a retiring version, as when it continues a sequence there, has no use
 * for the load. It waits only behind its own sequence. */
static bool must_wait(const thal_repository *repository, const char *name,
                      const thal_waiter *waiter)
{
    const thal_demand *demand = thal_catalog_find_demand(repository, name);
    if (!waiter->has_version)
        return demand || is_worth_trying(repository, name);
    return demand && (thal_catalog_find(repository, name)->serving.count ||
                      holds_sequence(demand, waiter->body));
}

bool thal_repository_has_waiters(thal_repository *repository)
{
    return atomic_load(&repository->demand_count) > 0;
}

bool thal_repository_must_wait(thal_repository *repository, const char *name,
                               const thal_waiter *waiter)
{
    if (!repository->options.on_demand)
        return false;
    pthread_rwlock_rdlock(&repository->lock);
    bool must = must_wait(repository, name, waiter);
    pthread_rwlock_unlock(&repository->lock);
    return must;
}

static thal_demand *add_demand(thal_repository *repository, const char *name, load_job **out_job)
{
    size_t size = strlen(name) + 1;
    thal_demand *demand = calloc(1, sizeof *demand + size);
    *out_job = demand ? create_load_job(repository, name) : NULL;
    if (!*out_job) {
        free(demand);
        return NULL;
    }
    memcpy(demand->name, name, size);
    thal_list_init(&demand->waiters);
    thal_list_insert(&repository->demands, &demand->link);
    atomic_fetch_add(&repository->demand_count, 1);
    return demand;
}

static thal_status join(thal_repository *repository, const char *name, thal_waiter *waiter,
                        load_job **out_job)
{
    thal_demand *demand = thal_catalog_find_demand(repository, name);
    if (!demand)
        demand = add_demand(repository, name, out_job);
    if (!demand)
        return thal_fail_memory();
    if (waiter->limit && demand->limited_count >= waiter->limit && !demand->is_being_served)
        return thal_fail(THAL_UNAVAILABLE,
                         "Exceeds maximum queue size: %u requests are already waiting for model "
                         "'%s' to load; retry later, or raise --default-max-queue-size",
                         waiter->limit, name);
    list_waiter(demand, &demand->waiters, waiter);
    if (waiter->on_listed)
        waiter->on_listed(waiter);
    return THAL_OK;
}

thal_status thal_repository_wait(thal_repository *repository, const char *name, thal_waiter *waiter,
                                 bool *out_waits)
{
    load_job *job = NULL;
    pthread_rwlock_wrlock(&repository->lock);
    bool must = must_wait(repository, name, waiter);
    thal_status status = must ? join(repository, name, waiter, &job) : THAL_OK;
    pthread_rwlock_unlock(&repository->lock);
    if (job)
        thal_pool_submit(repository->loaders, &job->task);
    *out_waits = must && !status;
    return status;
}

bool thal_repository_stop_waiting(thal_repository *repository, thal_waiter *waiter,
                                  thal_waiter *replacement)
{
    pthread_rwlock_wrlock(&repository->lock);
    bool waits = waiter->demand;
    if (waits && replacement)
        list_waiter(waiter->demand, &waiter->link, replacement);
    if (waits)
        unlist_waiter(waiter);
    pthread_rwlock_unlock(&repository->lock);
    return waits;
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
