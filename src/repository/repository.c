#include "repository/repository.h"

#include "base/checked.h"
#include "base/spelling.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct entry {
    thal_task task;
    thal_location location;
    thal_load load; /* Zeroed while the model is loading, and once it is unloaded. */
    thal_repository *repository;
} entry;

struct thal_repository {
    thal_loader loader;
    thal_arena arena;
    pthread_rwlock_t lock;
    entry *entries; /* Sorted by name. */
    size_t count;
};

thal_status thal_repository_create(const thal_loader *loader, thal_repository **out_repository)
{
    thal_repository *repository = *out_repository = calloc(1, sizeof *repository);
    if (!repository)
        return thal_fail_memory();
    repository->loader = *loader;
    pthread_rwlock_init(&repository->lock, NULL);
    return THAL_OK;
}

/* Puts `load` in place and unloads what was there. */
static void replace_load(entry *model, thal_load load)
{
    pthread_rwlock_wrlock(&model->repository->lock);
    thal_load before = model->load;
    model->load = load;
    pthread_rwlock_unlock(&model->repository->lock);
    thal_load_deinit(&before);
}

static void load_entry(thal_task *task)
{
    entry *model = THAL_CONTAINER(task, entry, task);
    thal_load load;
    thal_loader_load(&model->repository->loader, &model->location, &load);
    replace_load(model, load);
}

static void unload_entry(thal_task *task)
{
    replace_load(THAL_CONTAINER(task, entry, task), (thal_load){0});
}

static void for_each_in_parallel(thal_repository *repository, size_t thread_count,
                                 void (*run)(thal_task *task))
{
    thal_pool *pool = NULL;
    if (repository->count > 1)
        thal_status_free(thal_pool_create("loader", thread_count, &pool));
    for (size_t i = 0; i < repository->count; i++) {
        thal_task *task = &repository->entries[i].task;
        task->run = run;
        if (pool)
            thal_pool_submit(pool, task);
        else
            run(task);
    }
    thal_pool_destroy(pool);
}

void thal_repository_unload_all(thal_repository *repository)
{
    enum {
        UNLOAD_THREADS = 8
    };
    for_each_in_parallel(repository, UNLOAD_THREADS, unload_entry);
}

void thal_repository_destroy(thal_repository *repository)
{
    if (!repository)
        return;
    for (size_t i = 0; i < repository->count; i++)
        thal_load_deinit(&repository->entries[i].load);
    pthread_rwlock_destroy(&repository->lock);
    thal_arena_deinit(&repository->arena);
    free(repository);
}

static int compare_name(const void *name, const void *model)
{
    return strcmp(name, ((const entry *)model)->location.name);
}

static entry *find(const thal_repository *repository, const char *name)
{
    if (!repository->count)
        return NULL;
    return bsearch(name, repository->entries, repository->count, sizeof(entry), compare_name);
}

static bool is_loaded(const entry *model)
{
    return model->load.count && !model->load.error;
}

static const char *why_not_loaded(const entry *model)
{
    return model->load.error ? thal_status_message(model->load.error) : "it is not loaded";
}

static thal_spelling nearest_name(const thal_repository *repository, const char *name)
{
    thal_spelling spelling = {.typed = name};
    for (size_t i = 0; i < repository->count; i++)
        thal_spelling_offer(&spelling, repository->entries[i].location.name);
    return spelling;
}

static thal_status fail_unknown(const thal_repository *repository, const char *name)
{
    thal_spelling spelling = nearest_name(repository, name);
    if (!spelling.best && repository->count == 1)
        spelling.best = repository->entries[0].location.name;
    if (spelling.best)
        return thal_fail(THAL_NOT_FOUND,
                         "Request for unknown model: '%s' is not found; did you mean '%s'?", name,
                         spelling.best);
    return thal_fail(THAL_NOT_FOUND,
                     "Request for unknown model: '%s' is not found; POST /v2/repository/index "
                     "lists the models",
                     name);
}

