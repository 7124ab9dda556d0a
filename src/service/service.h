/* Implements each API operation once, whatever the protocol, for HTTP, gRPC and backends alike.
 * Everything but create, start and destroy is thread-safe. */
#ifndef THAL_SERVICE_H
#define THAL_SERVICE_H

#include "config/config.h"
#include "model/runtime.h"
#include "observe/access_log.h"
#include "observe/metrics/metrics.h"
#include "observe/trace/tracer.h"
#include "os/pool.h"
#include "repository/options.h"
#include "request/response.h"
#include "service/auth.h"

typedef struct thal_service thal_service;

/* All of it is borrowed, and must outlive the service. */
typedef struct thal_service_options {
    const char *id;
    thal_repository_options models;
    bool strict_readiness;
    uint32_t load_retry_count;
    bool auto_complete;
    const char *config_name; /* May be NULL. */
    bool gpu_fallback;
    bool every_problem; /* As in thal_config_options. */
    int least_gpu_capability_tenths;
    const char *backend_directory; /* Searched before the built-in one. May be NULL. */
    const thal_backend_setting *backend_settings;
    size_t backend_setting_count;
    size_t byte_budget;
    size_t cache_size; /* 0 for no response cache. */
    bool allow_client_shm;
    uint32_t default_max_queue_size; /* For queues whose config sets none; 0 for no limit. */
    bool rate_limit;
    const struct thal_resource_limit *resource_limits;
    size_t resource_limit_count;
    thal_metrics_options metrics;
    const thal_trace_setting *trace_settings;
    size_t trace_setting_count;
    const char *access_log_path; /* May be NULL. */
} thal_service_options;

THAL_MUST_USE thal_status thal_service_create(const thal_service_options *options,
                                              thal_service **out_service);

/* Loads every model, and blocks until each is ready or has failed. Fails only if a path cannot be
 * read; the repository index tells how each model fared. */
THAL_MUST_USE thal_status thal_service_start(thal_service *service, size_t *out_failed_count);

/* Fails readiness, and changes nothing else. */
void thal_service_fail_readiness(thal_service *service);

/* Fails readiness and tells schedulers to stop waiting for fuller batches and idle sequences. */
void thal_service_begin_stop(thal_service *service);

/* Refuses new requests, waits for the accepted ones, and unloads every model. Returns false if
 * the deadline passed first; the service can then only be abandoned to the process's exit. */
bool thal_service_stop(thal_service *service, uint64_t deadline_ns);

/* After it has stopped and every response has been destroyed. Accepts NULL. False if a thread is
 * stuck writing traces; the process must then end with _exit, since exit would wait for it. */
bool thal_service_destroy(thal_service *service);

/* These live as long as the service. */
const thal_schema *thal_service_schema(const thal_service *service);
thal_budget *thal_service_budget(thal_service *service);
thal_metrics *thal_service_metrics(thal_service *service);
thal_intake *thal_service_intake(thal_service *service);
thal_tracer *thal_service_tracer(thal_service *service);
thal_access_log *thal_service_access_log(thal_service *service); /* NULL if there is none. */
/* One thread per core, for work that is too big for an event loop (base/offload.h). */
thal_pool *thal_service_compute_pool(thal_service *service);

/* Operations other than inference. Each is a method of inference.GRPCInferenceService, such as
 * "ModelMetadata", and takes and fills that method's messages. NULL if there is no such one. */
typedef struct thal_operation thal_operation;
const thal_operation *thal_service_operation(const char *method);
thal_api thal_operation_api(const thal_operation *operation); /* THAL_API_NONE for NULL. */

typedef struct thal_call thal_call;
struct thal_call {
    thal_pb_store store;
    thal_pb request; /* The caller fills it in. */
    thal_pb response;
    thal_status status; /* The result. thal_call_deinit frees it. */
    /* Runs once, on any thread, perhaps before thal_service_call returns. It must not block. */
    void (*done)(thal_call *call);

    /* Private. */
    thal_service *service;
    const thal_operation *operation;
    thal_task task;
};

/* Creates the two empty messages. The call must not move until thal_call_deinit. */
void thal_call_init(thal_call *call, thal_service *service, const thal_operation *operation);
void thal_call_deinit(thal_call *call);

/* Never blocks: an operation that might is run on another thread. */
void thal_service_call(thal_call *call);
/* Runs it on this thread instead, and does not call `done`. Not for the readiness operations. */
void thal_service_call_blocking(thal_call *call);

enum {
    /* The sender can take any number of responses. Without it, decoupled models are refused. */
    THAL_INFER_STREAMING = 1,
    /* The request has one input, with only its data set: the model's sole input, as a batch of
     * one. The service works out its name, datatype and shape. */
    THAL_INFER_RAW = 2,
    /* A request that waits for a load learns only afterwards that its model is decoupled. With this
     * flag, `on_response` then gets a first call that has no response and is not final. */
    THAL_INFER_TELL_DECOUPLED = 4,
};

/* Validates and queues a request whose `on_response` is set. Never blocks, but takes time in
 * proportion to the number of BYTES elements and to the inputs in shared memory.
 *
 * On failure no callback runs. On success `on_response` runs for each response, perhaps before
 * this returns. A model that is not decoupled gives one call, final, whose response is NULL only
 * when memory was too short to describe an error. Responses hold only the outputs asked for,
 * classified where that was asked. The caller keeps its reference either way. */
THAL_MUST_USE thal_status thal_service_infer(thal_service *service, thal_request *request,
                                             unsigned flags);

/* Whether thal_service_infer would take too long with this request to run on an event loop. */
bool thal_service_should_offload(thal_service *service, const thal_request *request,
                                 unsigned flags);

/* With --load-on-demand: if the model has to be loaded first, starts that, runs `waiter` on another
 * thread when it has succeeded or failed, and returns true. Inference and calls do this themselves.
 */
bool thal_service_await_model(thal_service *service, const char *name, thal_task *waiter);
/* The same for the model that a request names, before the rest of it can be decoded. `waiter` also
 * runs when the request is cancelled. The model then stays loaded until the request is freed, or
 * the next function, which must come before it is submitted, has read its config. */
bool thal_service_await_model_of(thal_service *service, thal_request *request, thal_task *waiter);
THAL_MUST_USE thal_status thal_service_read_config_of(
    thal_service *service, thal_request *request,
    thal_status (*read)(void *context, const thal_config *config), void *context);

/* Calls `read` on this thread with the config of a loaded version, which is valid only meanwhile,
 * and returns its result. Fails as inference does if there is no such version. Never blocks. */
THAL_MUST_USE thal_status thal_service_read_config(
    thal_service *service, const char *model_name, int64_t model_version,
    thal_status (*read)(void *context, const thal_config *config), void *context);

/* Reads a version as clients write it: digits, or nothing for THAL_LATEST_VERSION. */
THAL_MUST_USE thal_status thal_service_parse_version(const char *text, size_t size,
                                                     int64_t *out_version);

#endif
