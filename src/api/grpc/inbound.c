/* From a stream's bytes to its method's messages, one at a time and in order.
 *
 * A call is paused while a job of its own is on the compute pool or it has too much in flight.
 * Bytes that come meanwhile wait in a backlog and do not reopen the stream's window, so the client
 * stops sending on this stream alone and the backlog never exceeds that window. */
#include "api/grpc/call.h"

#include "base/checked.h"

enum {
    MAX_IN_FLIGHT = 1024,
    BUDGET_SHARES = 4, /* One stream pauses when its requests hold one such share. */
};

/* A stopping server finishes reading the message that a stream has begun, and starts no other. */
static bool has_read_its_last(const thal_grpc_call *call)
{
    return call->stopping && call->method->client_streams &&
           !thal_grpc_deframer_is_midway(&call->deframer);
}

static bool is_paused(const thal_grpc_call *call)
{
    return call->job.then || call->load_count >= MAX_IN_FLIGHT ||
           call->load_bytes > call->server->budget->limit / BUDGET_SHARES ||
           has_read_its_last(call);
}

static void finish_job(thal_task *task)
{
    thal_grpc_call *call = THAL_CONTAINER(task, thal_grpc_call, job.task);
    thal_grpc_step *then = call->job.then;
    call->job.then = NULL;
    /* `then` may pass a message on, which must not be overtaken. */
    call->pumping = true;
    then(call, call->job.context);
    call->pumping = false;
    thal_grpc_call_remove_load(call, 0);
}

static void run_job(thal_task *task)
{
    thal_grpc_call *call = THAL_CONTAINER(task, thal_grpc_call, job.task);
    call->job.work(call, call->job.context);
    task->run = finish_job;
    thal_loop_post(call->loop, task);
}

void thal_grpc_call_offload(thal_grpc_call *call, thal_grpc_step *work, thal_grpc_step *then,
                            void *context)
{
    thal_grpc_call_add_load(call, 0);
    call->job.work = work;
    call->job.then = then;
    call->job.context = context;
    call->job.task.run = run_job;
    thal_pool_submit(thal_service_compute_pool(call->server->service), &call->job.task);
}

static void inflate_held(thal_grpc_call *call, void *context)
{
    (void)context;
    thal_inflate_options options = {.coding = call->coding_in,
                                    .limit = call->server->options.max_message_size,
                                    .budget = call->server->budget};
    thal_inflated plain;
    call->inflate_error =
        thal_inflate(call->held.bytes.data, call->held.bytes.size, &options, &plain);
    call->inflated_too_large = plain.too_large;
    thal_buffer_release(call->held.buffer);
    call->held = (thal_grpc_message){plain.buffer, {plain.bytes, plain.size}, false};
}

static void pass_held(thal_grpc_call *call)
{
    thal_grpc_message message = call->held;
    call->held.buffer = NULL;
    call->method->on_message(call, message);
}

static void on_inflated(thal_grpc_call *call, void *context)
{
    (void)context;
    thal_status error = call->inflate_error;
    if (call->inflated_too_large)
        thal_grpc_call_finish_as(call, THAL_GRPC_RESOURCE_EXHAUSTED,
                                 thal_status_prefix(error, "send less or raise "
                                                           "--grpc-max-message-size"));
    else if (error)
        thal_grpc_call_finish(call, error);
    else if (!call->over)
        pass_held(call);
}

static void open_held(thal_grpc_call *call)
{
    if (!call->held.compressed)
        pass_held(call);
    else if (call->coding_in != THAL_CODING_IDENTITY)
        thal_grpc_call_offload(call, inflate_held, on_inflated, NULL);
    else
        thal_grpc_call_finish_as(
            call, THAL_GRPC_INTERNAL,
            thal_fail(THAL_INVALID_ARG,
                      "a message is flagged as compressed, but the call's "
                      "grpc-encoding does not say how; set it to gzip or deflate"));
}

