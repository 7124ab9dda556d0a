/* Between connection.c and the two protocols. */
#ifndef THAL_CLIENT_PROTOCOLS_H
#define THAL_CLIENT_PROTOCOLS_H

#include "tools/client/connection.h"

typedef struct thal_client_wire {
    thal_status (*start)(thal_connection *connection);
    thal_status (*flush)(thal_connection *connection);
    /* No bytes means that the server has closed the connection. */
    thal_status (*take)(thal_connection *connection, thal_view bytes);
} thal_client_wire;

extern const thal_client_wire thal_client_http1;
extern const thal_client_wire thal_client_http2;

void thal_client_http2_close(thal_connection *connection);

/* Writes what the socket takes of up to three pieces, from `written` on, and advances that. */
THAL_MUST_USE thal_status thal_connection_write(thal_connection *connection,
                                                const thal_view *pieces, size_t count,
                                                bool *out_finished);

/* The failure for a reply that is cut short, or is not in the protocol. */
THAL_MUST_USE thal_status thal_connection_fail_reply(const thal_connection *connection);

#endif
