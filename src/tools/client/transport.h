/* The socket of a connection, with or without TLS, below both protocols. Nothing here blocks. */
#ifndef THAL_CLIENT_TRANSPORT_H
#define THAL_CLIENT_TRANSPORT_H

#include "tools/client/connection.h"

enum {
    THAL_MAX_PIECES = 3
};

THAL_MUST_USE thal_status thal_transport_open(thal_connection *self);
/* Takes the TLS handshake as far as it can go. `tls.is_open` says when it is done. */
THAL_MUST_USE thal_status thal_transport_shake_hands(thal_connection *self);
/* Also drops any call. */
void thal_transport_close(thal_connection *self);

/* As read(2). */
ssize_t thal_transport_read(thal_connection *self, char *out_bytes, size_t room);

/* Writes what the socket takes of the pieces, from `written` on, and advances that. */
THAL_MUST_USE thal_status thal_transport_write(thal_connection *self, const thal_view *pieces,
                                               size_t count, bool *out_finished);

/* Gives what is left of each piece after the first `skip` bytes of all, and returns its size. */
size_t thal_pieces_skip(const thal_view *pieces, size_t count, size_t skip, uv_buf_t *out_rest);

/* The failure for a socket call's errno. */
THAL_MUST_USE thal_status thal_transport_fail(thal_connection *self, int error);
/* The failure for a reply that is cut short, or is not in the protocol. */
THAL_MUST_USE thal_status thal_transport_fail_reply(const thal_connection *self);
/* For a connection that has broken or ended. THAL_OK if TLS is not to blame. */
THAL_MUST_USE thal_status thal_transport_check_tls_refusal(thal_connection *self);

#endif
