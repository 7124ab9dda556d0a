/* ONNX Runtime allows one environment a process. It holds the thread pool that sessions share, so
 * the thread count follows the cores that the server may use, not the number of models. */
#include "session.h"

#include "common/settings.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* The oldest interface that has all we call, so that older libraries work too. */
enum {
    API_VERSION = 16,
    SHAPE_QUERY_VERSION = 24,
};

// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables)
static struct {
    pthread_mutex_t lock;
    const OrtApi *api;
    bool has_shape_query;
    OrtEnv *environment;
    int thread_count;
} shared = {.lock = PTHREAD_MUTEX_INITIALIZER};
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

thal_status onnx_fail_memory(const onnx_session *self)
{
    return self->host->fail(THAL_UNAVAILABLE, "the server is out of memory");
}

thal_status onnx_check(const onnx_session *self, OrtStatus *status)
{
    if (!status)
        return THAL_OK;
    OrtErrorCode code = self->api->GetErrorCode(status);
    thal_status failure =
        self->host->fail(code == ORT_INVALID_ARGUMENT ? THAL_INVALID_ARG : THAL_INTERNAL,
                         "onnx runtime error %d: %s", code, self->api->GetErrorMessage(status));
    self->api->ReleaseStatus(status);
    return failure;
}

/* Its errors also come back as statuses, which reach the client or the log. */
static void forward_log(void *context, OrtLoggingLevel level, const char *category,
                        const char *log_id, const char *location, const char *message)
{
    (void)category, (void)log_id, (void)location;
    const thal_host *host = context;
    host->log(level == ORT_LOGGING_LEVEL_WARNING ? THAL_LOG_WARNING : THAL_LOG_VERBOSE,
              "ONNX Runtime: %s", message);
}

static thal_status find_api(onnx_session *self)
{
    void *library;
    THAL_TRY(self->host->open_runtime(self->model, "libonnxruntime.so.1", &library));
    const OrtApiBase *(*get_base)(void) = NULL;
    *(void **)&get_base = dlsym(library, "OrtGetApiBase");
    if (!get_base)
        return self->host->fail(THAL_UNAVAILABLE,
                                "the library that was opened is not ONNX Runtime; check "
                                "--backend-config=onnxruntime,library");
    if (!thal_division_guard(*(void **)&get_base))
        return onnx_fail_memory(self);
    const char *minor = strchr(get_base()->GetVersionString(), '.');
    shared.has_shape_query = minor && strtol(minor + 1, NULL, 10) >= SHAPE_QUERY_VERSION;
    self->api = get_base()->GetApi(shared.has_shape_query ? SHAPE_QUERY_VERSION : API_VERSION);
    if (!self->api)
        return self->host->fail(THAL_UNAVAILABLE,
                                "ONNX Runtime %s is too old; install 1.%d or later",
                                get_base()->GetVersionString(), API_VERSION);
    return THAL_OK;
}

static thal_status configure_threads(const onnx_session *self, OrtThreadingOptions *threads)
{
    const thal_host *host = self->host;
    const char *key = "intra_op_thread_count";
    int count;
    THAL_TRY(thal_setting_count(self->host, key, host->backend_setting(self->model, key), &count));
    if (!count)
        count = (int)host->model_info(self->model)->cpu_count;
    shared.thread_count = count;
    THAL_TRY(ONNX_CALL(self, SetGlobalIntraOpNumThreads, threads, count));
    THAL_TRY(ONNX_CALL(self, SetGlobalInterOpNumThreads, threads, 1));
    /* Spinning threads would take cores from the event loops and from other models. */
    return ONNX_CALL(self, SetGlobalSpinControl, threads, 0);
}

static thal_status create_environment(onnx_session *self)
{
    THAL_TRY(find_api(self));
    OrtThreadingOptions *threads;
    THAL_TRY(ONNX_CALL(self, CreateThreadingOptions, &threads));
    thal_status status = configure_threads(self, threads);
    if (!status)
        status = ONNX_CALL(self, CreateEnvWithCustomLoggerAndGlobalThreadPools, forward_log,
                           (void *)self->host, ORT_LOGGING_LEVEL_WARNING, "thalassa", threads,
                           &shared.environment);
    self->api->ReleaseThreadingOptions(threads);
    if (status)
        return status;
    shared.api = self->api;
    return ONNX_CALL(self, DisableTelemetryEvents, shared.environment);
}

thal_status onnx_open_library(onnx_session *self)
{
    pthread_mutex_lock(&shared.lock);
    thal_status status = shared.api ? THAL_OK : create_environment(self);
    self->api = shared.api;
    self->has_shape_query = shared.has_shape_query;
    self->environment = shared.environment;
    self->thread_count = shared.thread_count;
    pthread_mutex_unlock(&shared.lock);
    return status;
}
