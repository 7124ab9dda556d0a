/* The gRPC front end: inference.GRPCInferenceService, health and reflection. */
#ifndef THAL_API_GRPC_SERVER_H
#define THAL_API_GRPC_SERVER_H

#include "net/listener.h"
#include "service/auth.h"
#include "service/service.h"

typedef struct thal_grpc_server thal_grpc_server;

/* What it points to is borrowed, and must outlive the server. */
typedef struct thal_grpc_options {
    thal_address address;
    const thal_auth *auth;   /* May be NULL. */
    size_t max_message_size; /* Before and after inflating. At most INT32_MAX. */
    size_t max_header_size;  /* Caps one call's metadata. */
    uint32_t max_streams;    /* Streaming calls on one connection. */
    thal_request_limits limits;
    uint64_t idle_timeout_ms;    /* For a peer that stalls in a message, or stops reading. */
    int compression_level;       /* Of inference responses: 0 none, 1 low, 2 medium, 3 high. */
    const char *forward_pattern; /* Metadata that becomes request parameters. May be NULL. */
    uint64_t keepalive_time_ms;  /* Silence after which the server pings. */
    uint64_t keepalive_timeout_ms;
    uint64_t max_connection_age_ms; /* These two are 0 for no limit. */
    uint64_t max_connection_age_grace_ms;
} thal_grpc_options;

/* Starts listening. The service and the loops must outlive the server. */
THAL_MUST_USE thal_status thal_grpc_server_create(thal_service *service, thal_loops *loops,
                                                  const thal_grpc_options *options,
                                                  thal_grpc_server **out_server);

/* For its port, and to stop and drain it. */
thal_listener *thal_grpc_server_listener(thal_grpc_server *server);

/* Closes the connections that are left and waits for their work to come back. Accepts NULL. */
void thal_grpc_server_destroy(thal_grpc_server *server);

#endif
