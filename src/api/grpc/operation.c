/* The methods that are operations of the service, which reads and fills their protobuf messages. */
#include "api/grpc/methods.h"

#include "base/checked.h"
#include "base/offload.h"

#include <stdlib.h>

enum {
    SMALL_SIZE = 1 << 10, /* Smaller messages are not charged, so health checks always pass. */
    DECODED_PER_BYTE = 32,
    MOST_DECODED = 16 << 20, /* Where thal_pb_decode gives up. */
};

typedef struct pending {
    thal_call operation;
    thal_grpc_call *call;
    thal_grpc_message message; /* The request's strings point into it. */
    size_t charged;
    thal_grpc_result_callback *on_result;
    thal_task task;
} pending;

static void deliver(thal_task *task)
{
    pending *self = THAL_CONTAINER(task, pending, task);
    thal_grpc_call *call = self->call;
    if (self->operation.status)
        thal_grpc_call_finish(call, thal_status_clone(self->operation.status));
    else if (!call->over)
        self->on_result(call, self->operation.response);
    thal_call_deinit(&self->operation);
    thal_buffer_release(self->message.buffer);
    thal_budget_refund(call->server->budget, self->charged);
    free(self);
    thal_grpc_call_remove_load(call, 0);
}

static void on_done(thal_call *operation)
{
    pending *self = THAL_CONTAINER(operation, pending, operation);
    self->task.run = deliver;
    thal_loop_post(self->call->loop, &self->task);
}

static thal_status decode(pending *self)
{
    thal_view bytes = self->message.bytes;
    if (bytes.size >= SMALL_SIZE) {
        size_t needed = THAL_MIN(bytes.size * DECODED_PER_BYTE, (size_t)MOST_DECODED);
        THAL_TRY(thal_budget_charge(self->call->server->budget, needed));
        self->charged = needed;
    }
    return thal_pb_decode(self->operation.request, bytes.data, bytes.size, true);
}

static void start(pending *self)
{
    self->operation.done = on_done;
    self->operation.status = decode(self);
    if (self->operation.status)
        on_done(&self->operation);
    else
        thal_service_call(&self->operation);
}

static void start_on_pool(thal_task *task)
{
    start(THAL_CONTAINER(task, pending, task));
}

void thal_grpc_operate(thal_grpc_call *call, const thal_operation *operation,
                       thal_grpc_message message, thal_grpc_result_callback *on_result)
{
    pending *self = malloc(sizeof *self);
    if (!self) {
        thal_buffer_release(message.buffer);
        thal_grpc_call_finish(call, thal_fail_memory());
        return;
    }
    *self = (pending){
        .call = call, .message = message, .on_result = on_result, .task.run = start_on_pool};
    thal_call_init(&self->operation, call->server->service, operation);
    thal_grpc_call_add_load(call, 0);
    if (thal_should_offload(THAL_WORK_PROTOBUF, message.bytes.size))
        thal_pool_submit(thal_service_compute_pool(call->server->service), &self->task);
    else
        start(self);
}

static void on_result(thal_grpc_call *call, thal_pb response)
{
    thal_view bytes;
    thal_status status = thal_pb_encode(response, &bytes);
    if (!status)
        thal_grpc_call_send_bytes(call, bytes);
    thal_grpc_call_finish(call, status);
}

static void on_message(thal_grpc_call *call, thal_grpc_message message)
{
    thal_grpc_operate(call, call->operation, message, on_result);
}

const thal_grpc_method thal_grpc_operation = {.on_message = on_message};
