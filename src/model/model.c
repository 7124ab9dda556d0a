#include "model/model.h"

#include "base/checked.h"
#include "base/clock.h"
#include "model/discovery/plugin.h"
#include "model/files/kept_files.h"
#include "model/files/model_file.h"
#include "model/instance.h"
#include "model/model_settings.h"
#include "model/probe.h"
#include "model/warmup.h"
#include "model/watchdog.h"

#include <stdlib.h>

enum {
    INSTANCES_AT_ONCE = 8,
};

static thal_status plan_instances(thal_model *model)
{
    THAL_TRY(
        thal_config_plan_instances(model->config, model->info.version_directory, &model->plan));
    model->info.path = model->plan.instances[0].path;
    return THAL_OK;
}

const thal_instance_info *thal_model_planned_instance(const thal_model *model, size_t index)
{
    return index < model->plan.count ? &model->plan.instances[index] : NULL;
}

thal_status thal_model_decline_gpu(thal_model *model, thal_status reason)
{
    if (model->loaded) {
        thal_status_free(reason);
        return thal_fail(THAL_INTERNAL, "a backend can decline the GPU only during `load`");
    }
    THAL_TRY(thal_config_decline_gpu(model->config, reason));
    return plan_instances(model);
}

static thal_status offer_gpu(thal_model *model)
{
    if (!model->plan.uses_gpu)
        return THAL_OK;
    thal_status reason = model->backend.check_gpu
                             ? model->backend.check_gpu(&model->runtime->host, model)
                             : thal_fail(THAL_UNSUPPORTED, "backend '%s' runs only on the CPU",
                                         model->config->backend);
    return reason ? thal_model_decline_gpu(model, reason) : THAL_OK;
}

typedef struct creation {
    thal_task task;
    thal_instance *instance;
    thal_status status;
} creation;

static void create_in_backend(thal_task *task)
{
    creation *job = THAL_CONTAINER(task, creation, task);
    thal_instance *instance = job->instance;
    const thal_model *model = instance->model;
    job->status =
        model->backend.create_instance(model->state, instance, &instance->info, &instance->state);
    instance->created = !job->status;
}

/* Creates the instances in parallel, because one can take minutes. */
static thal_status create_all_in_backend(thal_model *model)
{
    creation *jobs = THAL_ARENA_NEW(&model->arena, creation, model->instance_count);
    if (!jobs)
        return thal_fail_memory();
    thal_pool *pool;
    THAL_TRY(thal_pool_create("instances", INSTANCES_AT_ONCE, &pool));
    for (size_t i = 0; i < model->instance_count; i++) {
        jobs[i] = (creation){.task.run = create_in_backend, .instance = &model->instances[i]};
        thal_pool_submit(pool, &jobs[i].task);
    }
    thal_pool_destroy(pool);
    thal_status first = THAL_OK;
    for (size_t i = 0; i < model->instance_count; i++) {
        if (first)
            thal_status_free(jobs[i].status);
        else
            first = jobs[i].status;
    }
    return first;
}

static thal_status create_instances(thal_model *model)
{
    const thal_config_plan *plan = &model->plan;
    model->instances = THAL_ARENA_NEW(&model->arena, thal_instance, plan->count);
    if (!model->instances)
        return thal_fail_memory();
    for (size_t i = 0; i < plan->count; i++) {
        THAL_TRY(thal_instance_init(&model->instances[i], model, &plan->instances[i]));
        model->instance_count++;
    }
    if (model->backend.create_instance)
        THAL_TRY(thal_model_file_explain(model, create_all_in_backend(model)));
    THAL_TRY(thal_probe_create(model, &model->probe));
    if (model->backend.run)
        THAL_TRY(thal_watchdog_create(model, &model->watchdog));
    for (size_t i = 0; i < model->instance_count; i++) {
        if (!model->instances[i].info.passive)
            THAL_TRY(thal_instance_warm_up(&model->instances[i]));
    }
    return THAL_OK;
}

static thal_status load_in_backend(thal_model *model, const thal_model_source *source)
{
    THAL_TRY(plan_instances(model));
    THAL_TRY(thal_model_file_check(model));
    THAL_TRY(thal_plugin_open(model));
    THAL_TRY(thal_model_keep_files(model, source));
    THAL_TRY(plan_instances(model)); /* The version's folder may now be a copy. */
    THAL_TRY(offer_gpu(model));
    return thal_model_file_explain(
        model, model->backend.load(&model->runtime->host, model, &model->state));
}

