/* Input: the socket's bytes go through nghttp2 and come out as the owner's handlers.
 *
 * The connection's window is reopened as soon as bytes arrive and only a stream's own window waits
 * for its owner, so one paused stream never holds up another. */
#include "net/http2/connection.h"

#include "base/checked.h"
#include "base/log.h"

#include <stdlib.h>

enum {
    STREAM_WINDOW = 4 << 20,
    CONNECTION_WINDOW = 64 << 20,
    MAX_FRAME_SIZE = 1 << 20,
    /* Every deadline that passes is a reset, so nghttp2's own limits would cut off busy clients. */
    RESET_BURST = 100000,
    RESETS_PER_S = 10000,
};

static const uint8_t notice_ping[8] = {'s', 't', 'o', 'p'};

static thal_http2_stream *find_stream(nghttp2_session *session, int32_t id)
{
    return id ? nghttp2_session_get_stream_user_data(session, id) : NULL;
}

static bool is_request(const nghttp2_frame *frame)
{
    return frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST;
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    thal_http2_connection *connection = context;
    if (!is_request(frame))
        return 0;
    thal_http2_stream *stream = connection->options->handlers.on_open(connection->context);
    if (!stream)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    stream->connection = connection;
    stream->id = frame->hd.stream_id;
    stream->received_ms = connection->received_ms;
    thal_list_insert(&connection->streams, &stream->link);
    nghttp2_session_set_stream_user_data(session, stream->id, stream);
    /* Streams take turns, so that a small reply does not wait for the end of a large one. */
    const nghttp2_extpri shared = {.urgency = NGHTTP2_EXTPRI_DEFAULT_URGENCY, .inc = 1};
    nghttp2_session_change_extpri_stream_priority(session, stream->id, &shared, 1);
    thal_http2_watch(connection);
    return 0;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                     void *context)
{
    (void)flags;
    thal_http2_connection *connection = context;
    thal_http2_stream *stream = find_stream(session, frame->hd.stream_id);
    if (stream && is_request(frame))
        connection->options->handlers.on_header(stream, (thal_view){(const char *)name, name_size},
                                                (thal_view){(const char *)value, value_size});
    return 0;
}

static void note_progress(thal_http2_stream *stream, size_t size)
{
    const thal_http2_connection *connection = stream->connection;
    stream->received_since += size;
    if (stream->expecting &&
        stream->received_since < thal_least_progress(connection->options->idle_timeout_ms))
        return;
    stream->received_since = 0;
    stream->received_ms = connection->received_ms;
}

static int on_data_chunk(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *bytes,
                         size_t size, void *context)
{
    (void)flags;
    thal_http2_connection *connection = context;
    if (nghttp2_session_consume_connection(session, size) != 0)
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    thal_http2_stream *stream = find_stream(session, id);
    if (stream) {
        note_progress(stream, size);
        connection->options->handlers.on_data(stream, (const char *)bytes, size);
    }
    return 0;
}

static bool ends_stream(const nghttp2_frame *frame)
{
    return (frame->hd.type == NGHTTP2_DATA || frame->hd.type == NGHTTP2_HEADERS) &&
           (frame->hd.flags & NGHTTP2_FLAG_END_STREAM);
}

static int on_frame_received(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    thal_http2_connection *connection = context;
    thal_http2_stream *stream = find_stream(session, frame->hd.stream_id);
    if (stream && is_request(frame)) {
        stream->has_headers = true;
        connection->options->handlers.on_headers_end(stream);
    }
    if (stream && ends_stream(frame))
        connection->options->handlers.on_end(stream);
    if (frame->hd.type == NGHTTP2_PING && (frame->hd.flags & NGHTTP2_FLAG_ACK))
        connection->notice_heard |=
            !memcmp(frame->ping.opaque_data, notice_ping, sizeof notice_ping);
    return 0;
}

static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    const thal_http2_connection *connection = context;
    /* Only now, because a ping would overtake the notice in nghttp2's queue. */
    if (frame->hd.type == NGHTTP2_GOAWAY && connection->noticed &&
        nghttp2_submit_ping(session, 0, notice_ping) != 0)
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    /* After an early answer, the rest of the request is of no use (RFC 9113, section 8.1). */
    thal_http2_stream *stream = find_stream(session, frame->hd.stream_id);
    if (stream && ends_stream(frame) &&
        !nghttp2_session_get_stream_remote_close(session, stream->id))
        thal_http2_reset(stream, NGHTTP2_NO_ERROR);
    return 0;
}

static void close_stream(thal_http2_stream *stream)
{
    thal_list_remove(&stream->link);
    stream->connection->used_ms = thal_http2_now_ms(stream->connection);
    thal_http2_drop_output(stream);
    stream->connection->options->handlers.on_closed(stream);
}

static int on_stream_closed(nghttp2_session *session, int32_t id, uint32_t code, void *context)
{
    (void)code;
    (void)context;
    thal_http2_stream *stream = find_stream(session, id);
    if (stream)
        close_stream(stream);
    return 0;
}

static bool create_session(thal_http2_connection *connection)
{
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *option = NULL;
    if (nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&option) == 0) {
        nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
        nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
        nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data_chunk);
        nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame_received);
        nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
        nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);
        nghttp2_session_callbacks_set_send_data_callback(callbacks, thal_http2_write_data);
        nghttp2_option_set_no_auto_window_update(option, 1);
        nghttp2_option_set_stream_reset_rate_limit(option, RESET_BURST, RESETS_PER_S);
        nghttp2_option_set_glitch_rate_limit(option, RESET_BURST, RESETS_PER_S);
        if (nghttp2_session_server_new2(&connection->session, callbacks, connection, option) != 0)
            connection->session = NULL;
    }
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(option);
    return connection->session != NULL;
}

