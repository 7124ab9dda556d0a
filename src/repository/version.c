#include "repository/version.h"

#include "base/clock.h"
#include "schedule/batcher.h"

#include <stdlib.h>

static thal_status check_scheduler(const thal_config *config)
{
    static const char *const unbuilt[] = {"sequence_batching", "ensemble_scheduling"};
    for (size_t i = 0; i < sizeof unbuilt / sizeof *unbuilt; i++) {
        if (thal_pb_has(config->message, unbuilt[i]))
            return thal_config_fail(config, config->message, unbuilt[i],
                                    "this server does not have %s, and the model would give wrong "
                                    "answers without it",
                                    unbuilt[i]);
    }
    return THAL_OK;
}

static thal_status load(thal_version *version, const thal_runtime *runtime, const char *directory)
{
    uint64_t start_ns = thal_now_ns();
    thal_config *config = version->config;
    THAL_TRY(check_scheduler(config));
    THAL_TRY(thal_model_create(runtime, config, version->number, directory, &version->model));
    version->output_warned = THAL_ARENA_NEW(&config->arena, atomic_bool, config->output_count);
    if (!version->output_warned)
        return thal_fail_memory();
    THAL_TRY(
        thal_stats_create(runtime->metrics, config->message, version->number, &version->stats));
    version->model->stats = version->stats;
    THAL_TRY(thal_batcher_create(version->model, &version->scheduler));
    thal_stats_publish(version->stats, thal_now_ns() - start_ns);
    return THAL_OK;
}

thal_status thal_version_create(const thal_runtime *runtime, const thal_config *config,
                                int64_t number, const char *directory, thal_version **out_version)
{
    *out_version = NULL;
    thal_version *version = calloc(1, sizeof *version);
    if (!version)
        return thal_fail_memory();
    version->number = number;
    thal_pins_init(&version->pins);
    thal_status status = thal_config_clone(config, &version->config);
    if (!status)
        status = load(version, runtime, directory);
    if (status)
        thal_version_destroy(version);
    else
        *out_version = version;
    return status;
}

void thal_version_destroy(thal_version *version)
{
    if (!version)
        return;
    thal_pins_drain(&version->pins, THAL_NEVER);
    if (version->model)
        thal_model_close(version->model);
    if (version->scheduler)
        version->scheduler->destroy(version->scheduler);
    thal_model_destroy(version->model);
    thal_stats_destroy(version->stats);
    thal_config_destroy(version->config);
    thal_pins_deinit(&version->pins);
    free(version);
}

bool thal_version_is_ready(thal_version *version)
{
    return thal_model_is_ready(version->model);
}
