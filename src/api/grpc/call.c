/* A call's lifetime, and the flow of messages to its method, one at a time and in order.
 *
 * A call is paused while a job of its own is on the compute pool or it has too much in flight.
 * Bytes that come meanwhile wait in a backlog and do not reopen the stream's window, so the client
 * stops sending on this stream alone and the backlog never exceeds that window. */
#include "api/grpc/call.h"

#include "base/clock.h"
#include "request/retry.h"

#include <inttypes.h>

enum {
    MAX_IN_FLIGHT = 1024,
    BUDGET_SHARES = 4,          /* A stream pauses when its requests hold 1/4 of the byte budget. */
    HEALTH_MESSAGE_SIZE = 1024, /* A smaller health check passes even if the budget is full. */
};

void thal_grpc_call_retain(thal_grpc_call *call)
{
    call->references++;
}

void thal_grpc_call_release(thal_grpc_call *call)
{
    if (--call->references)
        return;
    thal_grpc_peer *peer = call->peer;
    thal_grpc_inbound_deinit(&call->in);
    thal_grpc_outbound_deinit(&call->out);
    thal_status_free(call->metadata.refusal);
    free(call->state);
    thal_arena_deinit(&call->arena);
    free(call);
    thal_grpc_peer_release(peer);
}

static void on_deadline_closed(uv_handle_t *timer)
{
    thal_grpc_call_release(timer->data);
}

static void begin_access(thal_grpc_call *call)
{
    call->access = THAL_ARENA_NEW(&call->arena, thal_access, 1);
    if (call->access)
        *call->access = (thal_access){
            .protocol = "grpc", .client = call->peer->name.text, .start_ns = thal_now_ns()};
}

void thal_grpc_call_note_request(thal_grpc_call *call, const thal_request_body *body)
{
    if (call->access->model)
        return;
    call->access->model = thal_arena_printf(&call->arena, "%.1024s", body->model_name);
    call->access->request_id = thal_arena_printf(&call->arena, "%.1024s", body->id);
}

static void make_over(thal_grpc_call *call, thal_grpc_code code)
{
    if (call->access) {
        call->access->status = (int)code;
        thal_access_log_add(call->server->access_log, call->access);
    }
    call->over = true;
    call->peer->stream_count -= call->counted;
    call->stream.expecting = false;
    thal_grpc_deframer_deinit(&call->in.deframer);
    if (call->deadline)
        uv_close((uv_handle_t *)call->deadline, on_deadline_closed);
    if (call->method && call->method->on_over)
        call->method->on_over(call);
}

void thal_grpc_call_finish_as(thal_grpc_call *call, thal_grpc_code code, thal_status status)
{
    if (!call->over) {
        bool invites_retry = code == THAL_GRPC_UNAVAILABLE || code == THAL_GRPC_RESOURCE_EXHAUSTED;
        if (invites_retry && call->method && call->method->allow_retry &&
            !call->method->allow_retry(call)) {
            code = THAL_GRPC_INTERNAL;
            status = thal_retry_forbid(status);
        }
        make_over(call, code);
        thal_grpc_outbound_finish(&call->out, code, status ? thal_status_message(status) : NULL);
    }
    thal_status_free(status);
}

void thal_grpc_call_finish(thal_grpc_call *call, thal_status status)
{
    thal_grpc_call_finish_as(call, thal_grpc_code_of(status), status);
}

/* The HTTP status is not 200, which a plain HTTP/2 client would take for success. */
void thal_grpc_call_refuse_plain_http(thal_grpc_call *call)
{
    const thal_pair fields[] = {
        {":status", call->metadata.is_grpc ? "405" : "415"},
        {"allow", "POST"},
        {"grpc-status", "3"},
        {"grpc-message", "this port serves gRPC, which needs POST and content-type "
                         "application/grpc; send HTTP requests to the port of --http-port"},
    };
    make_over(call, THAL_GRPC_INVALID_ARGUMENT);
    thal_http2_respond(&call->stream, fields, THAL_COUNT(fields), true);
}

/* A stopping server finishes reading the message that a stream has begun, and starts no other. */
static bool is_done_reading(const thal_grpc_call *call)
{
    return call->flow.stopping && call->method->client_streams &&
           !thal_grpc_deframer_is_midway(&call->in.deframer);
}

static bool is_paused(const thal_grpc_call *call)
{
    return call->job.then || call->flow.load_count >= MAX_IN_FLIGHT ||
           call->flow.load_bytes > call->server->budget->limit / BUDGET_SHARES ||
           is_done_reading(call);
}

