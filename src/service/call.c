/* Finds an operation and runs it on a thread that may block for as long as it does. */
#include "service/operations.h"

#include "base/checked.h"

#include <stdio.h>

/* Where an operation runs. */
typedef enum executor {
    CALLER,        /* It never blocks, so an event loop may run it. */
    CALLER_LOADED, /* The same, once the model that it names has been loaded. */
    CALL_POOL,
    LOAD_POOL, /* It may take minutes, so it must not hold a thread that health checks need. */
} executor;

struct thal_operation {
    const char *method;
    thal_api api;
    thal_operation_function *run;
    executor executor;
};

static const thal_operation operations[] = {
    {"ServerLive", THAL_API_HEALTH, thal_operation_server_live, CALLER},
    {"ServerReady", THAL_API_HEALTH, thal_operation_server_ready, CALL_POOL},
    {"ServerMetadata", THAL_API_METADATA, thal_operation_server_metadata, CALLER},
    {"ModelReady", THAL_API_HEALTH, thal_operation_model_ready, CALL_POOL},
    {"ModelMetadata", THAL_API_METADATA, thal_operation_model_metadata, CALLER_LOADED},
    {"ModelConfig", THAL_API_MODEL_CONFIG, thal_operation_model_config, CALLER_LOADED},
    {"ModelStatistics", THAL_API_STATISTICS, thal_operation_model_statistics, CALL_POOL},
    {"RepositoryIndex", THAL_API_MODEL_REPOSITORY, thal_operation_repository_index, CALL_POOL},
    {"RepositoryModelLoad", THAL_API_MODEL_REPOSITORY, thal_operation_model_load, LOAD_POOL},
    {"RepositoryModelUnload", THAL_API_MODEL_REPOSITORY, thal_operation_model_unload, LOAD_POOL},
    {"SystemSharedMemoryStatus", THAL_API_SHARED_MEMORY, thal_operation_system_status, CALL_POOL},
    {"SystemSharedMemoryRegister", THAL_API_SHARED_MEMORY, thal_operation_system_register,
     CALL_POOL},
    {"SystemSharedMemoryUnregister", THAL_API_SHARED_MEMORY, thal_operation_system_unregister,
     CALL_POOL},
    {"CudaSharedMemoryStatus", THAL_API_SHARED_MEMORY, thal_operation_cuda_status, CALL_POOL},
    {"CudaSharedMemoryRegister", THAL_API_SHARED_MEMORY, thal_operation_cuda_register, CALL_POOL},
    {"CudaSharedMemoryUnregister", THAL_API_SHARED_MEMORY, thal_operation_cuda_unregister,
     CALL_POOL},
    {"TraceSetting", THAL_API_TRACE, thal_operation_trace_setting, CALLER},
    {"LogSettings", THAL_API_LOGGING, thal_operation_log_settings, CALLER},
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
    if (!call->store.failed)
        call->status = call->operation->run(call->service, call->request, call->response);
    if (!call->status && call->store.failed)
        call->status = thal_fail_memory();
}

static void complete_call(thal_call *call)
{
    thal_service_call_blocking(call);
    call->done(call);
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