static thal_status find_version(const thal_repository *repository, const char *name, int64_t number,
                                thal_version **out_version)
{
    const entry *model = find(repository, name);
    if (!model)
        return fail_unknown(repository, name);
    const thal_load *load = &model->load;
    for (size_t i = load->count; i-- > 0;) {
        if (load->versions[i] && (number == THAL_LATEST_VERSION || number == load->numbers[i])) {
            *out_version = load->versions[i];
            return THAL_OK;
        }
        if (number == load->numbers[i])
            return thal_fail(THAL_UNAVAILABLE,
                             "Request for unknown model: '%s' version %" PRId64
                             " is not at ready state: %s",
                             name, number, why_not_loaded(model));
    }
    if (!is_loaded(model))
        return thal_fail(THAL_NOT_FOUND,
                         "Request for unknown model: '%s' has no available versions: %s", name,
                         why_not_loaded(model));
    return thal_fail(THAL_NOT_FOUND,
                     "Request for unknown model: '%s' version %" PRId64
                     " is not found; its version_policy serves %s",
                     name, number, thal_shape_text(load->numbers, load->count).text);
}

thal_status thal_repository_acquire(thal_repository *repository, const char *name, int64_t number,
                                    thal_version **out_version)
{
    *out_version = NULL;
    pthread_rwlock_rdlock(&repository->lock);
    thal_status status = find_version(repository, name, number, out_version);
    if (*out_version)
        thal_pins_add(&(*out_version)->pins);
    pthread_rwlock_unlock(&repository->lock);
    return status;
}

/* The first of an ensemble's steps that is itself an ensemble yet to be loaded, or NULL. */
static entry *awaited_by(const entry *ensemble)
{
    const thal_dependencies *steps = &ensemble->load.dependencies;
    for (size_t i = 0; i < steps->count; i++) {
        entry *step = find(ensemble->repository, steps->items[i].name);
        if (step && step->load.postponed)
            return step;
    }
    return NULL;
}

static thal_status fail_cycle(const entry *start)
{
    thal_text path = {0};
    const entry *at = start;
    for (size_t i = 0; at && i < start->repository->count && (!i || at != start); i++) {
        thal_text_printf(&path, "'%s' -> ", at->location.name);
        at = awaited_by(at);
    }
    thal_status status = thal_fail(
        THAL_INVALID_ARG, "ensembles use each other in a cycle: %s'%s'; remove one of these steps",
        thal_text_string(&path), start->location.name);
    thal_text_deinit(&path);
    return status;
}

static thal_status explain_step(const thal_repository *repository, thal_dependency step)
{
    const entry *model = find(repository, step.name);
    if (!model) {
        const char *nearest = nearest_name(repository, step.name).best;
        return nearest
                   ? thal_fail(THAL_NOT_FOUND, "there is no such model; did you mean '%s'?",
                               nearest)
                   : thal_fail(
                         THAL_NOT_FOUND,
                         "there is no such model; add it to a repository that this server serves");
    }
    if (model->load.postponed)
        return fail_cycle(model);
    if (!is_loaded(model))
        return thal_fail(THAL_UNAVAILABLE, "the model failed to load, so fix that first: %s",
                         why_not_loaded(model));
    return thal_fail(THAL_NOT_FOUND,
                     "the model serves versions %s, and not %" PRId64
                     "; write one of those, or model_version: -1 for the latest",
                     thal_shape_text(model->load.numbers, model->load.count).text, step.number);
}

static thal_status acquire_step(void *context, thal_dependency step, thal_version **out_version)
{
    thal_repository *repository = context;
    thal_status_free(thal_repository_acquire(repository, step.name, step.number, out_version));
    if (*out_version)
        return THAL_OK;
    pthread_rwlock_rdlock(&repository->lock);
    thal_status status = explain_step(repository, step);
    pthread_rwlock_unlock(&repository->lock);
    return status;
}

/* Planning is quick, so this needs no pool. Following what an ensemble waits for ends at one that
 * can load, or else inside a cycle, where loading fails and says so. */