static void finish_job(thal_task *task)
{
    thal_grpc_call *call = THAL_CONTAINER(task, thal_grpc_call, job.task);
    thal_grpc_step *then = call->job.then;
    call->job.then = NULL;
    /* `then` may pass a message on, which must not be overtaken. */
    call->flow.pumping = true;
    then(call, call->job.context);
    call->flow.pumping = false;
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

static void pass_held(thal_grpc_call *call)
{
    thal_grpc_message message = call->in.held;
    call->in.held.buffer = NULL;
    call->method->on_message(call, message);
}

static void inflate_held(thal_grpc_call *call, void *context)
{
    (void)context;
    thal_grpc_inbound_inflate(&call->in, call->metadata.request_coding);
}

static void on_inflated(thal_grpc_call *call, void *context)
{
    (void)context;
    if (call->in.inflate_error)
        thal_grpc_call_finish_as(call, call->in.inflate_code, call->in.inflate_error);
    else if (!call->over)
        pass_held(call);
}

static void open_held(thal_grpc_call *call)
{
    if (!call->in.held.compressed)
        pass_held(call);
    else if (call->metadata.request_coding != THAL_CODING_IDENTITY)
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
        if (call->in.held.buffer) {
            thal_grpc_call_finish_as(
                call, THAL_GRPC_UNIMPLEMENTED,
                thal_fail(THAL_INVALID_ARG, "this method takes one message, but more came; to send "
                                            "many requests in one call use ModelStreamInfer"));
            break;
        }
        thal_grpc_code code;
        thal_status status = thal_grpc_deframe(&call->in.deframer, &input, &call->in.held, &code);
        if (status)
            thal_grpc_call_finish_as(call, code, status);
        else if (call->in.held.buffer && call->method->client_streams)
            open_held(call);
    }
    if (size > input.size)
        thal_http2_consume(&call->stream, size - input.size);
    return size - input.size;
}

static void read_end(thal_grpc_call *call)
{
    call->half_closed = true;
    if (thal_grpc_deframer_is_midway(&call->in.deframer))
        thal_grpc_call_finish_as(call, THAL_GRPC_INTERNAL,
                                 thal_fail(THAL_INVALID_ARG,
                                           "the stream ended in the middle of a message; its "
                                           "length prefix must equal the bytes that follow"));
    else if (call->method->client_streams)
        call->method->on_end(call);
    else if (call->in.held.buffer)
        open_held(call);
    else
        thal_grpc_call_finish_as(
            call, THAL_GRPC_UNIMPLEMENTED,
            thal_fail(THAL_INVALID_ARG, "this method takes one message, but none came"));
}

/* Passes on the messages that are waiting, and then the end of the input, unless paused. */
static void pump(thal_grpc_call *call)
{
    if (call->over || call->flow.pumping)
        return;
    call->flow.pumping = true;
    if (call->in.backlog)
        thal_grpc_inbound_drop_backlog(&call->in,
                                       read_messages(call, thal_grpc_inbound_backlog(&call->in)));
    if (call->flow.input_ended && !call->half_closed && !call->in.backlog && !call->job.then &&
        !call->over)
        read_end(call);
    call->flow.pumping = false;

    bool streams = call->method->client_streams;
    if (is_done_reading(call) && !call->flow.load_count)
        thal_grpc_call_finish(call, thal_fail(THAL_UNAVAILABLE,
                                              "the server is stopping; open a new stream and "
                                              "send again the requests that have no answer"));
    call->stream.expecting = !call->over && !call->flow.input_ended && !is_paused(call) &&
                             (!streams || thal_grpc_deframer_is_midway(&call->in.deframer));
}

void thal_grpc_call_receive(thal_grpc_call *call, thal_view bytes)
{
    if (!call->in.backlog) {
        call->flow.pumping = true;
        size_t taken = read_messages(call, bytes);
        call->flow.pumping = false;
        bytes = (thal_view){bytes.data + taken, bytes.size - taken};
    }
    thal_status status =
        bytes.size && !call->over ? thal_grpc_inbound_add_backlog(&call->in, bytes) : THAL_OK;
    if (status)
        thal_grpc_call_finish(call, status);
    pump(call);
}

void thal_grpc_call_add_load(thal_grpc_call *call, size_t size)
{
    thal_grpc_call_retain(call);
    call->flow.load_count++;
    call->flow.load_bytes += size;
}

void thal_grpc_call_remove_load(thal_grpc_call *call, size_t size)
{
    call->flow.load_count--;
    call->flow.load_bytes -= size;
    pump(call);
    thal_grpc_call_release(call);
}

