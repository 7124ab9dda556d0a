/* The Python backend. worker/worker.h describes its design. */
#include "worker/supervisor.h"

#include "base/checked.h"
#include "base/clock.h"
#include "os/os.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define DEFAULT_RESTART_WAIT_S 60
#define LONGEST_SETTING 1e9

/* A model parameter, or else --backend-config=python,KEY=VALUE. Leaves *value if neither is set. */
static thal_status read_number(const python_model *self, const char *key, double *value)
{
    const char *text = self->host->model_parameter(self->model, key);
    if (!text)
        text = self->host->backend_setting(self->model, key);
    if (!text)
        return THAL_OK;
    char *end;
    *value = strtod(text, &end);
    if (end != text && !*end && *value >= 0 && *value <= LONGEST_SETTING)
        return THAL_OK;
    return self->host->fail(THAL_INVALID_ARG, "parameter %s is '%s'; give a number, 0 or more", key,
                            text);
}

static thal_status read_settings(python_model *self)
{
    double concurrency = 0;
    double limit_s = 0;
    double wait_s = DEFAULT_RESTART_WAIT_S;
    thal_status status = read_number(self, "MAX_CONCURRENT_REQUESTS", &concurrency);
    if (!status)
        status = read_number(self, "EXECUTION_TIME_LIMIT_SECONDS", &limit_s);
    if (!status)
        status = read_number(self, "RESTART_WAIT_SECONDS", &wait_s);
    if (status)
        return status;
    self->concurrency = (uint32_t)concurrency;
    self->execution_limit_ns = (uint64_t)(limit_s * THAL_NS_PER_S);
    self->restart_wait_ns = (uint64_t)(wait_s * THAL_NS_PER_S);
    return THAL_OK;
}

static void warn_of_unused_settings(const python_model *self)
{
    static const char *const stub_settings[] = {
        "shm-default-byte-size",  "shm-growth-byte-size", "shm-region-prefix-name",
        "shm_message_queue_size", "stub-timeout-seconds", "thread-pool-size",
    };
    const thal_host *host = self->host;
    for (size_t i = 0; i < THAL_COUNT(stub_settings); i++)
        if (host->backend_setting(self->model, stub_settings[i]))
            host->log(
                THAL_LOG_WARNING,
                "model '%s': --backend-config=python,%s tunes Triton's stub and has no effect "
                "on this server; leave it out",
                self->info->name, stub_settings[i]);
    const char *only_cpu = host->model_parameter(self->model, "FORCE_CPU_ONLY_INPUT_TENSORS");
    if (only_cpu && strcmp(only_cpu, "no") == 0)
        host->log(
            THAL_LOG_WARNING,
            "model '%s': FORCE_CPU_ONLY_INPUT_TENSORS=no has no effect on this server; inputs "
            "arrive on the CPU, so check is_cpu() and move them",
            self->info->name);
}

static thal_status collect_settings(python_model *self)
{
    const thal_host *host = self->host;
    size_t count = 0;
    while (host->backend_setting_key(self->model, count))
        count++;
    self->settings = calloc(count + 1, sizeof *self->settings);
    if (!self->settings)
        return python_fail_memory(host);
    for (size_t i = 0; i < count; i++) {
        const char *key = host->backend_setting_key(self->model, i);
        const char *value = host->backend_setting(self->model, key);
        if (value)
            self->settings[self->setting_count++] = (thal_pair){key, value};
    }
    return THAL_OK;
}

/* The worker's Python files lie beside this library. */
static thal_status find_worker_script(python_model *self)
{
    static const char anchor = 0;
    Dl_info library;
    const char *slash = dladdr(&anchor, &library) ? strrchr(library.dli_fname, '/') : NULL;
    if (!slash)
        return self->host->fail(THAL_INTERNAL, "cannot tell where the Python backend is installed");
    char *path;
    if (asprintf(&path, "%.*s/start_worker.py", (int)(slash - library.dli_fname),
                 library.dli_fname) < 0)
        return python_fail_memory(self->host);
    self->worker_script = path;
    return THAL_OK;
}

/* Accepts any GPU. A hosted framework that cannot use one declines it later, in import_model. */
static thal_status check_gpu(const thal_host *host, thal_model *model)
{
    (void)host, (void)model;
    return THAL_OK;
}

static void read_instances(python_model *self)
{
    const thal_instance_info *instance;
    self->first = *self->host->model_instance(self->model, 0);
    for (size_t i = 0; (instance = self->host->model_instance(self->model, i)); i++)
        self->is_offered_gpu |= instance->kind == THAL_KIND_GPU;
}

static thal_status decline_gpu(python_model *self, const char *obstacle)
{
    const thal_host *host = self->host;
    thal_status status = host->model_decline_gpu(
        self->model, obstacle[0] ? host->fail(THAL_UNAVAILABLE, "%s", obstacle)
                                 : host->fail(THAL_UNSUPPORTED, "backend '%s' runs only on the CPU",
                                              host->model_setting(self->model, "backend")));
    if (!status)
        read_instances(self);
    return status;
}

