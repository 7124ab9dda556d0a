#include "api/grpc/call.h"

#include "base/checked.h"
#include "base/clock.h"

#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

enum {
    FIELD_OVERHEAD = 32, /* What HTTP/2 counts for each header, besides its text. */
    HEALTH_MESSAGE_SIZE = 1024,
};

static thal_grpc_call *call_of(thal_http2_stream *stream)
{
    return THAL_CONTAINER(stream, thal_grpc_call, stream);
}

void thal_grpc_call_retain(thal_grpc_call *call)
{
    call->references++;
}

void thal_grpc_call_release(thal_grpc_call *call)
{
    if (--call->references)
        return;
    thal_grpc_peer *peer = call->peer;
    thal_grpc_inbound_deinit(call);
    thal_status_free(call->refusal);
    thal_text_deinit(&call->status_message);
    thal_arena_deinit(&call->arena);
    free(call);
    thal_grpc_peer_release(peer);
}

static void on_deadline_closed(uv_handle_t *timer)
{
    thal_grpc_call_release(timer->data);
}

static thal_view keep_view(thal_grpc_call *call, thal_view view)
{
    const char *copy = thal_arena_copy(&call->arena, view.data, view.size);
    return copy ? (thal_view){copy, view.size} : (thal_view){"", 0};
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
    thal_grpc_deframer_deinit(&call->deframer);
    if (call->deadline)
        uv_close((uv_handle_t *)call->deadline, on_deadline_closed);
    if (call->method && call->method->on_over)
        call->method->on_over(call);
}

void thal_grpc_call_finish_as(thal_grpc_call *call, thal_grpc_code code, thal_status status)
{
    if (!call->over) {
        make_over(call, code);
        thal_grpc_outbound_finish(call, code, status ? thal_status_message(status) : NULL);
    }
    thal_status_free(status);
}

void thal_grpc_call_finish(thal_grpc_call *call, thal_status status)
{
    thal_grpc_call_finish_as(call, thal_grpc_code_of(status), status);
}

static thal_http2_stream *on_open(void *context)
{
    thal_grpc_peer *peer = context;
    /* Not calloc, which glibc serves without its per-thread cache. */
    thal_grpc_call *call = malloc(sizeof *call);
    if (!call)
        return NULL;
    *call = (thal_grpc_call){
        .server = peer->server,
        .loop = peer->loop,
        .peer = peer,
        .references = 1,
        .credentials.protocol = THAL_PROTOCOL_GRPC,
        .timeout_ms = THAL_NEVER,
        .deframer = {.budget = peer->server->budget,
                     .max_size = peer->server->options.max_message_size},
    };
    thal_list_init(&call->exchanges);
    thal_list_init(&call->outbox);
    peer->references++;
    if (peer->server->access_log)
        begin_access(call);
    return &call->stream;
}

static void refuse(thal_grpc_call *call, thal_grpc_code code, thal_status status)
{
    call->refusal = status;
    call->refusal_code = code;
}

static void keep_forwarded(thal_grpc_call *call, thal_view name, thal_view value)
{
    thal_pair pair = {thal_arena_copy(&call->arena, name.data, name.size),
                      thal_arena_copy(&call->arena, value.data, value.size)};
    thal_pair *pairs =
        thal_arena_grow(&call->arena, call->forwarded, call->forwarded_count, sizeof *pairs);
    if (!pairs || !pair.key || !pair.value) {
        refuse(call, THAL_GRPC_UNAVAILABLE, thal_fail_memory());
        return;
    }
    call->forwarded = pairs;
    pairs[call->forwarded_count++] = pair;
}

static void read_path(thal_grpc_call *call, const char *path)
{
    if (!thal_grpc_route(call, path))
        refuse(call, THAL_GRPC_UNIMPLEMENTED,
               thal_fail(THAL_UNSUPPORTED,
                         "this server does not implement the method '%.200s'; inference is "
                         "/inference.GRPCInferenceService/ModelInfer",
                         path));
}

static thal_coding choose_coding(const char *accepted)
{
    if (strstr(accepted, "gzip"))
        return THAL_CODING_GZIP;
    return strstr(accepted, "deflate") ? THAL_CODING_DEFLATE : THAL_CODING_IDENTITY;
}

