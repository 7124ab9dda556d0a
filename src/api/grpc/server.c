#include "api/grpc/dispatch.h"
#include "api/grpc/peer.h"
#include "base/clock.h"

#include <stdlib.h>

/* HTTP/2 streams reserved for unary calls. At HTTP/2's own limit a client waits, perhaps for ever
 * behind streaming calls, so those are refused at a lower one. */
enum {
    UNARY_STREAMS = 1024
};

static const char http1_reply[] =
    "HTTP/1.1 505 HTTP Version Not Supported\r\n"
    "Content-Type: application/json\r\n"
    "Connection: close\r\n"
    "\r\n"
    "{\"error\":\"this port serves gRPC; send HTTP requests to the port of --http-port, which is "
    "8000 by default\"}\n";

static void on_accept(void *context, thal_socket *socket)
{
    thal_grpc_server *server = context;
    thal_grpc_peer *peer = malloc(sizeof *peer);
    if (!peer) {
        thal_socket_abort(socket);
        return;
    }
    *peer = (thal_grpc_peer){.server = server, .loop = thal_socket_loop(socket), .references = 1};
    peer->over_limit = thal_socket_is_over_limit(socket);
    if (server->access_log)
        peer->name = thal_socket_peer_name(socket);
    thal_pins_add(&server->peers);
    if (!thal_http2_serve(socket, &server->http2, peer)) {
        thal_socket_abort(socket);
        thal_grpc_peer_release(peer);
    }
}

thal_status thal_grpc_server_create(thal_service *service, thal_loops *loops,
                                    const thal_grpc_options *options, thal_grpc_server **out_server)
{
    *out_server = NULL;
    thal_grpc_server *server = calloc(1, sizeof *server);
    if (!server)
        return thal_fail_memory();
    server->service = service;
    server->budget = thal_service_budget(service);
    server->tracer = thal_service_tracer(service);
    server->access_log = thal_service_access_log(service);
    server->options = *options;
    server->http2 = (thal_http2_options){
        .handlers = thal_grpc_stream_handlers,
        .max_header_size = options->max_header_size,
        .max_streams = options->max_streams + UNARY_STREAMS,
        .idle_timeout_ms = options->idle_timeout_ms,
        .keepalive_time_ms = options->keepalive_time_ms,
        .keepalive_timeout_ms = options->keepalive_timeout_ms,
        .max_age_ms = options->max_connection_age_ms,
        .max_age_grace_ms = options->max_connection_age_grace_ms,
        .http1_reply = http1_reply,
    };
    thal_pins_init(&server->peers);
    thal_status status = thal_forward_create(options->forward_pattern, &server->forward);
    if (!status)
        status =
            thal_listener_create(loops, &options->address, on_accept, server, &server->listener);
    if (status)
        thal_grpc_server_destroy(server);
    else
        *out_server = server;
    return status;
}

thal_listener *thal_grpc_server_listener(thal_grpc_server *server)
{
    return server->listener;
}

void thal_grpc_server_destroy(thal_grpc_server *server)
{
    if (!server)
        return;
    thal_listener_destroy(server->listener);
    thal_pins_drain(&server->peers, THAL_NEVER);
    thal_forward_destroy(server->forward);
    thal_pins_deinit(&server->peers);
    free(server);
}