/* Reads until the input is used up or the call pauses, and returns how much it took. */
static size_t read_messages(thal_grpc_call *call, thal_view input)
{
    size_t size = input.size;
    while (input.size && !call->over && !is_paused(call)) {
        if (call->held.buffer) {
            thal_grpc_call_finish_as(
                call, THAL_GRPC_UNIMPLEMENTED,
                thal_fail(THAL_INVALID_ARG, "this method takes one message, but more came; to send "
                                            "many requests in one call use ModelStreamInfer"));
            break;
        }
        thal_grpc_code code;
        thal_status status = thal_grpc_deframe(&call->deframer, &input, &call->held, &code);
        if (status)
            thal_grpc_call_finish_as(call, code, status);
        else if (call->held.buffer && call->method->client_streams)
            open_held(call);
    }
    if (size > input.size)
        thal_http2_consume(&call->stream, size - input.size);
    return size - input.size;
}

static thal_status add_to_backlog(thal_grpc_call *call, thal_view bytes)
{
    if (!call->backlog) {
        THAL_TRY(thal_buffer_create_charged(call->server->budget, bytes.size, &call->backlog));
    } else if (bytes.size > call->backlog->charged - call->backlog_end) {
        call->backlog_end -= call->backlog_start;
        memmove(call->backlog->bytes, call->backlog->bytes + call->backlog_start,
                call->backlog_end);
        call->backlog_start = 0;
        THAL_TRY(thal_buffer_resize(&call->backlog, (call->backlog_end + bytes.size) * 3 / 2));
    }
    memcpy(call->backlog->bytes + call->backlog_end, bytes.data, bytes.size);
    call->backlog_end += bytes.size;
    return THAL_OK;
}

static void read_backlog(thal_grpc_call *call)
{
    call->backlog_start +=
        read_messages(call, (thal_view){call->backlog->bytes + call->backlog_start,
                                        call->backlog_end - call->backlog_start});
    if (call->backlog_start == call->backlog_end) {
        thal_buffer_release(call->backlog);
        call->backlog = NULL;
        call->backlog_start = call->backlog_end = 0;
    }
}

static void read_end(thal_grpc_call *call)
{
    call->half_closed = true;
    if (thal_grpc_deframer_is_midway(&call->deframer))
        thal_grpc_call_finish_as(call, THAL_GRPC_INTERNAL,
                                 thal_fail(THAL_INVALID_ARG,
                                           "the stream ended in the middle of a message; its "
                                           "length prefix must equal the bytes that follow"));
    else if (call->method->client_streams)
        call->method->on_end(call);
    else if (call->held.buffer)
        open_held(call);
    else
        thal_grpc_call_finish_as(
            call, THAL_GRPC_UNIMPLEMENTED,
            thal_fail(THAL_INVALID_ARG, "this method takes one message, but none came"));
}

void thal_grpc_inbound_pump(thal_grpc_call *call)
{
    if (call->over || call->pumping)
        return;
    call->pumping = true;
    if (call->backlog)
        read_backlog(call);
    if (call->input_ended && !call->half_closed && !call->backlog && !call->job.then && !call->over)
        read_end(call);
    call->pumping = false;

    bool streams = call->method->client_streams;
    if (has_read_its_last(call) && !call->load_count)
        thal_grpc_call_finish(call, thal_fail(THAL_UNAVAILABLE,
                                              "the server is stopping; open a new stream and "
                                              "send again the requests that have no answer"));
    call->stream.expecting = !call->over && !call->input_ended && !is_paused(call) &&
                             (!streams || thal_grpc_deframer_is_midway(&call->deframer));
}

void thal_grpc_inbound_data(thal_grpc_call *call, thal_view bytes)
{
    if (!call->backlog) {
        call->pumping = true;
        size_t taken = read_messages(call, bytes);
        call->pumping = false;
        bytes = (thal_view){bytes.data + taken, bytes.size - taken};
    }
    thal_status status = bytes.size && !call->over ? add_to_backlog(call, bytes) : THAL_OK;
    if (status)
        thal_grpc_call_finish(call, status);
    thal_grpc_inbound_pump(call);
}

void thal_grpc_inbound_deinit(thal_grpc_call *call)
{
    thal_buffer_release(call->held.buffer);
    thal_buffer_release(call->backlog);
}

void thal_grpc_call_add_load(thal_grpc_call *call, size_t size)
{
    thal_grpc_call_retain(call);
    call->load_count++;
    call->load_bytes += size;
}

void thal_grpc_call_remove_load(thal_grpc_call *call, size_t size)
{
    call->load_count--;
    call->load_bytes -= size;
    thal_grpc_inbound_pump(call);
    thal_grpc_call_release(call);
}
