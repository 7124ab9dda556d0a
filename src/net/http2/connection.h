/* What the parts of an HTTP/2 connection share: input (server.c), which calls the time limits
 * (timeouts.c), and output (output.c), which both call. */
#ifndef THAL_NET_HTTP2_CONNECTION_H
#define THAL_NET_HTTP2_CONNECTION_H

#include "net/http2/server.h"

#include <nghttp2/nghttp2.h>

struct thal_http2_connection {
    thal_socket *socket;
    const thal_http2_options *options;
    void *context;
    nghttp2_session *session; /* NULL once the socket has closed. */
    thal_link streams;
    size_t preface_size; /* How much of the client's preface has come. */
    bool closing;

    /* Output. */
    thal_task flush;
    bool flush_pending;
    thal_task written;
    bool writing; /* The socket is borrowing `copied` and the chunks. */
    struct thal_http2_batch *batch;
    thal_text copied;
    thal_task_queue finished; /* Chunks that are done once no write is under way. */

    /* Time limits, on the loop's clock. */
    uint64_t opened_ms;
    uint64_t aged_ms; /* When it was found too old, or 0. */
    uint64_t received_ms;
    uint64_t used_ms;   /* When a stream last closed. */
    uint64_t pinged_ms; /* Pings are unanswered while `pinging`. */
    uint64_t write_moved_ms;
    size_t write_left;
    uint64_t noticed_ms; /* When the peer was told to open no more streams, if `noticed`. */
    bool noticed;
    bool notice_heard;
    bool pinging;
    bool over_limit;
    bool goaway_sent;
    bool watching; /* The timer is set often enough to notice stalls. */
};

static inline uint64_t thal_http2_now_ms(const thal_http2_connection *connection)
{
    return uv_now(thal_loop_uv(thal_socket_loop(connection->socket)));
}

static inline bool thal_http2_has_preface(const thal_http2_connection *connection)
{
    return connection->preface_size == NGHTTP2_CLIENT_MAGIC_LEN;
}

void thal_http2_output_init(thal_http2_connection *connection);
/* The nghttp2_send_data_callback. */
int thal_http2_write_data(nghttp2_session *session, nghttp2_frame *frame, const uint8_t *header,
                          size_t size, nghttp2_data_source *source, void *context);
/* Sends what is pending when the turn ends; or frees the connection, once it has closed. */
void thal_http2_flush_soon(thal_http2_connection *connection);
/* Gives up on the chunks that the stream has not sent. */
void thal_http2_drop_output(thal_http2_stream *stream);
void thal_http2_reset(thal_http2_stream *stream, uint32_t code);
/* Sends GOAWAY: the connection takes no more streams, and closes after the last. */
void thal_http2_go_away(thal_http2_connection *connection);
/* The same, but only the first time. */
void thal_http2_go_away_once(thal_http2_connection *connection);
void thal_http2_abort(thal_http2_connection *connection);
/* Has the time limits reviewed soon. Call it when something begins that could stall. */
void thal_http2_watch(thal_http2_connection *connection);

/* Enforces the time limits that have passed, and sets the socket's timer for the next. */
void thal_http2_review(thal_http2_connection *connection);

#endif
