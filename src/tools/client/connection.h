/* One connection that never blocks and carries one call at a time, over HTTP/1.1 or gRPC, with or
 * without TLS.
 *
 * It connects when a call needs it to, and adds itself to its owner's poller with itself as the
 * data, so it must not move. The owner hands it each event, and looks at `busy` afterwards. After a
 * failure it is closed and idle, and may be used again. One thread at a time. */
#ifndef THAL_CONNECTION_H
#define THAL_CONNECTION_H

#include "os/os.h"
#include "tools/client/endpoint.h"

#define THAL_GRPC_SERVICE "/inference.GRPCInferenceService/"
#define THAL_MAX_REPLY_SIZE ((size_t)INT32_MAX)

/* All that it points to is borrowed until the call ends. */
typedef struct thal_client_call {
    const char *path;
    bool post;      /* For HTTP. */
    bool streamed;  /* One request on a ModelStreamInfer call, which stays open for the next. */
    thal_view head; /* The body is these two, so that many calls can share the second. */
    thal_view tail;
    size_t binary_size; /* For HTTP: how much at the end of the body is not JSON. */
} thal_client_call;

typedef struct thal_connection {
    const thal_endpoint *endpoint;
    thal_os_poller *poller;

    /* Of the latest call. The reply lasts until the next call or event, and a stream has none. */
    bool busy;
    bool refused; /* It failed because the server said so. */
    thal_view reply;
    size_t reply_json_size;
    uint64_t response_count;
    uint64_t sent_ns;     /* When its last byte left. */
    uint64_t answered_ns; /* When the reply's first byte came. */

    /* The rest is private. These are transport.c's. */
    int fd;
    bool connected;
    size_t written; /* Of what is being sent. A protocol zeroes it to send something new. */
    struct {
        thal_tls_session session;
        bool is_open;   /* The handshake is done. */
        bool has_heard; /* The server has sent data, and so has accepted this client. */
    } tls;

    /* These are the protocols'. */
    thal_client_call call;
    thal_text output;
    thal_text input;
    struct {
        size_t head_size; /* 0 until the head is whole. */
        int status;
        bool chunked;
        bool closes;
        uint64_t length; /* UINT64_MAX if the head gives none. */
        size_t body_size;
        size_t next_chunk;
    } http1;
    struct {
        struct nghttp2_session *session;
        int32_t stream;
        unsigned char prefix[5];
        size_t taken; /* Of the prefix and the body. */
        int status;
        thal_text message;
        thal_status failure;
    } http2;
} thal_connection;

/* `endpoint` must outlive it. */
void thal_connection_init(thal_connection *connection, const thal_endpoint *endpoint,
                          thal_os_poller *poller);
void thal_connection_deinit(thal_connection *connection);

/* Only while it is idle. Success leaves it busy. */
THAL_MUST_USE thal_status thal_connection_start(thal_connection *connection,
                                                const thal_client_call *call);
THAL_MUST_USE thal_status thal_connection_handle(thal_connection *connection, uint32_t events);

/* Drops any call. */
void thal_connection_close(thal_connection *connection);

#endif
