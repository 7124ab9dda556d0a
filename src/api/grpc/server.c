#include "api/grpc/methods.h"

#include "base/checked.h"

#include <stdlib.h>

#define INFERENCE "/inference.GRPCInferenceService/"

/* HTTP/2's own limit makes a client wait, which would be for ever behind calls that never end. So
 * streaming calls are refused before they reach it, and these places are left for unary ones. */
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

static const struct {
    const char *path;
    const thal_grpc_method *method;
    thal_api api;
} routes[] = {
    {INFERENCE "ModelInfer", &thal_grpc_infer, THAL_API_INFERENCE},
    {INFERENCE "ModelStreamInfer", &thal_grpc_stream_infer, THAL_API_INFERENCE},
    {"/grpc.health.v1.Health/Check", &thal_grpc_health_check, THAL_API_HEALTH},
    {"/grpc.health.v1.Health/Watch", &thal_grpc_health_watch, THAL_API_HEALTH},
    {"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", &thal_grpc_reflection,
     THAL_API_METADATA},
    {"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", &thal_grpc_reflection,
     THAL_API_METADATA},
};

bool thal_grpc_route(thal_grpc_call *call, const char *path)
{
    for (size_t i = 0; i < THAL_COUNT(routes); i++) {
        if (strcmp(path, routes[i].path) == 0) {
            call->method = routes[i].method;
            call->api = routes[i].api;
            return true;
        }
    }
    if (strncmp(path, INFERENCE, strlen(INFERENCE)) == 0)
        call->operation = thal_service_operation(path + strlen(INFERENCE));
    if (!call->operation)
        return false;
    call->method = &thal_grpc_operation;
    call->api = thal_operation_api(call->operation);
    return true;
}

void thal_grpc_peer_release(thal_grpc_peer *peer)
{
    if (--peer->references)
        return;
    thal_grpc_server *server = peer->server;
    free(peer);
    pthread_mutex_lock(&server->lock);
    if (--server->peer_count == 0)
        pthread_cond_signal(&server->emptied);
    pthread_mutex_unlock(&server->lock);
}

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
    pthread_mutex_lock(&server->lock);
    server->peer_count++;
    pthread_mutex_unlock(&server->lock);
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
    pthread_mutex_init(&server->lock, NULL);
    pthread_cond_init(&server->emptied, NULL);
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
    pthread_mutex_lock(&server->lock);
    while (server->peer_count)
        pthread_cond_wait(&server->emptied, &server->lock);
    pthread_mutex_unlock(&server->lock);
    thal_forward_destroy(server->forward);
    pthread_cond_destroy(&server->emptied);
    pthread_mutex_destroy(&server->lock);
    free(server);
}
