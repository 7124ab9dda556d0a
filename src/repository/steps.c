#include "repository/steps.h"

#include "base/checked.h"
#include "repository/version.h"
#include "schedule/ensemble/check.h"

static size_t count_steps(const thal_config *config)
{
    return thal_pb_count(thal_pb_child(config->message, "ensemble_scheduling"), "step");
}

static thal_dependency read_step(const thal_config *config, size_t number, thal_arena *arena)
{
    thal_pb step = thal_ensemble_step(config, number);
    thal_view name = thal_pb_view(step, "model_name");
    return (thal_dependency){thal_arena_copy(arena, name.data, name.size),
                             thal_pb_int(step, "model_version")};
}

static bool is_listed(const thal_dependencies *list, thal_dependency step)
{
    for (size_t i = 0; i < list->count; i++) {
        if (list->items[i].number == step.number && strcmp(list->items[i].name, step.name) == 0)
            return true;
    }
    return false;
}

thal_status thal_steps_list(const thal_config *config, thal_arena *arena,
                            thal_dependencies *out_dependencies)
{
    size_t count = count_steps(config);
    thal_dependencies list = {THAL_ARENA_NEW(arena, thal_dependency, count), 0};
    if (!list.items)
        return thal_fail_memory();
    for (size_t number = 1; number <= count; number++) {
        thal_dependency step = read_step(config, number, arena);
        if (!step.name)
            return thal_fail_memory();
        if (!is_listed(&list, step))
            list.items[list.count++] = step;
    }
    *out_dependencies = list;
    return THAL_OK;
}

static thal_status acquire_step(const thal_step_finder *finder, thal_version *version,
                                size_t number, thal_arena *scratch, thal_version **out_step)
{
    thal_dependency step = read_step(version->config, number, scratch);
    if (!step.name)
        return thal_fail_memory();
    thal_status cause = finder->acquire(finder->context, step, out_step);
    if (cause) {
        thal_status status = thal_ensemble_fail(version->config, number, "model_name", "%s",
                                                thal_status_message(cause));
        thal_status_free(cause);
        return status;
    }
    version->nesting = THAL_MAX(version->nesting, (*out_step)->nesting + 1);
    if (version->nesting > THAL_MAX_CALL_DEPTH)
        return thal_ensemble_fail(version->config, number, "model_name",
                                  "ensembles are nested more than %d deep; list the inner ones' "
                                  "steps here instead",
                                  THAL_MAX_CALL_DEPTH);
    return THAL_OK;
}

thal_status thal_steps_plan(const thal_step_finder *finder, thal_version *version,
                            thal_ensemble_plan *out_plan)
{
    thal_config *config = version->config;
    THAL_TRY(thal_config_complete(config, NULL));
    THAL_TRY(thal_steps_list(config, &config->arena, &version->dependencies));

    size_t count = count_steps(config);
    thal_arena scratch = {0};
    thal_version **steps = THAL_ARENA_NEW(&scratch, thal_version *, count);
    const thal_config **models = THAL_ARENA_NEW(&scratch, const thal_config *, count);
    thal_status status = steps && models ? THAL_OK : thal_fail_memory();
    for (size_t i = 0; i < count && !status; i++) {
        status = acquire_step(finder, version, i + 1, &scratch, &steps[i]);
        models[i] = steps[i] ? steps[i]->config : NULL;
    }
    if (!status)
        status = thal_ensemble_plan_build(config, models, out_plan);
    for (size_t i = 0; steps && i < count && steps[i]; i++)
        thal_pins_remove(&steps[i]->pins);
    thal_arena_deinit(&scratch);
    return status;
}
