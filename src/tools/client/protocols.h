/* What connection.c needs of each protocol. */
#ifndef THAL_CLIENT_PROTOCOLS_H
#define THAL_CLIENT_PROTOCOLS_H

#include "tools/client/connection.h"

typedef struct thal_client_wire {
    thal_status (*start)(thal_connection *connection);
    thal_status (*flush)(thal_connection *connection);
    /* No bytes means that the server has closed the connection. */
    thal_status (*take)(thal_connection *connection, thal_view bytes);
    void (*close)(thal_connection *connection);
} thal_client_wire;

extern const thal_client_wire thal_client_http1;
extern const thal_client_wire thal_client_http2;

#endif
