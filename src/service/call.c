/* Finds an operation and runs it on a fitting thread. */
#include "service/operations.h"

#include "base/checked.h"

#include <stdio.h>

struct thal_operation {
    const char *method;
    thal_operation_function *run;
    bool is_quick; /* Fit to run on an event loop. */
};

static const thal_operation operations[] = {
    {"ServerLive", thal_operation_server_live, true},
    {"ServerReady", thal_operation_server_ready, false},
    {"ServerMetadata", thal_operation_server_metadata, true},
    {"ModelReady", thal_operation_model_ready, false},
    {"ModelMetadata", thal_operation_model_metadata, true},
    {"ModelConfig", thal_operation_model_config, true},
    {"ModelStatistics", thal_operation_model_statistics, false},
    {"RepositoryIndex", thal_operation_repository_index, false},
    {"RepositoryModelLoad", thal_operation_model_control, true},
    {"RepositoryModelUnload", thal_operation_model_control, true},
    {"SystemSharedMemoryStatus", thal_operation_unsupported, true},
    {"SystemSharedMemoryRegister", thal_operation_unsupported, true},
    {"SystemSharedMemoryUnregister", thal_operation_unsupported, true},
    {"CudaSharedMemoryStatus", thal_operation_unsupported, true},
    {"CudaSharedMemoryRegister", thal_operation_unsupported, true},
    {"CudaSharedMemoryUnregister", thal_operation_unsupported, true},
    {"TraceSetting", thal_operation_unsupported, true},
    {"LogSettings", thal_operation_unsupported, true},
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

static void run_call(thal_task *task)
{
    thal_call *call = THAL_CONTAINER(task, thal_call, task);
    thal_service_call_blocking(call);
    call->done(call);
}

void thal_service_call(thal_call *call)
{
    call->task.run = run_call;
    if (call->operation->is_quick)
        run_call(&call->task);
    else
        thal_pool_submit(call->service->call_pool, &call->task);
}
