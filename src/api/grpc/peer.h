/* The server's state and a connection's. Private to this folder. */
#ifndef THAL_API_GRPC_PEER_H
#define THAL_API_GRPC_PEER_H

#include "api/forward.h"
#include "api/grpc/server.h"
#include "net/http2/server.h"
#include "os/pins.h"

#include <stdlib.h>

struct thal_grpc_server {
    thal_service *service;
    thal_budget *budget;
    const thal_tracer *tracer;
    thal_access_log *access_log; /* May be NULL. */
    thal_grpc_options options;
    thal_http2_options http2;
    thal_forward *forward;
    thal_listener *listener;
    thal_pins peers;
};

/* A connection, for as long as it or any of its calls lasts. */
typedef struct thal_grpc_peer {
    thal_grpc_server *server;
    thal_loop *loop;
    size_t references;
    uint32_t stream_count; /* Its streaming calls that are not over. */
    bool over_limit;
    thal_peer_name name; /* Only for an access log. */
} thal_grpc_peer;

static inline void thal_grpc_peer_release(thal_grpc_peer *peer)
{
    if (--peer->references)
        return;
    thal_grpc_server *server = peer->server;
    free(peer);
    thal_pins_remove(&server->peers);
}

#endif
