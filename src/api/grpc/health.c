/* grpc.health.v1.Health. As on Triton, every service name stands for the server's readiness. */
#include "api/grpc/methods.h"

#include "proto/wire.h"

#include <stdlib.h>

enum {
    FIELD_STATUS = 1,
    SERVING = 1,
    NOT_SERVING = 2,
    WATCH_INTERVAL_MS = 1000,
};

static void ask_readiness(thal_grpc_call *call, thal_grpc_result_callback *on_result)
{
    thal_grpc_operate(call, thal_service_operation("ServerReady"),
                      (thal_grpc_message){.bytes = {"", 0}}, on_result);
}

static int serving_status(thal_pb readiness)
{
    return thal_pb_int(readiness, "ready") ? SERVING : NOT_SERVING;
}

static void send_status(thal_grpc_call *call, int status)
{
    const char message[] = {THAL_WIRE_VARINT(FIELD_STATUS), (char)status};
    thal_grpc_call_send_bytes(call, (thal_view){message, sizeof message});
}

static void on_checked(thal_grpc_call *call, thal_pb readiness)
{
    send_status(call, serving_status(readiness));
    thal_grpc_call_finish(call, THAL_OK);
}

static void check(thal_grpc_call *call, thal_grpc_message message)
{
    thal_buffer_release(message.buffer);
    ask_readiness(call, on_checked);
}

const thal_grpc_method thal_grpc_health_check = {.on_message = check};

typedef struct watch {
    uv_timer_t timer;
    thal_grpc_call *call;
    int status;   /* The last that was sent. */
    bool leaving; /* The server is stopping, so a readiness check under way is ignored. */
} watch;

static void report_change(thal_grpc_call *call, int status)
{
    watch *self = call->state;
    if (self->status != status) {
        self->status = status;
        send_status(call, status);
    }
}

static void on_watched(thal_grpc_call *call, thal_pb readiness)
{
    const watch *self = call->state;
    if (!self->leaving)
        report_change(call, serving_status(readiness));
}

static void on_tick(uv_timer_t *timer)
{
    watch *self = timer->data;
    ask_readiness(self->call, on_watched);
}

static void report_leaving(thal_grpc_call *call)
{
    watch *self = call->state;
    if (self) {
        self->leaving = true;
        report_change(call, NOT_SERVING);
    }
}

static void stop_watch(thal_grpc_call *call)
{
    report_leaving(call);
    thal_grpc_call_finish(call, thal_fail(THAL_UNAVAILABLE, "the server is stopping"));
}

static void start_watch(thal_grpc_call *call, thal_grpc_message message)
{
    thal_buffer_release(message.buffer);
    watch *self = call->state = calloc(1, sizeof *self);
    if (!self) {
        thal_grpc_call_finish(call, thal_fail_memory());
        return;
    }
    thal_grpc_call_retain(call);
    self->call = call;
    uv_timer_init(thal_loop_uv(call->loop), &self->timer);
    self->timer.data = self;
    uv_timer_start(&self->timer, on_tick, 0, WATCH_INTERVAL_MS);
}

static void on_timer_closed(uv_handle_t *timer)
{
    watch *self = timer->data;
    thal_grpc_call_release(self->call);
}

static void end_watch(thal_grpc_call *call)
{
    watch *self = call->state;
    if (self)
        uv_close((uv_handle_t *)&self->timer, on_timer_closed);
}

const thal_grpc_method thal_grpc_health_watch = {
    .server_streams = true,
    .on_message = start_watch,
    .on_leaving = report_leaving,
    .on_stop = stop_watch,
    .on_over = end_watch,
};
