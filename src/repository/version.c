#include "repository/version.h"

#include "base/checked.h"
#include "base/clock.h"
#include "repository/sequence_steps.h"
#include "schedule/batch/batcher.h"
#include "schedule/ensemble/ensemble.h"
#include "schedule/sequence/sequence.h"

#include <stdlib.h>

static thal_status create_stats(thal_version *version)
{
    return thal_stats_create(version->runtime->metrics, version->config->message, version->number,
                             &version->stats);
}

/* Only a framework, which describes its models, can tell that one has side effects. */
static thal_statefulness statefulness_of(const thal_model *model)
{
    if (thal_pb_has(model->config->message, "sequence_batching"))
        return THAL_STATEFUL;
    if (thal_model_is_repeatable(model))
        return THAL_STATELESS;
    return model->has_signature && model->backend.is_repeatable ? THAL_STATEFUL
                                                                : THAL_STATEFUL_BY_CALLS;
}

static thal_status load_model(thal_version *version, const thal_model_source *source)
{
    thal_config *config = version->config;
    THAL_TRY(thal_model_create(version->runtime, config, version->number, source, &version->model));
    THAL_TRY(create_stats(version));
    version->model->stats = version->stats;
    version->statefulness = statefulness_of(version->model);
    if (thal_pb_has(config->message, "sequence_batching"))
        return thal_sequence_batcher_create(version->model, &version->pins, &version->scheduler);
    return thal_batcher_create(version->model, &version->scheduler);
}

static thal_status load_ensemble(thal_version *version, const thal_step_finder *finder)
{
    thal_ensemble_plan plan;
    THAL_TRY(thal_steps_plan(finder, version, &plan));
    THAL_TRY(thal_sequence_steps_check(finder, version->config));
    THAL_TRY(create_stats(version));
    return thal_ensemble_create(version->runtime, &plan, version->stats, &version->scheduler);
}

static thal_status load(thal_version *version, const thal_step_finder *finder,
                        const thal_model_source *source)
{
    uint64_t start_ns = thal_now_ns();
    thal_config *config = version->config;
    THAL_TRY(thal_pb_has(config->message, "ensemble_scheduling") ? load_ensemble(version, finder)
                                                                 : load_model(version, source));
    version->output_warned = THAL_ARENA_NEW(&config->arena, atomic_bool, config->output_count + 1);
    if (!version->output_warned)
        return thal_fail_memory();
    version->used_ns = version->loaded_ns = thal_now_ns();
    version->load_duration_ns = version->loaded_ns - start_ns;
    version->memory_bytes = version->model ? thal_model_memory_used(version->model) : 0;
    return THAL_OK;
}

thal_status thal_version_create(const thal_runtime *runtime, const thal_step_finder *finder,
                                const thal_config *config, int64_t number,
                                const thal_model_source *source, thal_version **out_version)
{
    *out_version = NULL;
    thal_version *version = calloc(1, sizeof *version);
    if (!version)
        return thal_fail_memory();
    version->runtime = runtime;
    version->number = number;
    thal_pins_init(&version->pins);
    pthread_mutex_init(&version->tracked_lock, NULL);
    thal_list_init(&version->tracked);
    thal_status status = thal_config_clone(config, &version->config);
    if (!status)
        status = load(version, finder, source);
    if (status)
        thal_version_destroy(version);
    else
        *out_version = version;
    return status;
}

void thal_version_track(thal_version *version, thal_tracked *tracked, uint64_t now_ns)
{
    atomic_store_explicit(&version->used_ns, now_ns, memory_order_relaxed);
    pthread_mutex_lock(&version->tracked_lock);
    thal_list_insert(&version->tracked, &tracked->link);
    pthread_mutex_unlock(&version->tracked_lock);
}

void thal_version_untrack(thal_version *version, thal_tracked *tracked)
{
    pthread_mutex_lock(&version->tracked_lock);
    thal_list_remove(&tracked->link);
    pthread_mutex_unlock(&version->tracked_lock);
}

bool thal_version_drain(thal_version *version, uint64_t deadline_ns)
{
    if (version->is_draining)
        return thal_latch_wait(&version->pins.drained, deadline_ns);
    version->is_draining = true;
    return thal_pins_drain(&version->pins, deadline_ns);
}

void thal_version_cancel_all(thal_version *version)
{
    pthread_mutex_lock(&version->tracked_lock);
    THAL_LIST_EACH (link, &version->tracked)
        thal_request_cancel(THAL_CONTAINER(link, thal_tracked, link)->request);
    pthread_mutex_unlock(&version->tracked_lock);
    if (version->scheduler->end_sequences)
        version->scheduler->end_sequences(version->scheduler);
}

void thal_version_unload(thal_version *version)
{
    thal_version_drain(version, THAL_NEVER);
    if (version->scheduler && version->scheduler->stop)
        version->scheduler->stop(version->scheduler);
    if (version->model)
        thal_model_close(version->model);
    if (version->scheduler)
        version->scheduler->destroy(version->scheduler);
    thal_model_destroy(version->model);
    version->scheduler = NULL;
    version->model = NULL;
}

void thal_version_destroy(thal_version *version)
{
    if (!version)
        return;
    thal_version_unload(version);
    thal_workspace_release(version->workspace);
    pthread_mutex_destroy(&version->tracked_lock);
    thal_stats_destroy(version->stats);
    thal_config_destroy(version->config);
    thal_pins_deinit(&version->pins);
    free(version);
}
