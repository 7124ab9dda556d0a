/* Plans ensembles again when the models that they use change. */
#include "repository/catalog.h"
#include "repository/sequence_steps.h"

#include "base/checked.h"

#include <inttypes.h>

typedef struct step_search {
    thal_repository *repository;
    const thal_load_chain *chain;
    thal_arena arena;
    thal_name_map acyclic; /* The entries that are known to lead to no cycle. */
} step_search;

bool thal_load_chain_has(const thal_load_chain *chain, const char *name)
{
    while (chain && strcmp(chain->name, name) != 0)
        chain = chain->from;
    return chain != NULL;
}

size_t thal_load_chain_length(const thal_load_chain *chain)
{
    size_t length = 1;
    for (const thal_load_chain *each = chain->from; each; each = each->from)
        length++;
    return length;
}

static thal_status fail_cycle(const thal_load_chain *chain, const char *start)
{
    const char *names[THAL_MAX_CALL_DEPTH + 1];
    size_t count = 0;
    for (; count < THAL_MAX_CALL_DEPTH && strcmp(chain->name, start) != 0; chain = chain->from)
        names[count++] = chain->name;
    thal_text path = {0};
    while (count)
        thal_text_printf(&path, "'%s' -> ", names[--count]);
    thal_status status =
        thal_fail(THAL_INVALID_ARG,
                  "ensembles use each other in a cycle: '%s' -> %s'%s'; remove one of these steps",
                  start, thal_text_string(&path), start);
    thal_text_deinit(&path);
    return status;
}

static thal_status explain_step(const thal_repository *repository, thal_dependency step,
                                const thal_load_chain *chain)
{
    const thal_entry *entry = thal_catalog_find(repository, step.name);
    const char *nearest = entry ? NULL : thal_catalog_nearest(repository, step.name);
    if (nearest && !thal_load_chain_has(chain, nearest))
        return thal_fail(THAL_NOT_FOUND, "there is no such model; did you mean '%s'?", nearest);
    if (!entry)
        return thal_fail(THAL_NOT_FOUND, "there is no such model; add it to the ensemble's "
                                         "repository, and serve or check that whole repository");
    if (!entry->serving.count && !entry->failed.error)
        return thal_fail(THAL_UNAVAILABLE, "the model is not loaded; load it again");
    if (!entry->serving.count) {
        const char *reason = thal_status_message(entry->failed.error);
        return thal_fail(THAL_UNAVAILABLE, "the model failed to load, so fix that first: %.*s",
                         (int)strcspn(reason, THAL_CONFIG_SEPARATOR), reason);
    }
    return thal_fail(THAL_NOT_FOUND,
                     "the model serves versions %s, and not %" PRId64
                     "; write one of those, or model_version: -1 for the latest",
                     thal_shape_text(entry->serving.numbers, entry->serving.count).text,
                     step.number);
}

/* With the lock held. A cycle may pass through an ensemble that is already loaded, and so not show
 * in the configs that are being read. */
static thal_status check_no_cycle(step_search *search, /* NOLINT(misc-no-recursion) */
                                  const char *step, const thal_load_chain *chain)
{
    if (thal_load_chain_has(chain, step))
        return fail_cycle(chain, step);
    thal_entry *entry = thal_catalog_find(search->repository, step);
    if (!entry || thal_load_chain_length(chain) > THAL_MAX_CALL_DEPTH ||
        thal_name_map_get(&search->acyclic, thal_view_of(step)))
        return THAL_OK;
    const thal_dependencies *inner = &entry->serving.dependencies;
    for (size_t i = 0; i < inner->count; i++)
        THAL_TRY(check_no_cycle(search, inner->items[i].name, &(thal_load_chain){step, chain}));
    if (!thal_name_map_put(&search->acyclic, &search->arena, entry->name, entry))
        return thal_fail_memory();
    return THAL_OK;
}

