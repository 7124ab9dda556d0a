#include "repository/steps.h"

#include "base/checked.h"
#include "repository/version.h"
#include "schedule/ensemble/check.h"

#include <inttypes.h>

size_t thal_steps_count(const thal_config *config)
{
    return thal_pb_count(thal_pb_child(config->message, "ensemble_scheduling"), "step");
}

thal_dependency thal_steps_read(const thal_config *config, size_t number, thal_arena *arena)
{
    thal_pb step = thal_ensemble_step(config, number);
    thal_view name = thal_pb_view(step, "model_name");
    return (thal_dependency){thal_arena_copy(arena, name.data, name.size),
                             thal_pb_int(step, "model_version")};
}

static thal_status list_steps(const thal_config *config, thal_arena *arena, thal_arena *scratch,
                              thal_dependencies *list)
{
    thal_name_map listed = {0};
    for (size_t number = 1, count = thal_steps_count(config); number <= count; number++) {
        thal_dependency step = thal_steps_read(config, number, arena);
        const char *key =
            step.name ? thal_arena_printf(scratch, "%s/%" PRId64, step.name, step.number) : NULL;
        if (!key || !thal_name_map_put(&listed, scratch, key, list))
            return thal_fail_memory();
        if (listed.count > list->count)
            list->items[list->count++] = step;
    }
    return THAL_OK;
}

thal_status thal_steps_list(const thal_config *config, thal_arena *arena,
                            thal_dependencies *out_dependencies)
{
    thal_dependencies list = {THAL_ARENA_NEW(arena, thal_dependency, thal_steps_count(config)), 0};
    thal_arena scratch = {0};
    thal_status status =
        list.items ? list_steps(config, arena, &scratch, &list) : thal_fail_memory();
    thal_arena_deinit(&scratch);
    if (!status)
        *out_dependencies = list;
    return status;
}

static thal_status acquire_step(const thal_step_finder *finder, thal_version *version,
                                size_t number, thal_arena *scratch, thal_version **out_step)
{
    thal_dependency step = thal_steps_read(version->config, number, scratch);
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

    size_t count = thal_steps_count(config);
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