static bool submit_settings(thal_http2_connection *connection)
{
    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, connection->options->max_streams},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, STREAM_WINDOW},
        {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, MAX_FRAME_SIZE},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE,
         (uint32_t)THAL_MIN(connection->options->max_header_size, INT32_MAX)},
        {NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1},
    };
    return nghttp2_submit_settings(connection->session, 0, settings, THAL_COUNT(settings)) == 0 &&
           nghttp2_session_set_local_window_size(connection->session, 0, 0, CONNECTION_WINDOW) == 0;
}

static void refuse_http1(thal_http2_connection *connection)
{
    const char *reply = connection->options->http1_reply;
    uv_buf_t piece = {.base = (char *)reply, .len = strlen(reply)};
    connection->closing = true;
    connection->writing = !thal_socket_write(connection->socket, &piece, 1, &connection->written);
    thal_socket_close(connection->socket);
}

static void on_data(void *context, const char *bytes, size_t size)
{
    thal_http2_connection *connection = context;
    connection->received_ms = thal_http2_now_ms(connection);
    ssize_t result = nghttp2_session_mem_recv2(connection->session, (const uint8_t *)bytes, size);
    if (result == NGHTTP2_ERR_BAD_CLIENT_MAGIC) {
        refuse_http1(connection);
    } else if (result < 0) {
        thal_log(THAL_LOG_VERBOSE, "closing an HTTP/2 connection: %s",
                 nghttp2_strerror((int)result));
        thal_http2_abort(connection);
    } else {
        connection->preface_size =
            THAL_MIN(connection->preface_size + size, NGHTTP2_CLIENT_MAGIC_LEN);
        if (connection->over_limit && nghttp2_session_get_last_proc_stream_id(connection->session))
            thal_http2_go_away_once(connection);
        thal_http2_flush_soon(connection);
    }
    if (connection->pinging || connection->noticed) {
        connection->pinging = false;
        thal_http2_review(connection);
    }
}

static void on_end(void *context)
{
    thal_http2_abort(context);
}

static void on_timeout(void *context)
{
    thal_http2_review(context);
}

static bool is_answering(void *context)
{
    thal_http2_connection *connection = context;
    THAL_LIST_EACH (link, &connection->streams) {
        const thal_http2_stream *stream = THAL_CONTAINER(link, thal_http2_stream, link);
        /* A client that opens no window for its answer is not waiting for the server. */
        if (nghttp2_session_get_stream_remote_close(connection->session, stream->id) == 1 &&
            (!stream->queued || connection->flush_pending))
            return true;
    }
    return false;
}

static void on_leaving(void *context)
{
    thal_http2_connection *connection = context;
    THAL_LIST_EACH (link, &connection->streams)
        connection->options->handlers.on_leaving(THAL_CONTAINER(link, thal_http2_stream, link));
}

/* The first GOAWAY refuses no stream, since some may be on their way. The second follows when a
 * ping shows that the peer has read the first (RFC 9113, section 6.8). */
static void on_stop(void *context)
{
    thal_http2_connection *connection = context;
    if (!thal_http2_has_preface(connection) ||
        nghttp2_submit_shutdown_notice(connection->session) != 0) {
        thal_http2_abort(connection);
        return;
    }
    connection->noticed = true;
    connection->noticed_ms = thal_http2_now_ms(connection);
    thal_http2_flush_soon(connection);
    thal_http2_review(connection);
}

static void on_closed(void *context)
{
    thal_http2_connection *connection = context;
    connection->closing = true;
    THAL_LIST_EACH (link, &connection->streams)
        close_stream(THAL_CONTAINER(link, thal_http2_stream, link));
    nghttp2_session_del(connection->session);
    connection->session = NULL;
    thal_http2_flush_soon(connection);
}

static const thal_socket_handlers socket_handlers = {
    .on_data = on_data,
    .on_end = on_end,
    .on_timeout = on_timeout,
    .is_answering = is_answering,
    .on_leaving = on_leaving,
    .on_stop = on_stop,
    .on_closed = on_closed,
};

bool thal_http2_serve(thal_socket *socket, const thal_http2_options *options, void *context)
{
    thal_http2_connection *connection = calloc(1, sizeof *connection);
    if (!connection)
        return false;
    connection->socket = socket;
    connection->options = options;
    connection->context = context;
    if (!create_session(connection) || !submit_settings(connection)) {
        nghttp2_session_del(connection->session);
        free(connection);
        return false;
    }
    connection->over_limit = thal_socket_is_over_limit(socket);
    connection->opened_ms = connection->received_ms = connection->used_ms =
        thal_http2_now_ms(connection);
    thal_list_init(&connection->streams);
    thal_http2_output_init(connection);
    thal_socket_start(socket, &socket_handlers, connection);
    thal_http2_review(connection);
    return true;
}

void thal_http2_consume(thal_http2_stream *stream, size_t size)
{
    thal_http2_connection *connection = stream->connection;
    if (!stream->expecting) /* Time that the owner spent paused is not the peer's stall. */
        stream->received_ms = thal_http2_now_ms(connection);
    if (nghttp2_session_consume_stream(connection->session, stream->id, size) != 0)
        thal_http2_abort(connection);
    thal_http2_flush_soon(connection);
}