static void read_grpc_header(thal_grpc_call *call, const char *name, thal_view value)
{
    if (strcmp(name, "grpc-timeout") == 0) {
        if (!thal_grpc_parse_timeout(value, &call->timeout_ms))
            refuse(call, THAL_GRPC_INVALID_ARGUMENT,
                   thal_fail(THAL_INVALID_ARG,
                             "grpc-timeout is '%.40s', but must be up to 8 digits and one of the "
                             "units H, M, S, m, u and n",
                             value.data));
    } else if (strcmp(name, "grpc-encoding") == 0) {
        if (!thal_coding_parse(value.data, value.size, &call->coding_in))
            refuse(
                call, THAL_GRPC_UNIMPLEMENTED,
                thal_fail(THAL_UNSUPPORTED,
                          "grpc-encoding '%.40s' is not supported; use gzip, deflate or identity",
                          value.data));
    } else if (call->server->options.compression_level && call->coding_out != THAL_CODING_GZIP &&
               strcmp(name, "grpc-accept-encoding") == 0) {
        thal_coding coding = choose_coding(value.data);
        if (coding != THAL_CODING_IDENTITY)
            call->coding_out = coding;
    }
}

static bool is_grpc_type(const char *type)
{
    size_t size = strlen("application/grpc");
    return strncasecmp(type, "application/grpc", size) == 0 && strchr("+;", type[size]);
}

/* These stay open to forwarding too. */
static void observe_header(thal_grpc_call *call, thal_view name, thal_view value)
{
    if (thal_view_is(name, "traceparent"))
        call->traceparent = keep_view(call, value);
    else if (thal_view_is(name, "tracestate"))
        call->tracestate = keep_view(call, value);
    else if (call->access && thal_view_is(name, ":path"))
        call->access->path = keep_view(call, value);
}

static void on_header(thal_http2_stream *stream, thal_view name, thal_view value)
{
    thal_grpc_call *call = call_of(stream);
    size_t limit = call->server->options.max_header_size;
    if (strcmp(name.data, "content-type") == 0)
        call->is_grpc = is_grpc_type(value.data);
    else if (strcmp(name.data, ":method") == 0)
        call->is_post = strcmp(value.data, "POST") == 0;
    if (call->refusal)
        return;

    observe_header(call, name, value);
    call->metadata_size += name.size + value.size + FIELD_OVERHEAD;
    if (call->metadata_size > limit)
        refuse(call, THAL_GRPC_RESOURCE_EXHAUSTED,
               thal_fail(THAL_INVALID_ARG,
                         "the call's metadata has more than %zu bytes; send less or raise "
                         "--max-header-size",
                         limit));
    else if (strcmp(name.data, ":path") == 0)
        read_path(call, value.data);
    else if (thal_auth_is_secret(call->server->options.auth, name))
        thal_auth_read_header(call->server->options.auth, name, value, &call->credentials);
    else if (strncmp(name.data, "grpc-", strlen("grpc-")) == 0)
        read_grpc_header(call, name.data, value);
    else if (strcmp(name.data, "triton_grpc_error") == 0)
        call->errors_end_stream = strcasecmp(value.data, "true") == 0;
    else if (name.data[0] != ':' &&
             thal_forward_matches(call->server->forward, name.data, name.size))
        keep_forwarded(call, name, value);
}

static void on_deadline(uv_timer_t *timer)
{
    thal_grpc_call *call = timer->data;
    thal_grpc_call_finish_as(call, THAL_GRPC_DEADLINE_EXCEEDED,
                             thal_fail(THAL_CANCELLED,
                                       "Deadline Exceeded: the call's timeout was %" PRIu64 " ms",
                                       call->timeout_ms));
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
    /* The loop's clock is rounded down, and a deadline must never fire early. */
    uv_timer_start(call->deadline, on_deadline, call->timeout_ms + 1, 0);
    if (call->timeout_ms == 0)
        on_deadline(call->deadline);
}

/* Not with status 200, which a plain HTTP/2 client would take for success. */
static void refuse_plain_http(thal_grpc_call *call)
{
    const thal_pair fields[] = {
        {":status", call->is_grpc ? "405" : "415"},
        {"allow", "POST"},
        {"grpc-status", "3"},
        {"grpc-message", "this port serves gRPC, which needs POST and content-type "
                         "application/grpc; send HTTP requests to the port of --http-port"},
    };
    make_over(call, THAL_GRPC_INVALID_ARGUMENT);
    thal_http2_respond(&call->stream, fields, THAL_COUNT(fields), true);
}

