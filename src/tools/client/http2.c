/* The client's side of gRPC, on nghttp2. Its callbacks leave a failure in `http2.failure`. */
#include "base/checked.h"
#include "base/clock.h"
#include "proto/wire.h"
#include "tools/client/protocols.h"
#include "tools/client/transport.h"

#include <arpa/inet.h>
#include <nghttp2/nghttp2.h>
#include <stdlib.h>

enum {
    PREFIX_SIZE = 5,
    WINDOW_SIZE = 1 << 30,
    WRITE_SIZE = 1 << 18,
    MAX_EXTRA_HEADERS = 64,
};

static void fail(thal_connection *self, thal_status status)
{
    if (self->http2.failure)
        thal_status_free(status);
    else
        self->http2.failure = status;
}

static size_t request_size(const thal_connection *self)
{
    return PREFIX_SIZE + self->call.head.size + self->call.tail.size;
}

static nghttp2_ssize read_request(nghttp2_session *session, int32_t stream, uint8_t *buffer,
                                  size_t room, uint32_t *flags, nghttp2_data_source *source,
                                  void *user)
{
    (void)session, (void)source;
    thal_connection *self = user;
    if (stream != self->http2.stream)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    if (!self->busy || self->http2.taken == request_size(self))
        return NGHTTP2_ERR_DEFERRED;
    thal_view pieces[] = {
        {(const char *)self->http2.prefix, PREFIX_SIZE}, self->call.head, self->call.tail};
    uv_buf_t rest[THAL_COUNT(pieces)];
    thal_pieces_skip(pieces, THAL_COUNT(pieces), self->http2.taken, rest);
    size_t filled = 0;
    for (size_t i = 0; i < THAL_COUNT(rest); i++) {
        size_t size = THAL_MIN(rest[i].len, room - filled);
        if (size)
            memcpy(buffer + filled, rest[i].base, size);
        filled += size;
    }
    self->http2.taken += filled;
    if (self->http2.taken == request_size(self) && !self->call.streamed)
        *flags |= NGHTTP2_DATA_FLAG_EOF;
    return (nghttp2_ssize)filled;
}

static void add_percent_decoded(thal_text *text, const uint8_t *bytes, size_t size)
{
    size_t start = text->size;
    bool is_valid;
    thal_text_append(text, bytes, size);
    if (size && !text->failed)
        text->size = start + thal_percent_decode(text->data + start, size, &is_valid);
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                     void *user)
{
    (void)session, (void)frame, (void)flags;
    thal_connection *self = user;
    thal_view key = {(const char *)name, name_size};
    uint64_t number;
    if (thal_view_is(key, "grpc-status") &&
        thal_parse_u64((const char *)value, value_size, &number))
        self->http2.status = (int)THAL_MIN(number, INT32_MAX);
    if (thal_view_is(key, "grpc-message") && !self->http2.message.size)
        add_percent_decoded(&self->http2.message, value, value_size);
    return 0;
}

/* False until the first message of `input` is whole. */
static bool peek_message(const thal_text *input, thal_view *out_message)
{
    uint32_t size;
    if (input->size < PREFIX_SIZE)
        return false;
    memcpy(&size, input->data + 1, sizeof size);
    *out_message = (thal_view){input->data + PREFIX_SIZE, ntohl(size)};
    return out_message->size <= input->size - PREFIX_SIZE;
}

/* A server that does not mark final responses gives only one. */
static bool is_final(thal_view response)
{
    thal_wire_reader reader = {.rest = response};
    while (thal_wire_next(&reader)) {
        if (reader.tag != THAL_WIRE_BYTES(4) ||
            !thal_view_is(thal_wire_find(reader.bytes, 1), "triton_final_response"))
            continue;
        thal_wire_reader value = {.rest = thal_wire_find(reader.bytes, 2)};
        return thal_wire_next(&value) && value.value;
    }
    return true;
}

