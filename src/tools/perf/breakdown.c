#include "tools/perf/breakdown.h"

#include "base/checked.h"

enum {
    SUCCESS,
    QUEUE,
    INPUT,
    INFER,
    OUTPUT,
    CACHE_HIT,
};
static const char *const duration_names[] = {"success",       "queue",          "compute_input",
                                             "compute_infer", "compute_output", "cache_hit"};

static thal_status add_model(thal_breakdown *self, const char *model, const char *version,
                             uint32_t depth)
{
    if (self->count == THAL_BREAKDOWN_MAX_MODELS)
        return thal_fail(THAL_UNSUPPORTED, "the model is composed of over %d others",
                         THAL_BREAKDOWN_MAX_MODELS - 1);
    thal_perf_server *entry = &self->models[self->count++];
    entry->model = thal_arena_string(&self->arena, model);
    entry->version = thal_arena_string(&self->arena, version);
    entry->depth = depth;
    return entry->model && entry->version ? THAL_OK : thal_fail_memory();
}

static bool is_listed(const thal_breakdown *self, const char *model, const char *version)
{
    for (size_t i = 0; i < self->count; i++) {
        if (!strcmp(self->models[i].model, model) && !strcmp(self->models[i].version, version))
            return true;
    }
    return false;
}

/* The size of the list bounds the depth. NOLINTNEXTLINE(misc-no-recursion) */
static thal_status add_steps(thal_breakdown *self, thal_pb config, uint32_t depth)
{
    thal_pb ensemble = thal_pb_child(config, "ensemble_scheduling");
    for (size_t i = 0; i < thal_pb_count(ensemble, "step"); i++) {
        thal_pb step = thal_pb_child_at(ensemble, "step", i);
        const char *model = thal_pb_string(step, "model_name");
        int64_t number = thal_pb_int(step, "model_version");
        const char *version =
            number > 0 ? thal_arena_printf(&self->arena, "%jd", (intmax_t)number) : "";
        if (!version)
            return thal_fail_memory();
        if (is_listed(self, model, version))
            continue;
        thal_pb inner;
        THAL_TRY(add_model(self, model, version, depth));
        THAL_TRY(thal_client_model_config(self->client, model, version, config.store, &inner));
        self->has_sequences |= thal_pb_has(inner, "sequence_batching");
        THAL_TRY(add_steps(self, inner, depth + 1));
    }
    return THAL_OK;
}

static thal_status add_named(thal_breakdown *self, const char *list)
{
    char *names = thal_arena_string(&self->arena, list);
    if (!names)
        return thal_fail_memory();
    for (char *version; (version = strsep(&names, ","));) {
        const char *model = strsep(&version, ":");
        if (model[0] && !is_listed(self, model, version ? version : ""))
            THAL_TRY(add_model(self, model, version ? version : "", 1));
    }
    return THAL_OK;
}

thal_status thal_breakdown_find_models(thal_breakdown *breakdown, const thal_perf_options *options,
                                       thal_pb config)
{
    THAL_TRY(add_model(breakdown, options->model, options->version ? options->version : "", 0));
    THAL_TRY(add_steps(breakdown, config, 1));
    for (size_t i = 0; i < options->composing_models.count; i++)
        THAL_TRY(add_named(breakdown, options->composing_models.items[i]));
    return THAL_OK;
}

/* Where no version is named, all of them count. */
static void add_counters(const thal_perf_server *model, thal_pb entry, thal_breakdown_counters *sum)
{
    if (!thal_view_is(thal_pb_view(entry, "name"), model->model) ||
        (model->version[0] && !thal_view_is(thal_pb_view(entry, "version"), model->version)))
        return;
    sum->inferences += (uint64_t)thal_pb_int(entry, "inference_count");
    sum->executions += (uint64_t)thal_pb_int(entry, "execution_count");
    for (size_t i = 0; i < THAL_COUNT(duration_names); i++) {
        thal_pb duration =
            thal_pb_child(thal_pb_child(entry, "inference_stats"), duration_names[i]);
        sum->durations[i].count += (uint64_t)thal_pb_int(duration, "count");
        sum->durations[i].ns += (uint64_t)thal_pb_int(duration, "ns");
    }
}

thal_status thal_breakdown_read(thal_breakdown *breakdown, thal_breakdown_snapshot *out_snapshot)
{
    *out_snapshot = (thal_breakdown_snapshot){0};
    if (!breakdown->count)
        return THAL_OK;
    thal_pb_store store;
    thal_pb reply;
    thal_pb_store_init(&store, breakdown->schema);
    const char *only = breakdown->count == 1 ? breakdown->models[0].model : NULL;
    thal_status status = thal_client_statistics(breakdown->client, only, NULL, &store, &reply);
    for (size_t i = 0; !status && i < thal_pb_count(reply, "model_stats"); i++) {
        for (size_t j = 0; j < breakdown->count; j++)
            add_counters(&breakdown->models[j], thal_pb_child_at(reply, "model_stats", i),
                         &out_snapshot->models[j]);
    }
    thal_pb_store_deinit(&store);
    return thal_status_prefix(status, "cannot read the statistics");
}

/* A reload starts the counters again. */
static uint64_t growth(uint64_t before, uint64_t after)
{
    return after >= before ? after - before : after;
}

static uint64_t mean_ns(const thal_breakdown_counters *a, const thal_breakdown_counters *b,
                        int kind)
{
    uint64_t count = growth(a->durations[kind].count, b->durations[kind].count);
    return count ? growth(a->durations[kind].ns, b->durations[kind].ns) / count : 0;
}

void thal_breakdown_compare(thal_breakdown *breakdown, const thal_breakdown_snapshot *before,
                            const thal_breakdown_snapshot *after)
{
    for (size_t i = 0; i < breakdown->count; i++) {
        const thal_breakdown_counters *a = &before->models[i];
        const thal_breakdown_counters *b = &after->models[i];
        thal_perf_server *model = &breakdown->models[i];
        model->inference_count = growth(a->inferences, b->inferences);
        model->execution_count = growth(a->executions, b->executions);
        model->success_count = growth(a->durations[SUCCESS].count, b->durations[SUCCESS].count);
        model->cache_hit_count =
            growth(a->durations[CACHE_HIT].count, b->durations[CACHE_HIT].count);
        model->request_ns = mean_ns(a, b, SUCCESS);
        model->queue_ns = mean_ns(a, b, QUEUE);
        model->input_ns = mean_ns(a, b, INPUT);
        model->infer_ns = mean_ns(a, b, INFER);
        model->output_ns = mean_ns(a, b, OUTPUT);
    }
}
