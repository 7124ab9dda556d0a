/* The server's side of an HTTP/2 connection, begun with its preface and no upgrade.
 * Everything here runs on the socket's loop. No handler is ever called from inside one of these
 * functions, and all that one turn of the loop sends leaves in one write. */
#ifndef THAL_NET_HTTP2_SERVER_H
#define THAL_NET_HTTP2_SERVER_H

#include "base/list.h"
#include "net/socket.h"
#include "proto/message.h"

typedef struct thal_http2_connection thal_http2_connection;

/* One request and its response. The owner embeds it, from `on_open` until `on_closed`. */
typedef struct thal_http2_stream {
    /* Set by the owner while the peer owes it bytes, so that a silence counts as a stall. */
    bool expecting;

    /* Private. */
    thal_http2_connection *connection;
    thal_link link;
    int32_t id;
    bool has_headers;
    uint64_t received_ms; /* When thal_least_progress bytes had last come. */
    uint64_t received_since;
    uint64_t sent_ms;
    thal_task_queue chunks;
    size_t queued; /* Bytes in the chunks that no frame has taken yet. */
    size_t piece;  /* The position in the first chunk. */
    size_t offset;
    const thal_pair *trailers;
    size_t trailer_count;
} thal_http2_stream;

/* Part of a response's body. It and its pieces are borrowed until `done` runs, which it does
 * exactly once, sent or not, and perhaps after the stream has closed. */
typedef struct thal_http2_chunk {
    thal_task done;
    const uv_buf_t *pieces; /* One or more, and none empty. */
    size_t piece_count;
} thal_http2_chunk;

typedef struct thal_http2_handlers {
    /* A zeroed stream, or NULL to refuse the request. */
    thal_http2_stream *(*on_open)(void *context);
    /* Both are NUL-terminated, and the name is in lower case. */
    void (*on_header)(thal_http2_stream *stream, thal_view name, thal_view value);
    void (*on_headers_end)(thal_http2_stream *stream);
    /* The peer sends more only as these bytes are passed to thal_http2_consume. */
    void (*on_data)(thal_http2_stream *stream, const char *bytes, size_t size);
    void (*on_end)(thal_http2_stream *stream);
    /* The stream has been `expecting` for the idle timeout, and too little has come. */
    void (*on_stall)(thal_http2_stream *stream);
    /* The server will stop before long. */
    void (*on_leaving)(thal_http2_stream *stream);
    /* The server is stopping, and this connection takes no more streams. */
    void (*on_stop)(thal_http2_stream *stream);
    /* The last use of the stream, however it ended. */
    void (*on_closed)(thal_http2_stream *stream);
    /* The last call, after every stream's `on_closed` and every chunk's `done`. */
    void (*on_disconnected)(void *context);
} thal_http2_handlers;

/* A time of 0 means no limit. */
typedef struct thal_http2_options {
    thal_http2_handlers handlers;
    size_t max_header_size; /* Announced to the peer; `on_header` must do the counting. */
    uint32_t max_streams;
    uint64_t idle_timeout_ms; /* For stalls, and for a connection without streams. */
    uint64_t keepalive_time_ms;
    uint64_t keepalive_timeout_ms;
    uint64_t max_age_ms;
    uint64_t max_age_grace_ms;
    const char *http1_reply; /* Sent as it is to a peer that does not speak HTTP/2. */
} thal_http2_options;

/* Takes over an accepted socket. The options must outlive it. False when memory is short, and
 * then the socket is still the caller's and no handler runs. */
bool thal_http2_serve(thal_socket *socket, const thal_http2_options *options, void *context);

/* Reopens the stream's window by `size` bytes that `on_data` gave. */
void thal_http2_consume(thal_http2_stream *stream, size_t size);

#define THAL_HTTP2_MAX_FIELDS 8

/* Sends the response's headers, which are copied. With `end`, nothing follows them. */
void thal_http2_respond(thal_http2_stream *stream, const thal_pair *fields, size_t count, bool end);
void thal_http2_send(thal_http2_stream *stream, thal_http2_chunk *chunk);
/* Ends the response after the chunks. The trailers are borrowed until `on_closed`. */
void thal_http2_finish(thal_http2_stream *stream, const thal_pair *trailers, size_t count);

#endif