static void take_streamed(thal_connection *self)
{
    thal_view message;
    while (self->busy && peek_message(&self->input, &message)) {
        thal_view error = thal_wire_find(message, 1);
        thal_view response = thal_wire_find(message, 2);
        if (error.size) {
            self->refused = true;
            fail(self, thal_fail(THAL_UNKNOWN, "%.*s", THAL_VIEW(error)));
        }
        self->response_count += thal_wire_find(response, 5).size > 0;
        self->busy = !error.size && !is_final(response);
        self->input.size -= PREFIX_SIZE + message.size;
        memmove(self->input.data, message.data + message.size, self->input.size);
        /* Waiting for a later response is not receiving. */
        if (self->busy && !self->input.size)
            self->answered_ns = 0;
    }
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *data,
                   size_t size, void *user)
{
    (void)session, (void)flags;
    thal_connection *self = user;
    if (!self->busy || stream != self->http2.stream)
        return 0;
    if (!self->answered_ns)
        self->answered_ns = thal_now_ns();
    thal_text_append(&self->input, data, size);
    if (self->input.failed)
        fail(self, thal_fail_memory());
    else if (self->call.streamed)
        take_streamed(self);
    return 0;
}

static thal_status fail_refused(thal_connection *self)
{
    static const uint8_t codes[] = {
        [3] = THAL_INVALID_ARG,  [5] = THAL_NOT_FOUND, [6] = THAL_ALREADY_EXISTS,
        [12] = THAL_UNSUPPORTED, [13] = THAL_INTERNAL, [14] = THAL_UNAVAILABLE,
    };
    size_t status = (size_t)self->http2.status;
    thal_code code =
        status < THAL_COUNT(codes) && codes[status] ? (thal_code)codes[status] : THAL_UNKNOWN;
    self->refused = true;
    if (self->http2.message.size)
        return thal_fail(code, "%s", thal_text_string(&self->http2.message));
    return thal_fail(code, "%s answered gRPC status %zu", self->endpoint->address, status);
}

static int on_close(nghttp2_session *session, int32_t stream, uint32_t error, void *user)
{
    (void)session, (void)error;
    thal_connection *self = user;
    if (stream != self->http2.stream)
        return 0;
    self->http2.stream = 0;
    if (!self->busy)
        return 0;
    self->busy = false;
    if (self->http2.status > 0)
        fail(self, fail_refused(self));
    else if (self->http2.status || self->call.streamed || !peek_message(&self->input, &self->reply))
        fail(self, thal_transport_fail_reply(self));
    else
        self->response_count = 1;
    return 0;
}

/* A server may end a call before it has read the request. */
static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *user)
{
    if (frame->hd.type != NGHTTP2_HEADERS || !(frame->hd.flags & NGHTTP2_FLAG_END_STREAM) ||
        nghttp2_session_get_stream_local_close(session, frame->hd.stream_id))
        return 0;
    return on_close(session, frame->hd.stream_id, 0, user);
}

static thal_status open_session(thal_connection *self)
{
    nghttp2_session_callbacks *callbacks;
    if (nghttp2_session_callbacks_new(&callbacks) != 0)
        return thal_fail_memory();
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    nghttp2_session *session;
    int error = nghttp2_session_client_new(&session, callbacks, self);
    nghttp2_session_callbacks_del(callbacks);
    if (error)
        return thal_fail_memory();
    self->http2.session = session;
    self->output.size = self->written = 0;
    nghttp2_settings_entry settings[] = {{NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
                                         {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, WINDOW_SIZE}};
    if (nghttp2_submit_settings(session, 0, settings, THAL_COUNT(settings)) != 0 ||
        nghttp2_session_set_local_window_size(session, 0, 0, WINDOW_SIZE) != 0)
        return thal_fail_memory();
    return THAL_OK;
}

static void close_session(thal_connection *self)
{
    nghttp2_session_del(self->http2.session);
    thal_status_free(self->http2.failure);
    self->http2.session = NULL;
    self->http2.failure = THAL_OK;
    self->http2.stream = 0;
    thal_transport_close(self);
}

static nghttp2_nv header(const char *name, const char *value)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value),
                        NGHTTP2_NV_FLAG_NO_COPY_NAME};
}