static void load_ensembles(thal_repository *repository)
{
    thal_loader loader = repository->loader;
    loader.steps = (thal_step_finder){acquire_step, repository};
    for (size_t i = 0; i < repository->count; i++) {
        while (repository->entries[i].load.postponed) {
            entry *next = &repository->entries[i];
            for (size_t hops = 0; hops < repository->count && awaited_by(next); hops++)
                next = awaited_by(next);
            thal_load load;
            thal_loader_load(&loader, &next->location, &load);
            replace_load(next, load);
        }
    }
}

thal_status thal_repository_load_all(thal_repository *repository, const char *const *paths,
                                     size_t path_count, bool loose, uint32_t thread_count)
{
    thal_location *locations;
    size_t count;
    THAL_TRY(thal_scan_paths(&repository->arena, paths, path_count, loose, &locations, &count));
    entry *entries = THAL_ARENA_NEW(&repository->arena, entry, count);
    if (!entries)
        return thal_fail_memory();
    for (size_t i = 0; i < count; i++)
        entries[i] = (entry){.location = locations[i], .repository = repository};

    pthread_rwlock_wrlock(&repository->lock);
    repository->entries = entries;
    repository->count = count;
    pthread_rwlock_unlock(&repository->lock);
    for_each_in_parallel(repository, THAL_MAX(thread_count, 1), load_entry);
    load_ensembles(repository);
    return THAL_OK;
}

static thal_status pin_entries(const entry *entries, size_t count, thal_version_list *list)
{
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += entries[i].load.count;
    list->versions = calloc(total + 1, sizeof(thal_version *));
    if (!list->versions)
        return thal_fail_memory();
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; is_loaded(&entries[i]) && j < entries[i].load.count; j++) {
            thal_version *version = list->versions[list->count++] = entries[i].load.versions[j];
            thal_pins_add(&version->pins);
        }
    }
    return THAL_OK;
}

thal_status thal_repository_acquire_all(thal_repository *repository, const char *name,
                                        thal_version_list *out_list)
{
    *out_list = (thal_version_list){0};
    pthread_rwlock_rdlock(&repository->lock);
    thal_version *latest;
    thal_status status =
        name ? find_version(repository, name, THAL_LATEST_VERSION, &latest) : THAL_OK;
    if (!status)
        status = name ? pin_entries(find(repository, name), 1, out_list)
                      : pin_entries(repository->entries, repository->count, out_list);
    pthread_rwlock_unlock(&repository->lock);
    return status;
}

void thal_version_list_release(thal_version_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        thal_pins_remove(&list->versions[i]->pins);
    free(list->versions);
    *list = (thal_version_list){0};
}

size_t thal_repository_failed_count(thal_repository *repository)
{
    size_t count = 0;
    pthread_rwlock_rdlock(&repository->lock);
    for (size_t i = 0; i < repository->count; i++)
        count += !is_loaded(&repository->entries[i]);
    pthread_rwlock_unlock(&repository->lock);
    return count;
}

static void add_index_row(thal_pb index, const entry *model, const int64_t *number)
{
    thal_pb row = thal_pb_add_child(index, "models");
    thal_pb_set_string(row, "name", model->location.name);
    if (number) {
        char text[24];
        snprintf(text, sizeof text, "%" PRId64, *number);
        thal_pb_set_string(row, "version", text);
    }
    thal_pb_set_string(row, "state", is_loaded(model) ? "READY" : "UNAVAILABLE");
    if (!is_loaded(model))
        thal_pb_set_string(row, "reason", why_not_loaded(model));
}

void thal_repository_index(thal_repository *repository, bool only_ready, thal_pb out_index)
{
    pthread_rwlock_rdlock(&repository->lock);
    for (size_t i = 0; i < repository->count; i++) {
        const entry *model = &repository->entries[i];
        if (only_ready && !is_loaded(model))
            continue;
        if (!model->load.count)
            add_index_row(out_index, model, NULL);
        for (size_t j = 0; j < model->load.count; j++)
            add_index_row(out_index, model, &model->load.numbers[j]);
    }
    pthread_rwlock_unlock(&repository->lock);
}
