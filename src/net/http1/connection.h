/* What server.c, which reads requests, shares with reply.c, which writes their answers. */
#ifndef THAL_NET_HTTP1_CONNECTION_H
#define THAL_NET_HTTP1_CONNECTION_H

#include "net/http1/server.h"
#include "net/upload.h"

/* A connection, and its current exchange. */
struct thal_exchange {
    thal_http1_server *server;
    const thal_http1_options *options;
    thal_loop *loop;
    thal_socket *socket; /* NULL once it has closed. */
    bool last;           /* No other exchange follows this one. */
    bool leaving;        /* The next reply to begin is the last. */
    bool over_limit;
    bool closing;

    /* The request. A reply that begins early ends its body. */
    enum {
        THAL_REQUEST_HEAD,
        THAL_REQUEST_BODY,
        THAL_REQUEST_SKIPPED, /* It was answered early, and its body is being discarded. */
        THAL_REQUEST_OVER,
    } request;
    thal_http1_parser parser;
    thal_upload upload;

    /* Only server.c uses these. */
    const char *limit_advice; /* NULL if the budget is the body's limit. */
    thal_text pipelined;      /* Input that came before the previous request was answered. */
    size_t pipelined_offset;
    uint64_t progress_owed; /* The bytes of the body that will restart the timeout. */
    bool reading;           /* The reading loop is on the stack. */
    bool paused;
    bool dispatched; /* Between on_request and on_finished. */
    bool cancelled;

    /* For `on_answer`. */
    thal_peer_name client;
    uint64_t head_ns; /* 0 until a request's head has been read. */
    int status;

    /* The reply. reply.c calls this when the reply is complete, and after each write that had to
     * wait. It may free the connection. */
    void (*on_reply_progress)(thal_exchange *exchange);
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

#endif
