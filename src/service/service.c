#include "service/state.h"

#include "base/checked.h"
#include "base/log.h"
#include "model/discovery/detect.h"
#include "schedule/ensemble/lineup.h"
#include "schedule/limiter.h"

#include <stdlib.h>

enum {
    CALL_THREADS = 16,
};

static thal_status read_default_batch_size(const thal_runtime *runtime,
                                           thal_config_options *options)
{
    /* Triton also takes it for a single backend; ONNX Runtime's is the one that people set. */
    const char *key = "default-max-batch-size";
    const char *text = thal_runtime_setting(runtime, "onnxruntime", key);
    uint64_t size = THAL_DEFAULT_MAX_BATCH_SIZE;
    if (text && (!thal_parse_u64(text, strlen(text), &size) || size > INT32_MAX))
        return thal_fail(THAL_INVALID_ARG,
                         "--backend-config default-max-batch-size is '%s'; give a whole number, or "
                         "0 for no batching",
                         text);
    options->default_max_batch_size = (uint32_t)size;
    options->measures_batch_limits = true;
    for (size_t i = 0; i < runtime->setting_count; i++)
        options->measures_batch_limits &= strcmp(runtime->settings[i].key, key) != 0;
    return THAL_OK;
}

static thal_status init(thal_service *service)
{
    const thal_service_options *options = &service->options;
    thal_runtime *runtime = &service->runtime;
    *runtime = (thal_runtime){
        .backend_directory = options->backend_directory,
        .settings = options->backend_settings,
        .setting_count = options->backend_setting_count,
        .auto_complete = options->auto_complete,
        .waits_for_row_checks = options->every_problem,
        .default_max_queue_size = options->default_max_queue_size,
    };
    thal_gpus_discover(&runtime->gpus, options->least_gpu_capability_tenths);
    THAL_TRY(thal_schema_create(&service->schema));
    if (options->cache_size) {
        THAL_TRY(thal_cache_create(options->cache_size, &service->cache));
        service->options.metrics.cache = thal_cache_totals_of(service->cache);
    }
    service->options.metrics.gpus = &runtime->gpus;
    THAL_TRY(thal_metrics_create(&options->metrics, &service->budget, &runtime->metrics));
    THAL_TRY(thal_runtime_init(runtime));
    THAL_TRY(thal_lineup_create(&runtime->lineup));
    if (options->rate_limit)
        THAL_TRY(thal_limiter_create(options->resource_limits, options->resource_limit_count,
                                     &runtime->limiter));
    else if (options->resource_limit_count)
        thal_log(THAL_LOG_WARNING,
                 "--rate-limit-resource has no effect; add --rate-limit=execution_count");
    THAL_TRY(
        thal_tracer_init(&service->tracer, options->trace_settings, options->trace_setting_count));
    if (options->access_log_path && options->access_log_path[0])
        THAL_TRY(thal_access_log_create(options->access_log_path, &service->access_log));
    thal_service_fill_host(&runtime->host);
    THAL_TRY(thal_pool_create("compute", runtime->cpu_count, &service->compute_pool));
    THAL_TRY(thal_pool_create("calls", CALL_THREADS, &service->call_pool));

    thal_loader loader = {
        .schema = service->schema,
        .runtime = runtime,
        .config = {.detect_backend = thal_backend_detect,
                   .auto_complete = options->auto_complete,
                   .config_name = options->config_name,
                   .gpu_fallback = options->gpu_fallback,
                   .has_cache = options->cache_size > 0,
                   .every_problem = options->every_problem,
                   .gpus = &runtime->gpus},
        .retry_count = options->load_retry_count,
    };
    THAL_TRY(read_default_batch_size(runtime, &loader.config));
    return thal_repository_create(&loader, &options->models, &service->repository);
}

thal_status thal_service_create(const thal_service_options *options, thal_service **out_service)
{
    *out_service = NULL;
    thal_service *service = calloc(1, sizeof *service);
    if (!service)
        return thal_fail_memory();
    service->options = *options;
    service->budget.limit = options->byte_budget;
    thal_pins_init(&service->requests);
    thal_regions_init(&service->regions, options->allow_client_shm);
    thal_latch_init(&service->unloaded, 1);
    thal_status status = init(service);
    if (status)
        thal_service_destroy(service);
    else
        *out_service = service;
    return status;
}

thal_status thal_service_start(thal_service *service, size_t *out_failed_count)
{
    THAL_TRY(thal_repository_start(service->repository));
    *out_failed_count = thal_repository_failed_count(service->repository);
    atomic_store(&service->phase, THAL_PHASE_SERVING);
    return THAL_OK;
}

void thal_service_fail_readiness(thal_service *service)
{
    atomic_store(&service->phase, THAL_PHASE_DRAINING);
}

void thal_service_begin_stop(thal_service *service)
{
    thal_service_fail_readiness(service);
    thal_repository_hurry_sequences(service->repository);
    thal_version_list list;
    thal_log_status(THAL_LOG_ERROR, thal_repository_acquire_all(service->repository, NULL, &list));
    for (size_t i = 0; i < list.count; i++)
        list.versions[i]->scheduler->flush(list.versions[i]->scheduler);
    thal_version_list_release(&list);
}

static void unload_all(thal_task *task)
{
    thal_service *service = THAL_CONTAINER(task, thal_service, unloading);
    thal_repository_stop(service->repository);
    thal_latch_count_down(&service->unloaded);
}

bool thal_service_stop(thal_service *service, uint64_t deadline_ns)
{
    atomic_store(&service->phase, THAL_PHASE_STOPPING);
    if (!thal_pins_drain(&service->requests, deadline_ns))
        return false;
    /* On another thread, because a model's own code may never return. */
    service->unloading.run = unload_all;
    thal_pool_submit(service->call_pool, &service->unloading);
    return thal_latch_wait(&service->unloaded, deadline_ns);
}

bool thal_service_destroy(thal_service *service)
{
    if (!service)
        return true;
    thal_pool_destroy(service->compute_pool);
    thal_pool_destroy(service->call_pool);
    thal_repository_destroy(service->repository);
    if (!thal_tracer_deinit(&service->tracer))
        return false;
    thal_access_log_destroy(service->access_log);
    thal_runtime_deinit(&service->runtime);
    thal_lineup_destroy(service->runtime.lineup);
    thal_limiter_destroy(service->runtime.limiter);
    thal_metrics_destroy(service->runtime.metrics);
    thal_schema_destroy(service->schema);
    thal_cache_destroy(service->cache);
    thal_regions_deinit(&service->regions);
    thal_pins_deinit(&service->requests);
    thal_latch_deinit(&service->unloaded);
    free(service);
    return true;
}

const thal_schema *thal_service_schema(const thal_service *service)
{
    return service->schema;
}

thal_budget *thal_service_budget(thal_service *service)
{
    return &service->budget;
}

thal_metrics *thal_service_metrics(thal_service *service)
{
    return service->runtime.metrics;
}

thal_intake *thal_service_intake(thal_service *service)
{
    return service->runtime.intake;
}

thal_tracer *thal_service_tracer(thal_service *service)
{
    return &service->tracer;
}

thal_access_log *thal_service_access_log(thal_service *service)
{
    return service->access_log;
}

thal_pool *thal_service_compute_pool(thal_service *service)
{
    return service->compute_pool;
}
