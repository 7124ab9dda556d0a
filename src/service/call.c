/* Finds an operation and runs it on a thread that may block for as long as it does. */
#include "service/operations.h"

#include "base/checked.h"

#include <assert.h>
#include <stdio.h>

/* Where an operation runs. */
typedef enum executor {
    CALLER,        /* It never blocks, so an event loop may run it. */
    CALLER_LOADED, /* The same, once the model that it names has been loaded. */
    CALL_POOL,
    LOAD_POOL, /* It may take minutes, so it must not hold a thread that quick calls need. */
} executor;

struct thal_operation {
    const char *method;
    thal_api api;
    executor executor;
    thal_operation_function *run;
    void (*start)(thal_call *call); /* In place of `run`, for one that waits without a thread. */
};

static const thal_operation operations[] = {
    {"ServerLive", THAL_API_HEALTH, CALLER, .run = thal_operation_server_live},
    {"ServerReady", THAL_API_HEALTH, CALLER, .start = thal_operation_server_ready},
    {"ServerMetadata", THAL_API_METADATA, CALLER, .run = thal_operation_server_metadata},
    {"ModelReady", THAL_API_HEALTH, CALLER, .start = thal_operation_model_ready},
    {"ModelMetadata", THAL_API_METADATA, CALLER_LOADED, .run = thal_operation_model_metadata},
    {"ModelConfig", THAL_API_MODEL_CONFIG, CALLER_LOADED, .run = thal_operation_model_config},
    {"ModelStatistics", THAL_API_STATISTICS, CALL_POOL, .run = thal_operation_model_statistics},
    {"RepositoryIndex", THAL_API_MODEL_REPOSITORY, CALL_POOL,
     .run = thal_operation_repository_index},
    {"RepositoryModelLoad", THAL_API_MODEL_REPOSITORY, LOAD_POOL, .run = thal_operation_model_load},
    {"RepositoryModelUnload", THAL_API_MODEL_REPOSITORY, LOAD_POOL,
     .run = thal_operation_model_unload},
    {"SystemSharedMemoryStatus", THAL_API_SHARED_MEMORY, CALL_POOL,
     .run = thal_operation_system_status},
    {"SystemSharedMemoryRegister", THAL_API_SHARED_MEMORY, CALL_POOL,
     .run = thal_operation_system_register},
    {"SystemSharedMemoryUnregister", THAL_API_SHARED_MEMORY, CALL_POOL,
     .run = thal_operation_system_unregister},
    {"CudaSharedMemoryStatus", THAL_API_SHARED_MEMORY, CALL_POOL,
     .run = thal_operation_cuda_status},
    {"CudaSharedMemoryRegister", THAL_API_SHARED_MEMORY, CALL_POOL,
     .run = thal_operation_cuda_register},
    {"CudaSharedMemoryUnregister", THAL_API_SHARED_MEMORY, CALL_POOL,
     .run = thal_operation_cuda_unregister},
    {"TraceSetting", THAL_API_TRACE, CALLER, .run = thal_operation_trace_setting},
    {"LogSettings", THAL_API_LOGGING, CALLER, .run = thal_operation_log_settings},
};

const thal_operation *thal_service_operation(const char *method)
{
    for (size_t i = 0; i < THAL_COUNT(operations); i++) {
        if (strcmp(operations[i].method, method) == 0)
            return &operations[i];
    }
    return NULL;
}

thal_api thal_operation_api(const thal_operation *operation)
{
    return operation ? operation->api : THAL_API_NONE;
}

static thal_pb create_message(thal_call *call, const char *role)
{
    char type[64];
    snprintf(type, sizeof type, "inference.%s%s", call->operation->method, role);
    return thal_pb_create(&call->store, type);
}

void thal_call_init(thal_call *call, thal_service *service, const thal_operation *operation)
{
    *call = (thal_call){.service = service, .operation = operation};
    thal_pb_store_init(&call->store, service->schema);
    call->request = create_message(call, "Request");
    call->response = create_message(call, "Response");
}

void thal_call_deinit(thal_call *call)
{
    thal_status_free(call->status);
    thal_pb_store_deinit(&call->store);
}

void thal_service_call_blocking(thal_call *call)
{
    assert(call->operation->run);
    if (!call->store.failed)
        call->status = call->operation->run(call->service, call->request, call->response);
    if (!call->status && call->store.failed)
        call->status = thal_fail_memory();
}

static void complete_call(thal_call *call)
{
    const thal_operation *operation = call->operation;
    if (call->store.failed)
        thal_call_finish(call, THAL_OK);
    else if (operation->start)
        operation->start(call);
    else
        thal_call_finish(call, operation->run(call->service, call->request, call->response));
}

static void run_call(thal_task *task)
{
    complete_call(THAL_CONTAINER(task, thal_call, task));
}

void thal_service_call(thal_call *call)
{
    call->task.run = run_call;
    thal_service *service = call->service;
    executor where = call->operation->executor;
    if (where == CALLER_LOADED &&
        thal_service_await_model(service, thal_pb_string(call->request, "name"), &call->task))
        return;
    if (where == LOAD_POOL)
        thal_pool_submit(thal_repository_pool(service->repository), &call->task);
    else if (where == CALL_POOL)
        thal_pool_submit(service->call_pool, &call->task);
    else
        complete_call(call);
}