static thal_status load(thal_model *model, int64_t version, const thal_model_source *source)
{
    thal_config *config = model->config;
    model->info = (thal_model_info){
        .name = config->name,
        .version = version,
        .directory = config->directory,
        .version_directory = thal_arena_string(&model->arena, source->version_directory),
        .cpu_count = model->runtime->cpu_count,
        .auto_complete = model->runtime->auto_complete,
    };
    if (!model->info.version_directory)
        return thal_fail_memory();

    thal_backend *backend = &model->backend;
    THAL_TRY(thal_config_survey(config, load_in_backend(model, source)));
    model->loaded = true;

    const thal_signature *signature = backend->describe ? backend->describe(model->state) : NULL;
    model->has_signature = signature != NULL;
    if (signature && backend->batching_obstacle)
        model->batching_obstacle = backend->batching_obstacle(model->state);
    THAL_TRY(thal_config_complete(config, signature));
    model->info.decoupled = config->decoupled;
    if (config->decoupled && !backend->execute)
        return thal_config_fail(config, config->message, "model_transaction_policy",
                                "backend '%s' answers each request once; remove `decoupled: true`",
                                config->backend);
    THAL_TRY(plan_instances(model)); /* The backend may have amended the groups. */
    THAL_TRY(thal_sequence_inputs_init(&model->sequence, config));
    THAL_TRY(create_instances(model));
    if (config->decoupled)
        THAL_TRY(
            thal_backlogs_create(model->runtime->timers, model->instance_count, &model->backlogs));
    thal_model_warn_unasked(model);
    return THAL_OK;
}

thal_status thal_model_create(const thal_runtime *runtime, thal_config *config, int64_t version,
                              const thal_model_source *source, thal_model **out_model)
{
    *out_model = NULL;
    thal_model *model = calloc(1, sizeof *model);
    if (!model)
        return thal_fail_memory();
    model->runtime = runtime;
    model->config = config;
    pthread_mutex_init(&model->settings_lock, NULL);
    thal_pins_init(&model->activity);
    thal_status status = load(model, version, source);
    if (status) {
        thal_model_close(model);
        thal_model_destroy(model);
        return status;
    }
    *out_model = model;
    return THAL_OK;
}

void thal_model_close(thal_model *model)
{
    thal_pins_drain(&model->activity, THAL_NEVER);
    thal_watchdog_destroy(model->watchdog);
    thal_probe_destroy(model->probe);
    for (size_t i = 0; i < model->instance_count; i++) {
        if (model->instances[i].created && model->backend.destroy_instance)
            model->backend.destroy_instance(model->instances[i].state);
    }
    if (model->loaded)
        model->backend.unload(model->state);
}

void thal_model_destroy(thal_model *model)
{
    if (!model)
        return;
    for (size_t i = 0; i < model->instance_count; i++)
        thal_instance_deinit(&model->instances[i]);
    thal_backlogs_destroy(model->backlogs);
    thal_sequence_inputs_deinit(&model->sequence);
    thal_snapshots_destroy(model->snapshots);
    thal_pins_deinit(&model->activity);
    pthread_mutex_destroy(&model->settings_lock);
    thal_arena_deinit(&model->arena);
    free(model);
}

uint64_t thal_model_memory_used(const thal_model *model)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < model->instance_count && model->backend.memory_used; i++)
        bytes += model->backend.memory_used(model->instances[i].state);
    return bytes;
}

thal_status thal_model_check_health(thal_model *model)
{
    thal_instance *down = NULL;
    for (size_t i = 0; i < model->instance_count; i++) {
        thal_instance *instance = &model->instances[i];
        if (instance->info.passive)
            continue;
        if (atomic_load(&instance->health) != THAL_HEALTH_DOWN)
            return THAL_OK;
        down = instance;
    }
    if (!down)
        return thal_fail(THAL_UNAVAILABLE,
                         "every instance of model '%s' is passive, so none takes requests",
                         model->info.name);
    return thal_instance_explain_down(down);
}

bool thal_model_is_ready(thal_model *model)
{
    if (atomic_load(&model->stuck_count) || (model->probe && !thal_probe_passes(model->probe)))
        return false;
    bool any_active = false;
    bool any_alive = false;
    for (size_t i = 0; i < model->instance_count; i++) {
        thal_instance *instance = &model->instances[i];
        thal_health health = atomic_load(&instance->health);
        any_active |= !instance->info.passive;
        any_alive |= !instance->info.passive && health != THAL_HEALTH_DOWN;
    }
    return any_alive || !any_active;
}