static thal_status acquire_step(void *context, thal_dependency step, thal_version **out_version)
{
    step_search *search = context;
    thal_repository *repository = search->repository;
    *out_version = NULL;
    pthread_rwlock_rdlock(&repository->lock);
    thal_status cycle = check_no_cycle(search, step.name, search->chain);
    pthread_rwlock_unlock(&repository->lock);
    THAL_TRY(cycle);
    thal_status_free(thal_repository_acquire(repository, step.name, step.number, out_version));
    if (*out_version)
        return THAL_OK;
    pthread_rwlock_rdlock(&repository->lock);
    thal_status status = explain_step(repository, step, search->chain);
    pthread_rwlock_unlock(&repository->lock);
    return status;
}

void thal_entry_plan(thal_entry *entry, const thal_origin *origin, const thal_load_chain *chain,
                     thal_load *out_load)
{
    step_search search = {.repository = entry->repository,
                          .chain = &(thal_load_chain){entry->name, chain}};
    thal_loader loader = entry->repository->loader;
    loader.steps = (thal_step_finder){acquire_step, &search};
    thal_loader_load(&loader, origin, &entry->serving, out_load);
    thal_arena_deinit(&search.arena);
}

/* A null `name` stands for any step. */
static bool uses(const thal_load *load, const char *name)
{
    for (size_t i = 0; i < load->dependencies.count; i++) {
        if (!name || strcmp(load->dependencies.items[i].name, name) == 0)
            return true;
    }
    return false;
}

void thal_claim_init(thal_claim *claim, thal_repository *repository, thal_load *postponed)
{
    claim->postponed = *postponed;
    *postponed = (thal_load){0};
    pthread_rwlock_wrlock(&repository->lock);
    thal_list_insert(&repository->claims, &claim->link);
    pthread_rwlock_unlock(&repository->lock);
}

void thal_claim_deinit(thal_claim *claim, thal_repository *repository)
{
    if (!claim->postponed.postponed)
        return;
    pthread_rwlock_wrlock(&repository->lock);
    thal_list_remove(&claim->link);
    pthread_rwlock_unlock(&repository->lock);
    thal_load_deinit(&claim->postponed);
}

bool thal_entry_is_a_step(const thal_entry *entry)
{
    thal_repository *repository = entry->repository;
    THAL_LIST_EACH (link, &repository->claims) {
        if (uses(&THAL_CONTAINER(link, thal_claim, link)->postponed, entry->name))
            return true;
    }
    for (size_t i = 0; i < repository->count; i++) {
        if (uses(&repository->entries[i]->serving, entry->name))
            return true;
    }
    return false;
}

/* The ensemble's last load that names the step, if it should follow that step. */
static const thal_load *load_using(const thal_entry *entry, const char *step)
{
    if (!entry->wanted || entry->loading)
        return NULL;
    return uses(&entry->failed, step) ? &entry->failed
                                      : (uses(&entry->serving, step) ? &entry->serving : NULL);
}

/* Under either lock. Marks an ensemble whose load is in progress to be planned again: the load may
 * have seen the old step, or may fail and leave a version that uses the step serving. */
static void note_if_missed(thal_entry *entry, const char *step)
{
    if (entry->loading && (atomic_load(&entry->is_planning) || uses(&entry->serving, step)))
        atomic_store(&entry->missed_step, true);
}

static bool serves(const thal_entry *entry, int64_t number)
{
    for (size_t i = 0; entry && i < entry->serving.count; i++) {
        if (number == THAL_LATEST_VERSION || entry->serving.numbers[i] == number)
            return true;
    }
    return false;
}

static bool lacks_a_step(const thal_entry *entry)
{
    const thal_dependencies *steps = &entry->serving.dependencies;
    bool lacks = false;
    pthread_rwlock_rdlock(&entry->repository->lock);
    for (size_t i = 0; i < steps->count && !lacks; i++) {
        const thal_entry *step = thal_catalog_find(entry->repository, steps->items[i].name);
        lacks = !serves(step, steps->items[i].number);
    }
    pthread_rwlock_unlock(&entry->repository->lock);
    return lacks;
}

static thal_status acquire_serving(void *repository, thal_dependency step,
                                   thal_version **out_version)
{
    return thal_repository_acquire(repository, step.name, step.number, out_version);
}