static thal_status open_stream(thal_connection *self)
{
    const thal_endpoint *endpoint = self->endpoint;
    if (endpoint->options.header_count > MAX_EXTRA_HEADERS)
        return thal_fail(THAL_INVALID_ARG, "give at most %d headers", MAX_EXTRA_HEADERS);
    nghttp2_nv headers[6 + MAX_EXTRA_HEADERS];
    size_t count = 0;
    headers[count++] = header(":method", "POST");
    headers[count++] = header(":scheme", endpoint->tls ? "https" : "http");
    headers[count++] = header(":authority", endpoint->address);
    headers[count++] = header(":path", self->call.path);
    headers[count++] = header("content-type", "application/grpc");
    headers[count++] = header("te", "trailers");
    for (size_t i = 0; i < endpoint->options.header_count; i++)
        headers[count++] = header(endpoint->headers[i].key, endpoint->headers[i].value);
    nghttp2_data_provider2 body = {.read_callback = read_request};
    self->http2.status = -1;
    self->http2.message.size = 0;
    self->http2.stream =
        nghttp2_submit_request2(self->http2.session, NULL, headers, count, &body, NULL);
    return self->http2.stream > 0 ? THAL_OK : thal_transport_fail_reply(self);
}

static thal_status start(thal_connection *self)
{
    if (request_size(self) > INT32_MAX)
        return thal_fail(THAL_INVALID_ARG, "gRPC carries at most 2 GiB; send a smaller batch");
    uint32_t size = htonl((uint32_t)(request_size(self) - PREFIX_SIZE));
    memcpy(self->http2.prefix + 1, &size, sizeof size);
    self->http2.taken = 0;
    if (!self->http2.session)
        THAL_TRY(open_session(self));
    if (!self->http2.stream)
        return open_stream(self);
    nghttp2_session_resume_data(self->http2.session, self->http2.stream);
    return THAL_OK;
}

/* Gathers frames, so that a small call leaves in one write. */
static thal_status gather(thal_connection *self)
{
    while (self->output.size < WRITE_SIZE) {
        const uint8_t *frame;
        nghttp2_ssize size = nghttp2_session_mem_send2(self->http2.session, &frame);
        if (size < 0)
            return thal_transport_fail_reply(self);
        if (!size)
            break;
        thal_text_append(&self->output, frame, (size_t)size);
    }
    return self->output.failed ? thal_fail_memory() : THAL_OK;
}

static thal_status take_failure(thal_connection *self)
{
    thal_status failure = self->http2.failure;
    self->http2.failure = THAL_OK;
    return failure;
}

static thal_status flush(thal_connection *self)
{
    for (;;) {
        THAL_TRY(gather(self));
        THAL_TRY(take_failure(self));
        if (!self->output.size)
            break;
        bool finished;
        thal_view piece = {self->output.data, self->output.size};
        THAL_TRY(thal_transport_write(self, &piece, 1, &finished));
        if (!finished)
            return THAL_OK;
        self->output.size = self->written = 0;
    }
    if (self->busy && !self->sent_ns && self->http2.taken == request_size(self))
        self->sent_ns = thal_now_ns();
    /* After a GOAWAY, the next call takes a new connection. */
    if (!self->busy && !nghttp2_session_check_request_allowed(self->http2.session))
        close_session(self);
    return THAL_OK;
}

static thal_status take(thal_connection *self, thal_view bytes)
{
    nghttp2_session *session = self->http2.session;
    nghttp2_ssize size = nghttp2_session_mem_recv2(session, (uint8_t *)bytes.data, bytes.size);
    THAL_TRY(take_failure(self));
    if (size > 0 && nghttp2_session_want_read(session))
        return THAL_OK;
    if (self->busy)
        return thal_transport_fail_reply(self);
    close_session(self);
    return THAL_OK;
}

const thal_client_wire thal_client_http2 = {start, flush, take, close_session};