static bool admit(thal_grpc_call *call)
{
    static const thal_grpc_code codes[] = {
        [THAL_REFUSAL_UNAUTHENTICATED] = THAL_GRPC_UNAUTHENTICATED,
        [THAL_REFUSAL_RESTRICTED] = THAL_GRPC_UNAVAILABLE,
        [THAL_REFUSAL_NO_API] = THAL_GRPC_INTERNAL,
    };
    thal_refusal refusal;
    thal_status status =
        thal_auth_admit(call->server->options.auth, call->api, &call->credentials, &refusal);
    if (!status)
        return true;
    thal_grpc_call_finish_as(call, codes[refusal], status);
    return false;
}

/* A health check finds room however full the server is. */
static bool find_room(thal_grpc_call *call)
{
    thal_grpc_peer *peer = call->peer;
    const thal_grpc_options *options = &call->server->options;
    if (call->api == THAL_API_HEALTH)
        call->deframer.uncharged_below = HEALTH_MESSAGE_SIZE;
    if (peer->over_limit && (call->api != THAL_API_HEALTH || call->method->server_streams)) {
        thal_grpc_call_finish(call, thal_connection_limit_explain(options->address.limit));
        return false;
    }
    if (call->method->server_streams && peer->stream_count == options->max_streams) {
        thal_grpc_call_finish_as(call, THAL_GRPC_RESOURCE_EXHAUSTED,
                                 thal_fail(THAL_UNAVAILABLE,
                                           "this connection has %" PRIu32 " streams, which is the "
                                           "limit; close one, or raise --grpc-max-streams",
                                           options->max_streams));
        return false;
    }
    call->counted = call->method->server_streams;
    peer->stream_count += call->counted;
    return true;
}

static void on_headers_end(thal_http2_stream *stream)
{
    thal_grpc_call *call = call_of(stream);
    if (call->over)
        return;
    if (!call->is_grpc || !call->is_post) {
        refuse_plain_http(call);
    } else if (call->refusal) {
        thal_status refusal = call->refusal;
        call->refusal = THAL_OK;
        thal_grpc_call_finish_as(call, call->refusal_code, refusal);
    } else if (find_room(call) && admit(call)) {
        if (call->timeout_ms != THAL_NEVER)
            start_deadline(call);
        thal_grpc_inbound_pump(call);
    }
}

static void on_data(thal_http2_stream *stream, const char *bytes, size_t size)
{
    thal_grpc_inbound_data(call_of(stream), (thal_view){bytes, size});
}

static void on_end(thal_http2_stream *stream)
{
    call_of(stream)->input_ended = true;
    thal_grpc_inbound_pump(call_of(stream));
}

static void on_stall(thal_http2_stream *stream)
{
    thal_grpc_call *call = call_of(stream);
    thal_grpc_call_finish_as(call, THAL_GRPC_DEADLINE_EXCEEDED,
                             thal_fail(THAL_CANCELLED,
                                       "too little of the request came within %" PRIu64
                                       " ms; send it without pauses or raise --idle-timeout-secs",
                                       call->server->options.idle_timeout_ms));
}

static void on_leaving(thal_http2_stream *stream)
{
    thal_grpc_call *call = call_of(stream);
    if (!call->over && stream->has_headers && call->method->on_leaving)
        call->method->on_leaving(call);
}

static void on_stop(thal_http2_stream *stream)
{
    thal_grpc_call *call = call_of(stream);
    call->stopping = true;
    if (call->over || !stream->has_headers)
        return;
    if (call->method->on_stop)
        call->method->on_stop(call);
    thal_grpc_inbound_pump(call);
}

static void on_closed(thal_http2_stream *stream)
{
    thal_grpc_call *call = call_of(stream);
    call->closed = true;
    if (!call->over)
        make_over(call, THAL_GRPC_CANCELLED);
    thal_grpc_call_release(call);
}

static void on_disconnected(void *context)
{
    thal_grpc_peer_release(context);
}

const thal_http2_handlers thal_grpc_stream_handlers = {
    .on_open = on_open,
    .on_header = on_header,
    .on_headers_end = on_headers_end,
    .on_data = on_data,
    .on_end = on_end,
    .on_stall = on_stall,
    .on_leaving = on_leaving,
    .on_stop = on_stop,
    .on_closed = on_closed,
    .on_disconnected = on_disconnected,
};