static bool repeats_a_sequence_model(const thal_entry *entry)
{
    step_search search = {.repository = entry->repository,
                          .chain = &(thal_load_chain){entry->name, NULL}};
    thal_step_finder finder = {acquire_step, &search};
    bool repeats = false;
    for (size_t i = 0; i < entry->serving.count && !repeats; i++) {
        thal_status status = thal_sequence_steps_check(&finder, entry->serving.versions[i]->config);
        repeats = status;
        thal_status_free(status);
    }
    thal_arena_deinit(&search.arena);
    return repeats;
}

/* An ensemble that has lost a step, or the version that it names, stops serving until that returns.
 * So does one whose answers would be wrong, because it now uses a sequence model twice.
 * After any other failure it keeps its plan, which may still suit some requests. */
static bool plan_again(thal_entry *entry, const char *step)
{
    pthread_mutex_lock(&entry->operation);
    note_if_missed(entry, step);
    const thal_load *last = load_using(entry, step);
    bool changed = false;
    if (last) {
        thal_load load;
        thal_entry_plan(entry, &last->origin, NULL, &load);
        bool lost_a_step = load.error && lacks_a_step(entry);
        load.lost_a_step = lost_a_step || (load.error && last->lost_a_step);
        bool is_stranded = lost_a_step || (load.error && repeats_a_sequence_model(entry));
        changed = thal_entry_commit(entry, &load) || is_stranded;
        if (is_stranded) {
            pthread_rwlock_wrlock(&entry->repository->lock);
            entry->excused = true;
            pthread_rwlock_unlock(&entry->repository->lock);
            thal_entry_withdraw(entry, true);
        }
    }
    pthread_mutex_unlock(&entry->operation);
    return changed;
}

bool thal_entry_catch_up(thal_entry *entry)
{
    return atomic_exchange(&entry->missed_step, false) && plan_again(entry, NULL);
}

thal_status thal_repository_check_steps(thal_repository *repository, thal_version *ensemble)
{
    uint64_t swaps = atomic_load(&repository->sequence_swaps);
    if (atomic_load(&ensemble->checked_swaps) == swaps)
        return THAL_OK;
    thal_step_finder finder = {acquire_serving, repository};
    THAL_TRY(thal_sequence_steps_check(&finder, ensemble->config));
    atomic_store(&ensemble->checked_swaps, swaps);
    return THAL_OK;
}

/* A model whose dependents are still to follow it. */
typedef struct change {
    thal_load_chain chain;
    struct change *next;
} change;

/* Adds the entry to the changes after `current`, unless it is among them. */
static void add_change(thal_entry *entry, change *current, /* NOLINT(misc-no-recursion) */
                       thal_arena *arena)
{
    change *last = current;
    for (; last->next; last = last->next) {
        if (last->next->chain.name == entry->name)
            return;
    }
    thal_load_chain chain = {entry->name, &current->chain};
    last->next = THAL_ARENA_NEW(arena, change, 1);
    if (last->next)
        last->next->chain = chain;
    else
        thal_dependents_update(entry->repository, &chain);
}

/* Breadth first, since ensembles that share inner ones have far more paths than steps. No name is
 * in a chain twice, and no chain is longer than the depth that ensembles may have. */
void thal_dependents_update(thal_repository *repository, /* NOLINT(misc-no-recursion) */
                            const thal_load_chain *chain)
{
    thal_arena arena = {0};
    change first = {.chain = *chain};
    for (change *each = &first; each && thal_load_chain_length(&each->chain) <= THAL_MAX_CALL_DEPTH;
         each = each->next) {
        const char *step = each->chain.name;
        for (thal_entry *entry = NULL; (entry = thal_catalog_next(repository, entry));) {
            if (thal_load_chain_has(&each->chain, entry->name))
                continue;
            pthread_rwlock_rdlock(&repository->lock);
            note_if_missed(entry, step);
            bool follows = load_using(entry, step);
            pthread_rwlock_unlock(&repository->lock);
            if (follows && plan_again(entry, step))
                add_change(entry, each, &arena);
        }
    }
    thal_arena_deinit(&arena);
}
