/* A check pins the versions that it covers, asks all of their probes at once, and is judged by
 * whichever thread brings the last answer. */
#include "service/readiness.h"

#include "base/checked.h"
#include "base/clock.h"
#include "model/probe.h"

#include <stdlib.h>

typedef struct check {
    thal_task task;
    thal_service *service;
    const char *name;
    int64_t number;
    thal_readiness_callback *callback;
    void *context;
    thal_arena arena;

    thal_version **versions; /* Pinned. */
    size_t count;
    bool may_block;
    bool needs_to_block;
    bool is_missing; /* A model that it covers is not loaded, and would not be on demand. */
    thal_status status;
    atomic_size_t awaited;
} check;

typedef struct waiter {
    thal_task task;
    check *check;
} waiter;

/* Takes the pin. */
static thal_status add_version(check *self, thal_version *version)
{
    thal_version **versions =
        thal_arena_grow(&self->arena, self->versions, self->count, sizeof(thal_version *));
    if (!versions) {
        thal_pins_remove(&version->pins);
        return thal_fail_memory();
    }
    self->versions = versions;
    versions[self->count++] = version;
    return THAL_OK;
}

static void release_versions(check *self)
{
    for (size_t i = 0; i < self->count; i++)
        thal_pins_remove(&self->versions[i]->pins);
    self->versions = NULL;
    self->count = 0;
}

static thal_status add_all(check *self)
{
    thal_version_list list;
    THAL_TRY(thal_repository_acquire_all(self->service->repository, NULL, &list));
    thal_status status = THAL_OK;
    for (size_t i = 0; i < list.count && !status; i++) {
        thal_pins_add(&list.versions[i]->pins);
        status = add_version(self, list.versions[i]);
    }
    thal_version_list_release(&list);
    self->is_missing = thal_repository_failed_count(self->service->repository) > 0;
    return status;
}

static bool covers(const check *self, const thal_version *version)
{
    bool found = !self->name;
    for (size_t i = 0; i < self->count && !found; i++)
        found = self->versions[i] == version;
    return found;
}

static thal_status add_model(check *self, const char *name, int64_t number)
{
    thal_service *service = self->service;
    thal_version *version;
    thal_status_free(thal_repository_acquire(service->repository, name, number, &version));
    if (version && !covers(self, version))
        return add_version(self, version);
    if (version)
        thal_pins_remove(&version->pins);
    else if (service->options.models.on_demand && !self->may_block)
        self->needs_to_block = true;
    else
        self->is_missing = !thal_repository_can_demand(service->repository, name);
    return THAL_OK;
}

static thal_status gather(check *self)
{
    THAL_TRY(self->name ? add_model(self, self->name, self->number) : add_all(self));
    for (size_t i = 0; i < self->count; i++) {
        const thal_version *version = self->versions[i];
        for (size_t j = 0; j < version->dependencies.count && !self->is_missing; j++) {
            thal_dependency step = version->dependencies.items[j];
            THAL_TRY(add_model(self, step.name, step.number));
        }
    }
    return THAL_OK;
}

static void count_down(check *self)
{
    if (atomic_fetch_sub(&self->awaited, 1) > 1)
        return;
    bool ready = !self->status && !self->is_missing;
    for (size_t i = 0; i < self->count && ready; i++)
        ready = !self->versions[i]->model || thal_model_is_ready(self->versions[i]->model);
    release_versions(self);
    self->callback(self->context, self->status, ready);
    thal_arena_deinit(&self->arena);
    free(self);
}

static void on_answer(thal_task *task)
{
    count_down(THAL_CONTAINER(task, waiter, task)->check);
}

static thal_status ask_probes(check *self)
{
    for (size_t i = 0; i < self->count; i++) {
        const thal_model *model = self->versions[i]->model;
        if (!model || !model->probe)
            continue;
        waiter *next = THAL_ARENA_NEW(&self->arena, waiter, 1);
        if (!next)
            return thal_fail_memory();
        *next = (waiter){.task.run = on_answer, .check = self};
        atomic_fetch_add(&self->awaited, 1);
        thal_probe_ask(model->probe, &next->task, self->name != NULL);
    }
    return THAL_OK;
}

static void run(thal_task *task)
{
    check *self = THAL_CONTAINER(task, check, task);
    self->status = gather(self);
    bool is_open = !self->status && !self->is_missing;
    if (is_open && self->needs_to_block) {
        /* Only the disk can tell whether a model would be loaded on demand. */
        release_versions(self);
        self->needs_to_block = false;
        self->may_block = true;
        thal_pool_submit(self->service->call_pool, task);
        return;
    }
    if (is_open)
        self->status = ask_probes(self);
    count_down(self);
}

static void start(thal_service *service, const char *name, int64_t number, bool may_block,
                  thal_readiness_callback *callback, void *context)
{
    check *self = malloc(sizeof *self);
    if (!self) {
        callback(context, thal_fail_memory(), false);
        return;
    }
    *self = (check){.service = service,
                    .name = name,
                    .number = number,
                    .callback = callback,
                    .context = context,
                    .task.run = run,
                    .may_block = may_block,
                    .awaited = 1};
    run(&self->task);
}

void thal_readiness_ask(thal_service *service, const char *name, int64_t number,
                        thal_readiness_callback *callback, void *context)
{
    start(service, name, number, false, callback, context);
}

typedef struct verdict {
    thal_latch given;
    bool ready;
} verdict;

static void on_verdict(void *context, thal_status status, bool ready)
{
    verdict *self = context;
    thal_status_free(status);
    self->ready = ready;
    thal_latch_count_down(&self->given);
}

bool thal_service_model_is_ready(thal_service *service, const char *name, int64_t number)
{
    verdict result = {0};
    thal_latch_init(&result.given, 1);
    start(service, name, number, true, on_verdict, &result);
    thal_latch_wait(&result.given, THAL_NEVER);
    thal_latch_deinit(&result.given);
    return result.ready;
}
