/* What http1.c, which reads requests, shares with http1_reply.c, which writes their answers. */
#ifndef THAL_NET_HTTP1_CONNECTION_H
#define THAL_NET_HTTP1_CONNECTION_H

#include "net/http1/server.h"
#include "net/upload.h"

/* A connection. Its exchanges follow each other in place. */
struct thal_exchange {
    thal_http1_server *server;
    const thal_http1_options *options;
    thal_loop *loop;
    thal_socket *socket; /* NULL once it has closed. */
    bool last;           /* No other exchange follows this one. */
    bool leaving;        /* The next reply to begin is the last. */
    bool surplus;
    bool closing;
    bool reading; /* The reading loop is on the stack. */

    enum {
        THAL_REQUEST_HEAD,
        THAL_REQUEST_BODY,
        THAL_REQUEST_SKIPPED, /* It was answered early, and its body is being discarded. */
        THAL_REQUEST_OVER,
    } request;
    thal_http1_parser parser;
    thal_upload upload;
    const char *limit_advice; /* NULL if the budget is the body's limit. */
    thal_text early_input;    /* What came before its turn. */
    size_t early_offset;
    uint64_t progress_owed; /* The bytes of the body that will restart the timeout. */
    bool paused;
    bool dispatched; /* Between on_request and on_finished. */
    bool cancelled;

    /* For `on_answer`. */
    thal_peer_name client;
    uint64_t head_ns; /* 0 until a request's head has been read. */
    int status;

    bool answered;
    thal_text headers;
    thal_text output; /* The reply's head, and the body of an error. */
    thal_task head_sent;
    thal_task end_sent;
    size_t waiting_writes;
    size_t charged;
    size_t unsent_at_last_check;

    alignas(max_align_t) char state[];
};

/* A reply is about to begin: settles `last`, and what becomes of the rest of the request. */
void thal_exchange_stop_receiving(thal_exchange *exchange);

/* Takes the next step after a write has begun or ended. May free the connection. */
void thal_exchange_advance(thal_exchange *exchange);

#endif
