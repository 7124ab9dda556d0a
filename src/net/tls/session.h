/* TLS on one non-blocking descriptor, shaped like the system calls that it replaces. Private to
 * socket.c, the TLS files and the tools' client.
 *
 * A server's session hides no bytes from the poller: it reads no further than one record, and hands
 * that over whole. Any session counts output as sent only once the kernel has it. */
#ifndef THAL_NET_TLS_SESSION_H
#define THAL_NET_TLS_SESSION_H

#include "net/tls/context.h"
#include "net/tls/server.h"

#include <pthread.h>
#include <uv.h>

#define THAL_TLS_RECORD_SIZE SSL3_RT_MAX_PLAIN_LENGTH

struct thal_tls {
    thal_tls_options options;
    thal_tls_context context;
    pthread_mutex_t lock; /* Guards `context.handle`, which a reload replaces. */
};

/* Zeroed, it stands for a connection without TLS. */
typedef struct thal_tls_session {
    const thal_tls_context *context;
    SSL *ssl;         /* NULL until the handshake begins. */
    bool needs_write; /* The handshake, or reading, waits until the descriptor is writable. */
} thal_tls_session;

typedef enum thal_handshake {
    THAL_HANDSHAKE_WAITING,
    THAL_HANDSHAKE_DONE,
    THAL_HANDSHAKE_FAILED, /* The peer has been told why, where that was possible. */
} thal_handshake;

/* As the server. client.h has the client's side. */
thal_handshake thal_tls_shake_hands(thal_tls_session *session, int descriptor);

/* As recv. The target must have room for THAL_TLS_RECORD_SIZE bytes. */
ssize_t thal_tls_receive(thal_tls_session *session, uv_buf_t target);

/* As sendmsg. What was not taken must be offered again, though it may have moved. */
ssize_t thal_tls_transmit(thal_tls_session *session, const uv_buf_t *pieces, size_t count);

/* Leaves the session zeroed. `cleanly` first tells the peer that it has had everything. */
void thal_tls_end(thal_tls_session *session, bool cleanly);

#endif
