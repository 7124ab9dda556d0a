#include "repository/sequence_steps.h"

#include "repository/version.h"
#include "schedule/ensemble/check.h"

#include <inttypes.h>

/* A version that the search has come to. It is looked into only once. */
typedef struct visit {
    size_t step;                /* The ensemble's step that first led to it. */
    const char *sequence_model; /* Itself, or one that it uses. NULL if there is none. */
} visit;

typedef struct search {
    const thal_step_finder *finder;
    const thal_config *config;
    size_t step;
    thal_arena arena;
    thal_name_map visits;
} search;

static thal_status fail_repeated(const search *self, const visit *first)
{
    return thal_ensemble_fail(self->config, self->step, "model_name",
                              "it uses the sequence model '%s', which step %zu has already used; "
                              "each use would restart and end the other's sequences, so copy the "
                              "model under another name for one of them",
                              first->sequence_model, first->step);
}

// NOLINTBEGIN(misc-no-recursion): the depth is capped at THAL_MAX_CALL_DEPTH.

static thal_status visit_steps(search *self, const thal_config *config, unsigned depth,
                               visit *owner);

static thal_status visit_version(search *self, const thal_version *version, unsigned depth,
                                 visit *user)
{
    const thal_config *config = version->config;
    const char *key = thal_arena_printf(&self->arena, "%s/%" PRId64, config->name, version->number);
    if (!key)
        return thal_fail_memory();
    visit *found = thal_name_map_get(&self->visits, thal_view_of(key));
    if (found)
        return found->sequence_model ? fail_repeated(self, found) : THAL_OK;
    found = THAL_ARENA_NEW(&self->arena, visit, 1);
    if (!found || !thal_name_map_put(&self->visits, &self->arena, key, found))
        return thal_fail_memory();
    found->step = self->step;
    if (thal_config_keeps_sequences(config)) {
        found->sequence_model = thal_arena_string(&self->arena, config->name);
        if (!found->sequence_model)
            return thal_fail_memory();
    } else if (depth < THAL_MAX_CALL_DEPTH) {
        THAL_TRY(visit_steps(self, config, depth + 1, found));
    }
    if (found->sequence_model)
        user->sequence_model = found->sequence_model;
    return THAL_OK;
}

static thal_status visit_steps(search *self, const thal_config *config, unsigned depth,
                               visit *owner)
{
    for (size_t number = 1, count = thal_steps_count(config); number <= count; number++) {
        if (!depth)
            self->step = number;
        thal_dependency step = thal_steps_read(config, number, &self->arena);
        if (!step.name)
            return thal_fail_memory();
        thal_version *version;
        thal_status_free(self->finder->acquire(self->finder->context, step, &version));
        if (!version)
            continue;
        thal_status status = visit_version(self, version, depth, owner);
        thal_pins_remove(&version->pins);
        THAL_TRY(status);
    }
    return THAL_OK;
}

// NOLINTEND(misc-no-recursion)

thal_status thal_sequence_steps_check(const thal_step_finder *finder, const thal_config *config)
{
    search self = {.finder = finder, .config = config};
    thal_status status = visit_steps(&self, config, 0, &(visit){0});
    thal_arena_deinit(&self.arena);
    return status;
}
