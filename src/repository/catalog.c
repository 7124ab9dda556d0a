/* Finds models and versions by name, and pins them. */
#include "repository/catalog.h"

#include "base/checked.h"
#include "base/spelling.h"

#include <inttypes.h>
#include <stdlib.h>

/* The first place whose name is not before `name`. */
static size_t place_of(const thal_repository *repository, const char *name)
{
    size_t low = 0;
    for (size_t high = repository->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(repository->entries[middle]->name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

thal_entry *thal_catalog_find(const thal_repository *repository, const char *name)
{
    size_t place = place_of(repository, name);
    bool found = place < repository->count && strcmp(repository->entries[place]->name, name) == 0;
    return found ? repository->entries[place] : NULL;
}

thal_demand *thal_catalog_find_demand(const thal_repository *repository, const char *name)
{
    THAL_LIST_EACH (link, &repository->demands) {
        thal_demand *each = THAL_CONTAINER(link, thal_demand, link);
        if (strcmp(each->name, name) == 0)
            return each;
    }
    return NULL;
}

thal_entry *thal_catalog_look_up(thal_repository *repository, const char *name)
{
    pthread_rwlock_rdlock(&repository->lock);
    thal_entry *entry = thal_catalog_find(repository, name);
    pthread_rwlock_unlock(&repository->lock);
    return entry;
}

thal_entry *thal_catalog_next(thal_repository *repository, const thal_entry *entry)
{
    pthread_rwlock_rdlock(&repository->lock);
    size_t place = entry ? place_of(repository, entry->name) + 1 : 0;
    thal_entry *next = place < repository->count ? repository->entries[place] : NULL;
    pthread_rwlock_unlock(&repository->lock);
    return next;
}

static thal_entry *insert(thal_repository *repository, const char *name)
{
    thal_entry **entries = reallocarray(repository->entries, repository->count + 1, sizeof(void *));
    if (!entries)
        return NULL;
    repository->entries = entries;
    size_t size = strlen(name) + 1;
    thal_entry *entry = calloc(1, sizeof *entry + size);
    if (!entry)
        return NULL;
    memcpy(entry->name, name, size);
    entry->repository = repository;
    pthread_mutex_init(&entry->operation, NULL);
    thal_list_init(&entry->retiring);
    size_t place = place_of(repository, name);
    memmove(entries + place + 1, entries + place, (repository->count++ - place) * sizeof(void *));
    return entries[place] = entry;
}

thal_entry *thal_catalog_add(thal_repository *repository, const char *name)
{
    thal_entry *entry = thal_catalog_look_up(repository, name);
    if (entry)
        return entry;
    pthread_rwlock_wrlock(&repository->lock);
    entry = thal_catalog_find(repository, name);
    if (!entry)
        entry = insert(repository, name);
    pthread_rwlock_unlock(&repository->lock);
    return entry;
}

static const char *why_not_loaded(const thal_entry *entry)
{
    if (entry->loading)
        return "it is still loading";
    if (entry->failed.error)
        return thal_status_message(entry->failed.error);
    return entry->unloaded_count ? "unloaded" : "it is not loaded";
}

const char *thal_catalog_nearest(const thal_repository *repository, const char *name)
{
    thal_spelling spelling = {.typed = name};
    for (size_t i = 0; i < repository->count; i++)
        thal_spelling_offer(&spelling, repository->entries[i]->name);
    return spelling.best;
}

static thal_status fail_unknown(const thal_repository *repository, const char *name)
{
    bool is_explicit = repository->options.mode == THAL_CONTROL_EXPLICIT;
    const char *nearest = thal_catalog_nearest(repository, name);
    if (!nearest && repository->count == 1 && !is_explicit)
        nearest = repository->entries[0]->name;
    if (nearest)
        return thal_fail(THAL_NOT_FOUND,
                         "Request for unknown model: '%s' is not found; did you mean '%s'?", name,
                         nearest);
    return thal_fail(THAL_NOT_FOUND,
                     "Request for unknown model: '%s' is not found; POST /v2/repository/index "
                     "lists the models%s",
                     name, is_explicit ? ", and /v2/repository/models/NAME/load loads one" : "");
}

static bool has_number(const int64_t *numbers, size_t count, int64_t number)
{
    for (size_t i = 0; i < count; i++) {
        if (numbers[i] == number)
            return true;
    }
    return false;
}

static thal_status fail_version(const thal_entry *entry, int64_t number)
{
    const thal_load *serving = &entry->serving;
    bool failed = has_number(entry->failed.numbers, entry->failed.count, number);
    if (failed || has_number(entry->unloaded, entry->unloaded_count, number))
        return thal_fail(
            THAL_UNAVAILABLE,
            "Request for unknown model: '%s' version %" PRId64 " is not at ready state: %s",
            entry->name, number, failed ? thal_status_message(entry->failed.error) : "unloaded");
    if (!serving->count)
        return thal_fail(THAL_NOT_FOUND,
                         "Request for unknown model: '%s' has no available versions: %s",
                         entry->name, why_not_loaded(entry));
    return thal_fail(THAL_NOT_FOUND,
                     "Request for unknown model: '%s' version %" PRId64
                     " is not found; its version_policy serves %s",
                     entry->name, number, thal_shape_text(serving->numbers, serving->count).text);
}

static bool is_asked_for(const thal_version *version, int64_t number)
{
    return number == THAL_LATEST_VERSION || number == version->number;
}

/* Pins the version if the request continues one of its sequences. */
static bool try_continue(thal_version *version, int64_t number, const thal_request_body *body)
{
    if (!is_asked_for(version, number) || !thal_pins_try_add(&version->pins))
        return false;
    thal_scheduler *scheduler = version->scheduler;
    if (scheduler->continues && scheduler->continues(scheduler, body))
        return true;
    thal_pins_remove(&version->pins);
    return false;
}

static thal_version *pin_for_sequence(const thal_entry *entry, int64_t number,
                                      const thal_request_body *body)
{
    for (size_t i = entry->serving.count; i-- > 0;) {
        if (try_continue(entry->serving.versions[i], number, body))
            return entry->serving.versions[i];
    }
    THAL_LIST_EACH (link, &entry->retiring) {
        thal_version *version = THAL_CONTAINER(link, thal_version, retiring_link);
        if (try_continue(version, number, body))
            return version;
    }
    return NULL;
}

static thal_version *pin_serving(const thal_entry *entry, int64_t number)
{
    for (size_t i = entry->serving.count; i-- > 0;) {
        thal_version *version = entry->serving.versions[i];
        if (is_asked_for(version, number)) {
            thal_pins_add(&version->pins);
            return version;
        }
    }
    return NULL;
}

static bool may_continue(const thal_request_body *body)
{
    return body && (body->sequence_id || body->sequence_name) &&
           !(body->sequence_flags & THAL_SEQUENCE_START);
}

thal_version *thal_repository_follow(thal_repository *repository, const thal_request_body *body)
{
    if (!may_continue(body))
        return NULL;
    pthread_rwlock_rdlock(&repository->lock);
    const thal_entry *entry = thal_catalog_find(repository, body->model_name);
    thal_version *version = entry ? pin_for_sequence(entry, body->model_version, body) : NULL;
    pthread_rwlock_unlock(&repository->lock);
    return version;
}

thal_status thal_repository_route(thal_repository *repository, const char *name, int64_t number,
                                  const thal_request_body *body, thal_version **out_version)
{
    pthread_rwlock_rdlock(&repository->lock);
    const thal_entry *entry = thal_catalog_find(repository, name);
    *out_version = entry && may_continue(body) ? pin_for_sequence(entry, number, body) : NULL;
    if (entry && !*out_version)
        *out_version = pin_serving(entry, number);
    thal_status status = *out_version ? THAL_OK
                         : entry      ? fail_version(entry, number)
                                      : fail_unknown(repository, name);
    pthread_rwlock_unlock(&repository->lock);
    return status;
}

void thal_repository_supersede(thal_repository *repository, const thal_version *taker,
                               int64_t number, const thal_request_body *body)
{
    pthread_rwlock_rdlock(&repository->lock);
    const thal_entry *entry = thal_catalog_find(repository, body->model_name);
    THAL_LIST_EACH (link, &entry->retiring) {
        thal_version *version = THAL_CONTAINER(link, thal_version, retiring_link);
        if (version == taker || !try_continue(version, number, body))
            continue;
        version->scheduler->end_sequence(version->scheduler, body);
        thal_pins_remove(&version->pins);
    }
    pthread_rwlock_unlock(&repository->lock);
}

thal_status thal_repository_acquire(thal_repository *repository, const char *name, int64_t number,
                                    thal_version **out_version)
{
    return thal_repository_route(repository, name, number, NULL, out_version);
}

static thal_status pin_entries(thal_entry *const *entries, size_t count, thal_version_list *list)
{
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += entries[i]->serving.count;
    list->versions = calloc(total + 1, sizeof(thal_version *));
    if (!list->versions)
        return thal_fail_memory();
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < entries[i]->serving.count; j++) {
            thal_version *version = list->versions[list->count++] = entries[i]->serving.versions[j];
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
    thal_entry *entry = name ? thal_catalog_find(repository, name) : NULL;
    thal_status status = !name    ? pin_entries(repository->entries, repository->count, out_list)
                         : !entry ? fail_unknown(repository, name)
                         : entry->serving.count ? pin_entries(&entry, 1, out_list)
                                                : fail_version(entry, THAL_LATEST_VERSION);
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
    for (size_t i = 0; i < repository->count; i++) {
        const thal_entry *entry = repository->entries[i];
        count += entry->failed.error && !entry->serving.count && !entry->excused;
    }
    pthread_rwlock_unlock(&repository->lock);
    return count;
}
