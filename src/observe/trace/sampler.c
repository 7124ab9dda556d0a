#include "observe/trace/sampler.h"

void thal_sampler_init(thal_sampler *sampler, const thal_trace_values *defaults)
{
    *sampler = (thal_sampler){.defaults = *defaults, .server = {.model = "", .values = *defaults}};
}

void thal_sampler_deinit(thal_sampler *sampler)
{
    thal_arena_deinit(&sampler->arena);
}

/* The model's settings, or the server's if it has none. */
static thal_sampler_scope *find(thal_sampler *sampler, const char *model)
{
    for (size_t i = 0; i < sampler->model_count; i++) {
        if (strcmp(sampler->models[i].model, model) == 0)
            return &sampler->models[i];
    }
    return &sampler->server;
}

static thal_sampler_scope *add(thal_sampler *sampler, const char *model)
{
    const char *name = thal_arena_string(&sampler->arena, model);
    thal_sampler_scope *models =
        thal_arena_grow(&sampler->arena, sampler->models, sampler->model_count, sizeof *models);
    if (!name || !models)
        return NULL;
    sampler->models = models;
    models[sampler->model_count] = (thal_sampler_scope){.model = name};
    return &models[sampler->model_count++];
}

static thal_sampler_scope *holder(thal_sampler *sampler, thal_sampler_scope *scope,
                                  thal_trace_key key)
{
    return scope->has[key] ? scope : &sampler->server;
}

static thal_trace_values in_force(thal_sampler *sampler, thal_sampler_scope *scope)
{
    thal_trace_values values;
    for (thal_trace_key key = 0; key < THAL_TRACE_KEY_COUNT; key++)
        values.of[key] = holder(sampler, scope, key)->values.of[key];
    return values;
}

thal_status thal_sampler_change(thal_sampler *sampler, const char *model,
                                const thal_trace_change *change, thal_trace_values *out_values)
{
    thal_sampler_scope *scope = find(sampler, model);
    for (thal_trace_key key = 0; key < THAL_TRACE_KEY_COUNT; key++) {
        if (change->actions[key] == THAL_TRACE_KEEP)
            continue;
        if (*model && scope == &sampler->server)
            scope = add(sampler, model);
        if (!scope)
            return thal_fail_memory();
        scope->has[key] = change->actions[key] == THAL_TRACE_SET;
        scope->values.of[key] =
            scope->has[key] ? change->values.of[key] : sampler->defaults.of[key];
        scope->seen = 0;
    }
    *out_values = in_force(sampler, scope);
    return THAL_OK;
}

bool thal_sampler_is_on(const thal_sampler *sampler)
{
    bool on = sampler->server.values.of[THAL_TRACE_LEVEL];
    for (size_t i = 0; i < sampler->model_count && !on; i++) {
        const thal_sampler_scope *scope = &sampler->models[i];
        on = scope->has[THAL_TRACE_LEVEL] && scope->values.of[THAL_TRACE_LEVEL];
    }
    return on;
}

bool thal_sampler_pick(thal_sampler *sampler, const char *model, bool wanted,
                       thal_trace_values *out_values)
{
    thal_sampler_scope *scope = find(sampler, model);
    *out_values = in_force(sampler, scope);
    int64_t *values = out_values->of;
    if (!values[THAL_TRACE_LEVEL])
        return false;
    if (wanted) {
        values[THAL_TRACE_COUNT] = -1;
        return true;
    }
    if (!values[THAL_TRACE_COUNT] || ++scope->seen % (uint64_t)values[THAL_TRACE_RATE])
        return false;
    if (values[THAL_TRACE_COUNT] > 0)
        holder(sampler, scope, THAL_TRACE_COUNT)->values.of[THAL_TRACE_COUNT] =
            --values[THAL_TRACE_COUNT];
    return true;
}