/* Only until an instance takes the first worker. */
static const python_import *first_import(python_model *self)
{
    return &supervisor_worker(self->first_worker)->import;
}

static thal_status import_model(python_model *self)
{
    const thal_host *host = self->host;
    if (!self->info->script && access(self->info->path, F_OK) != 0)
        return host->fail(THAL_NOT_FOUND,
                          "there is no '%s'; put the model there, or name its file in the config's "
                          "default_model_filename",
                          self->info->path);
    python_supervisor *supervisor = NULL;
    thal_status status = python_interpreter_find(host, self->model, &self->interpreter);
    if (!status)
        status = supervisor_create(self, host->model_config_json(self->model), &supervisor);
    if (!supervisor)
        return status;
    self->first_worker = supervisor;
    const python_import *import = first_import(self);
    self->repeatable = import->repeatable;
    status = import->gpu_obstacle ? decline_gpu(self, import->gpu_obstacle) : THAL_OK;
    if (status)
        return status;
    return import->amendment_json[0] ? host->model_amend_config(self->model, import->amendment_json)
                                     : THAL_OK;
}

static void unload(void *model_state)
{
    python_model *self = model_state;
    supervisor_destroy(self->first_worker);
    python_interpreter_deinit(&self->interpreter);
    free(self->worker_script);
    free(self->settings);
    free(self);
}

static thal_status load(const thal_host *host, thal_model *model, void **out_model_state)
{
    python_model *self = malloc(sizeof *self);
    if (!self)
        return python_fail_memory(host);
    *self = (python_model){.host = host, .model = model, .info = host->model_info(model)};
    read_instances(self);
    warn_of_unused_settings(self);
    thal_status status = read_settings(self);
    if (!status)
        status = collect_settings(self);
    if (!status)
        status = find_worker_script(self);
    if (!status)
        status = import_model(self);
    if (status)
        unload(self);
    else
        *out_model_state = self;
    return status;
}

/* The signature lasts as long as the first worker, which is until the model is unloaded. */
static const thal_signature *describe(void *model_state)
{
    const python_import *import = first_import(model_state);
    return import->has_signature ? &import->signature : NULL;
}

static const char *batching_obstacle(void *model_state)
{
    return first_import(model_state)->batching_obstacle;
}

static bool is_repeatable(void *model_state)
{
    return ((python_model *)model_state)->repeatable;
}

static thal_status create_instance(void *model_state, thal_instance *instance,
                                   const thal_instance_info *info, void **out_instance_state)
{
    python_model *self = model_state;
    bool is_like_first = info->kind == self->first.kind && info->device == self->first.device;
    python_supervisor *supervisor =
        is_like_first ? atomic_exchange(&self->first_worker, NULL) : NULL;
    thal_status status = supervisor ? THAL_OK : supervisor_create(self, NULL, &supervisor);
    if (!status)
        status = supervisor_initialize(supervisor, instance, info);
    if (status)
        supervisor_destroy(supervisor);
    else
        *out_instance_state = supervisor;
    return status;
}

static void destroy_instance(void *instance_state)
{
    supervisor_destroy(instance_state);
}

static void execute(void *instance_state, thal_batch *batch, thal_request *const *requests,
                    size_t count)
{
    requests_execute(&supervisor_worker(instance_state)->requests, batch, requests, count);
}

static bool is_ready(void *instance_state)
{
    return probe_is_ready(&supervisor_worker(instance_state)->probe);
}

static bool has_readiness_check(void *instance_state)
{
    python_probe *probe = &supervisor_worker(instance_state)->probe;
    pthread_mutex_lock(&probe->connection->lock);
    bool is_defined = probe->is_defined;
    pthread_mutex_unlock(&probe->connection->lock);
    return is_defined;
}

static uint64_t memory_used(void *instance_state)
{
    python_connection *connection = &supervisor_worker(instance_state)->connection;
    pthread_mutex_lock(&connection->lock);
    uint64_t bytes = thal_os_resident_bytes(connection->process.child.pid);
    pthread_mutex_unlock(&connection->lock);
    return bytes;
}

const thal_backend *thal_backend_entry(void)
{
    static const thal_backend backend = {
        .version = THAL_BACKEND_VERSION,
        .size = sizeof backend,
        .flags = THAL_BACKEND_NONBLOCKING,
        .load = load,
        .unload = unload,
        .describe = describe,
        .create_instance = create_instance,
        .destroy_instance = destroy_instance,
        .execute = execute,
        .is_ready = is_ready,
        .memory_used = memory_used,
        .check_gpu = check_gpu,
        .is_repeatable = is_repeatable,
        .batching_obstacle = batching_obstacle,
        .has_readiness_check = has_readiness_check,
    };
    return &backend;
}
