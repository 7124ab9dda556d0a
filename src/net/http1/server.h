/* An HTTP/1.1 server: connections, limits and timeouts. What requests mean is up to its handlers.
 *
 * An exchange is one request and its reply. A connection has one at a time, and everything about
 * it happens on that connection's loop. It outlives its socket until it has been answered. */
#ifndef THAL_NET_HTTP1_SERVER_H
#define THAL_NET_HTTP1_SERVER_H

#include "memory/buffer.h"
#include "net/http1/parser.h"
#include "net/listener.h"

typedef struct thal_http1_server thal_http1_server;
typedef struct thal_exchange thal_exchange;

/* How to receive a body. */
typedef struct thal_body_plan {
    size_t limit;             /* A longer one is refused with 400. */
    const char *limit_advice; /* How to avoid that error. A string literal. */
    size_t lead;              /* The body starts this far into its 16-byte aligned buffer. */
    size_t padding;           /* Readable bytes after it. */
} thal_body_plan;

typedef struct thal_exchange_body {
    thal_buffer *buffer; /* Charged to the budget. NULL if the body is empty. */
    const char *bytes;
    size_t size;
} thal_exchange_body;

/* Each handler gets `state_size` bytes that belong to the connection, and start as zeroes. */
typedef struct thal_http1_handlers {
    size_t state_size;
    /* Either fills in the plan, or answers at once with bytes that need no release. It must keep
     * no resource, because the body may never come. */
    void (*on_head)(void *state, thal_exchange *exchange, thal_body_plan *out_plan);
    /* Takes the body's buffer, and must answer, now or later. */
    void (*on_request)(void *state, thal_exchange_body body);
    /* The client has gone. Called at most once, before the answer, which must still be given. */
    void (*on_cancel)(void *state);
    /* Once for each on_request, when the whole answer has been sent or dropped. */
    void (*on_finished)(void *state);
} thal_http1_handlers;

typedef struct thal_http1_answer {
    const thal_http1_head *head; /* NULL if it could not be read. So is `state` then. */
    void *state;
    const char *client;
    int status;
    uint64_t start_ns;
} thal_http1_answer;

typedef struct thal_http1_options {
    const thal_http1_handlers *handlers;
    /* Optional. Called as each reply ends, including the server's own error replies. */
    void (*on_answer)(void *context, const thal_http1_answer *answer);
    void *context;
    thal_budget *budget;
    size_t max_head_size;
    uint64_t idle_timeout_ms; /* 0 for none. */
} thal_http1_options;

/* These two block, as a listener's functions do. Destroying aborts the connections that are left
 * and waits until their exchanges have been answered. It accepts NULL. */
THAL_MUST_USE thal_status thal_http1_server_create(thal_loops *loops, const thal_address *address,
                                                   const thal_http1_options *options,
                                                   thal_http1_server **out_server);
void thal_http1_server_destroy(thal_http1_server *server);
thal_listener *thal_http1_server_listener(thal_http1_server *server);

/* These three may be called, and their results read, on any thread while an answer is owed. */
void *thal_exchange_context(const thal_exchange *exchange);
thal_loop *thal_exchange_loop(const thal_exchange *exchange);
const thal_http1_head *thal_exchange_head(const thal_exchange *exchange);

/* See thal_socket_is_over_limit. The connection ends after this exchange. */
bool thal_exchange_is_over_limit(const thal_exchange *exchange);

/* Adds to the reply's headers, before it begins. The value has no control bytes. */
void thal_exchange_add_header(thal_exchange *exchange, const char *name, const char *value);
void thal_exchange_add_header_span(thal_exchange *exchange, const char *name, thal_view value);
void thal_exchange_add_header_number(thal_exchange *exchange, const char *name, uint64_t value);

/* Answer with exactly one of reply, fail and end_stream. Any of them may run on_finished and the
 * next request's handlers before it returns, so touch neither the exchange nor the state after. */

/* The body is pieces[1] to pieces[count - 1], whose bytes are borrowed until on_finished;
 * pieces[0] is overwritten with the head. If they have to wait for the socket, `uncharged_size`
 * bytes count in the budget meanwhile. */
void thal_exchange_reply(thal_exchange *exchange, int status, uv_buf_t *pieces, size_t count,
                         size_t uncharged_size);

/* Answers {"error":"..."}, and takes `error`. */
void thal_exchange_fail(thal_exchange *exchange, int status, thal_status error);

/* A part of a streamed reply. It and its bytes are borrowed, and count in the budget, until `done`
 * runs: once, sent or dropped, perhaps inside thal_exchange_write_chunk, before on_finished. */
typedef struct thal_chunk thal_chunk;
struct thal_chunk {
    thal_view bytes;
    void (*done)(thal_chunk *chunk);

    /* Private. */
    thal_exchange *exchange;
    thal_task sent;
    char size_line[20];
};

void thal_exchange_begin_stream(thal_exchange *exchange, int status);
void thal_exchange_write_chunk(thal_exchange *exchange, thal_chunk *chunk);
void thal_exchange_end_stream(thal_exchange *exchange);

#endif
