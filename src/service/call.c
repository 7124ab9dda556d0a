/* Finds an operation and runs it on a fitting thread. */
#include "service/operations.h"

#include "base/checked.h"

#include <stdio.h>

typedef enum pace {
    QUICK,       /* Fit to run on an event loop. */
    NEEDS_MODEL, /* The same, once the model that it names has been loaded. */
    BLOCKING,
    LOADING, /* May take minutes, so it must not hold a thread that health checks need. */
} pace;

struct thal_operation {
    const char *method;
    thal_operation_function *run;
    pace pace;
};

static const thal_operation operations[] = {
    {"ServerLive", thal_operation_server_live, QUICK},
    {"ServerReady", thal_operation_server_ready, BLOCKING},
    {"ServerMetadata", thal_operation_server_metadata, QUICK},
    {"ModelReady", thal_operation_model_ready, BLOCKING},
    {"ModelMetadata", thal_operation_model_metadata, NEEDS_MODEL},
    {"ModelConfig", thal_operation_model_config, NEEDS_MODEL},
    {"ModelStatistics", thal_operation_model_statistics, BLOCKING},
    {"RepositoryIndex", thal_operation_repository_index, BLOCKING},
    {"RepositoryModelLoad", thal_operation_model_load, LOADING},
    {"RepositoryModelUnload", thal_operation_model_unload, LOADING},
    {"SystemSharedMemoryStatus", thal_operation_system_status, BLOCKING},
    {"SystemSharedMemoryRegister", thal_operation_system_register, BLOCKING},
    {"SystemSharedMemoryUnregister", thal_operation_system_unregister, BLOCKING},
    {"CudaSharedMemoryStatus", thal_operation_cuda_status, BLOCKING},
    {"CudaSharedMemoryRegister", thal_operation_cuda_register, BLOCKING},
    {"CudaSharedMemoryUnregister", thal_operation_cuda_unregister, BLOCKING},
    {"TraceSetting", thal_operation_trace_setting, QUICK},
    {"LogSettings", thal_operation_log_settings, QUICK},
};

const thal_operation *thal_service_operation(const char *method)
{
    for (size_t i = 0; i < THAL_COUNT(operations); i++) {
        if (strcmp(operations[i].method, method) == 0)
            return &operations[i];
    }
    return NULL;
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
    pace its = call->operation->pace;
    if (its == NEEDS_MODEL &&
        thal_service_await_model(service, thal_pb_string(call->request, "name"), &call->task))
        return;
    if (its == LOADING)
        thal_pool_submit(thal_repository_pool(service->repository), &call->task);
    else if (its == BLOCKING)
        thal_pool_submit(service->call_pool, &call->task);
    else
        complete_call(call);
}
