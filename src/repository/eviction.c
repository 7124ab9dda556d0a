/* Unloads idle models to keep within --model-memory-budget. */
#include "repository/catalog.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/log.h"

#include <inttypes.h>

/* When it last had a request, or THAL_NEVER if it may not be unloaded now. With the lock held. */
static uint64_t idle_since(const thal_entry *entry, uint64_t epoch)
{
    if (!entry->serving.count || entry->requested || entry->loading || entry->epoch == epoch ||
        thal_catalog_find_demand(entry->repository, entry->name))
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

thal_status thal_evict_to_fit(thal_repository *repository, uint64_t epoch, uint64_t bytes)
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
        /* Choose again, since another operation may have needed it before we locked it. */
        if (choose_victim(repository, epoch, bytes) == victim) {
            thal_log(THAL_LOG_INFO, "unloading '%s', the least recently used model, to free memory",
                     victim->name);
            thal_entry_withdraw(victim, false);
        }
        pthread_mutex_unlock(&victim->operation);
    }
    return THAL_OK;
}
