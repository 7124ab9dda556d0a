/* Puts versions into service and takes them out. */
#include "repository/catalog.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/log.h"
#include "os/os.h"

#include <inttypes.h>

static void remember_unloaded(thal_entry *entry, int64_t number)
{
    size_t kept = 0;
    for (size_t i = entry->unloaded_count == THAL_REMEMBERED_VERSIONS; i < entry->unloaded_count;
         i++) {
        if (entry->unloaded[i] != number)
            entry->unloaded[kept++] = entry->unloaded[i];
    }
    entry->unloaded[kept] = number;
    entry->unloaded_count = kept + 1;
}

static void retire(thal_task *task)
{
    thal_version *version = THAL_CONTAINER(task, thal_version, retiring_task);
    thal_entry *entry = version->entry;
    thal_repository *repository = entry->repository;
    int64_t number = version->number;
    uint32_t timeout_s = repository->options.drain_timeout_s;
    if (!thal_version_drain(version, thal_deadline(thal_now_ns(), timeout_s, THAL_NS_PER_S))) {
        thal_log(THAL_LOG_WARNING,
                 "cancelling what '%s' version %" PRId64 " still runs after %u s; raise "
                 "--model-drain-timeout-secs to wait longer",
                 entry->name, number, timeout_s);
        thal_version_cancel_all(version);
    }
    thal_version_unload(version);

    pthread_rwlock_wrlock(&repository->lock);
    thal_list_remove(&version->retiring_link);
    pthread_rwlock_unlock(&repository->lock);
    thal_version_destroy(version);
    if (!atomic_load(&repository->stopping))
        thal_os_trim_heap(); /* Otherwise the allocator keeps a model's weights for ever. */
    thal_log(THAL_LOG_INFO, "successfully unloaded '%s' version %" PRId64, entry->name, number);
}

static bool uses_any(const thal_version *version, const thal_name_set *names)
{
    for (size_t i = 0; i < version->dependencies.count; i++) {
        if (thal_name_set_may_have(names, version->dependencies.items[i].name))
            return true;
    }
    return version->model && thal_name_sets_may_meet(&version->model->callees, names);
}

/* Invalidates the cached responses of every model that has called this one, directly or not. The
 * lock is held, so a call that still finds the old version is from a request with an old key. */
static void outdate_callers(const thal_entry *changed)
{
    const thal_repository *repository = changed->repository;
    thal_name_set outdated = {0};
    for (bool grew = thal_name_set_add(&outdated, changed->name); grew;) {
        grew = false;
        for (size_t i = 0; i < repository->count; i++) {
            const thal_entry *entry = repository->entries[i];
            for (size_t j = 0; j < entry->serving.count; j++) {
                if (!uses_any(entry->serving.versions[j], &outdated))
                    continue;
                atomic_store(&entry->serving.versions[j]->cache_id, 0);
                grew |= thal_name_set_add(&outdated, entry->name);
            }
        }
    }
}

static void hurry(thal_version *version)
{
    if (!thal_pins_try_add(&version->pins))
        return;
    if (version->scheduler->hurry_sequences)
        version->scheduler->hurry_sequences(version->scheduler);
    thal_pins_remove(&version->pins);
}

/* Makes `load`, which it takes, the one that serves. */
static bool replace_serving(thal_entry *entry, thal_load *load, bool keep_failure)
{
    thal_repository *repository = entry->repository;
    thal_load before = entry->serving;
    thal_load failed = {0};
    bool changed = before.count != load->count;
    bool may_add_sequences = false;
    for (size_t i = 0; i < before.count; i++) {
        if (!thal_load_holds(load, before.versions[i]))
            thal_stats_withdraw(before.versions[i]->stats);
    }
    for (size_t i = 0; i < load->count; i++) {
        if (!thal_load_holds(&before, load->versions[i])) {
            thal_stats_publish(load->versions[i]->stats, load->versions[i]->load_duration_ns);
            changed = true;
            may_add_sequences |=
                !load->versions[i]->model || thal_config_keeps_sequences(load->versions[i]->config);
        }
    }

    pthread_rwlock_wrlock(&repository->lock);
    entry->serving = *load;
    atomic_fetch_add(&repository->sequence_swaps, may_add_sequences);
    entry->loading = false;
    if (!keep_failure) {
        failed = entry->failed;
        entry->failed = (thal_load){0};
        entry->wanted = load->count > 0;
        entry->requested &= entry->wanted;
    }
    for (size_t i = 0; i < before.count; i++) {
        thal_version *version = before.versions[i];
        if (!thal_load_holds(load, version)) {
            thal_list_insert(entry->retiring.next, &version->retiring_link);
            remember_unloaded(entry, version->number);
        }
    }
    if (changed && repository->loader.config.has_cache)
        outdate_callers(entry);
    pthread_rwlock_unlock(&repository->lock);

    for (size_t i = 0; i < before.count; i++) {
        thal_version *version = before.versions[i];
        if (thal_load_holds(load, version))
            continue;
        version->entry = entry;
        version->retiring_task.run = retire;
        version->scheduler->flush(version->scheduler);
        thal_pool_submit(repository->retirers, &version->retiring_task);
    }
    for (size_t i = 0; i < load->count && atomic_load(&repository->is_hurried); i++) {
        load->versions[i]->scheduler->flush(load->versions[i]->scheduler);
        hurry(load->versions[i]);
    }
    thal_load_deinit(&before);
    thal_load_deinit(&failed);
    return changed;
}

bool thal_entry_commit(thal_entry *entry, thal_load *load)
{
    if (!load->error)
        return replace_serving(entry, load, false);
    pthread_rwlock_wrlock(&entry->repository->lock);
    thal_load before = entry->failed;
    entry->failed = *load;
    entry->failed_ns = thal_now_ns();
    entry->loading = false;
    pthread_rwlock_unlock(&entry->repository->lock);
    thal_load_deinit(&before);
    return false;
}

void thal_entry_withdraw(thal_entry *entry, bool keep_failure)
{
    replace_serving(entry, &(thal_load){0}, keep_failure);
}

void thal_repository_hurry_sequences(thal_repository *repository)
{
    atomic_store(&repository->is_hurried, true);
    pthread_rwlock_rdlock(&repository->lock);
    for (size_t i = 0; i < repository->count; i++) {
        const thal_entry *entry = repository->entries[i];
        for (size_t j = 0; j < entry->serving.count; j++)
            hurry(entry->serving.versions[j]);
        THAL_LIST_EACH (link, &entry->retiring)
            hurry(THAL_CONTAINER(link, thal_version, retiring_link));
    }
    pthread_rwlock_unlock(&repository->lock);
}

void thal_entry_end_sequences(thal_entry *entry)
{
    pthread_rwlock_rdlock(&entry->repository->lock);
    THAL_LIST_EACH (link, &entry->retiring) {
        thal_version *version = THAL_CONTAINER(link, thal_version, retiring_link);
        if (!thal_pins_try_add(&version->pins))
            continue;
        if (version->scheduler->end_sequences)
            version->scheduler->end_sequences(version->scheduler);
        thal_pins_remove(&version->pins);
    }
    pthread_rwlock_unlock(&entry->repository->lock);
}