static void on_sent(thal_grpc_outbound *out, size_t size)
{
    thal_grpc_call_remove_load(THAL_CONTAINER(out, thal_grpc_call, out), size);
}

thal_grpc_reply *thal_grpc_call_create_reply(thal_grpc_call *call)
{
    thal_grpc_reply *reply = thal_grpc_reply_create();
    if (!reply)
        thal_grpc_call_finish(call, thal_fail_memory());
    return reply;
}

void thal_grpc_call_send(thal_grpc_call *call, thal_grpc_reply *reply)
{
    if (reply->text.failed)
        thal_grpc_call_finish(call, thal_fail_memory());
    if (call->over) {
        thal_grpc_reply_destroy(reply);
        return;
    }
    thal_grpc_call_add_load(call, thal_grpc_reply_frame(reply));
    thal_grpc_outbound_send(&call->out, reply);
}

void thal_grpc_call_send_bytes(thal_grpc_call *call, thal_view message)
{
    thal_grpc_reply *reply = thal_grpc_call_create_reply(call);
    if (reply) {
        thal_text_append(&reply->text, message.data, message.size);
        thal_grpc_call_send(call, reply);
    }
}

thal_grpc_call *thal_grpc_call_create(thal_grpc_peer *peer)
{
    /* Not calloc, which glibc serves without its per-thread cache. */
    thal_grpc_call *call = malloc(sizeof *call);
    if (!call)
        return NULL;
    *call = (thal_grpc_call){
        .server = peer->server,
        .loop = peer->loop,
        .peer = peer,
        .references = 1,
        .metadata = {.timeout_ms = THAL_NEVER, .credentials.protocol = THAL_PROTOCOL_GRPC},
        .in.deframer = {.budget = peer->server->budget,
                        .max_size = peer->server->options.max_message_size},
        .out = {.peer = peer, .stream = &call->stream, .on_sent = on_sent},
    };
    thal_grpc_outbound_init(&call->out);
    peer->references++;
    if (peer->server->access_log)
        begin_access(call);
    return call;
}

static void on_deadline(uv_timer_t *timer)
{
    thal_grpc_call *call = timer->data;
    thal_grpc_call_finish_as(call, THAL_GRPC_DEADLINE_EXCEEDED,
                             thal_fail(THAL_CANCELLED,
                                       "Deadline Exceeded: the call's timeout was %" PRIu64 " ms",
                                       call->metadata.timeout_ms));
}

static void start_deadline(thal_grpc_call *call)
{
    call->deadline = THAL_ARENA_NEW(&call->arena, uv_timer_t, 1);
    if (!call->deadline) {
        thal_grpc_call_finish(call, thal_fail_memory());
        return;
    }
    thal_grpc_call_retain(call);
    uv_timer_init(thal_loop_uv(call->loop), call->deadline);
    call->deadline->data = call;
    call->deadline_ns = thal_deadline(thal_now_ns(), call->metadata.timeout_ms, THAL_NS_PER_MS);
    /* The loop's clock is rounded down, and a deadline must never fire early. */
    uv_timer_start(call->deadline, on_deadline, call->metadata.timeout_ms + 1, 0);
    if (call->metadata.timeout_ms == 0)
        on_deadline(call->deadline);
}

void thal_grpc_call_start(thal_grpc_call *call)
{
    if (call->api == THAL_API_HEALTH)
        call->in.deframer.uncharged_below = HEALTH_MESSAGE_SIZE;
    call->out.coding = call->metadata.reply_coding;
    call->counted = call->method->server_streams;
    call->peer->stream_count += call->counted;
    if (call->metadata.timeout_ms != THAL_NEVER)
        start_deadline(call);
    pump(call);
}

void thal_grpc_call_on_end(thal_http2_stream *stream)
{
    thal_grpc_call *call = thal_grpc_call_of(stream);
    call->flow.input_ended = true;
    pump(call);
}

void thal_grpc_call_on_stop(thal_http2_stream *stream)
{
    thal_grpc_call *call = thal_grpc_call_of(stream);
    call->flow.stopping = true;
    if (call->over || !stream->has_headers)
        return;
    if (call->method->on_stop)
        call->method->on_stop(call);
    pump(call);
}

void thal_grpc_call_on_closed(thal_http2_stream *stream)
{
    thal_grpc_call *call = thal_grpc_call_of(stream);
    call->out.stream = NULL;
    if (!call->over)
        make_over(call, THAL_GRPC_CANCELLED);
    thal_grpc_call_release(call);
}
