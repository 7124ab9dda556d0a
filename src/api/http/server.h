/* The HTTP front end. A server has the APIs that it is given and the console, or the metrics page.
 */
#ifndef THAL_API_HTTP_SERVER_H
#define THAL_API_HTTP_SERVER_H

#include "net/listener.h"
#include "service/auth.h"
#include "service/service.h"

typedef struct thal_http_server thal_http_server;
typedef struct thal_http_route thal_http_route;

/* The routes of one protocol, such as KServe's. */
typedef struct thal_http_api {
    const thal_http_route *routes;
    const char *advice; /* The first API's ends the message for an unknown path. */
} thal_http_api;

/* What it points to is borrowed, and must outlive the server. */
typedef struct thal_http_options {
    thal_address address;
    const thal_http_api *const *apis; /* Searched in order. At least one, unless `metrics_only`. */
    size_t api_count;
    const thal_auth *auth;  /* May be NULL. */
    bool metrics_only;      /* Serves /metrics and nothing else. */
    bool allow_console;     /* Serves the console at /. */
    size_t max_input_size;  /* Caps JSON, raw and inflated bodies, but not a binary tail. */
    size_t max_header_size; /* Caps the request line and headers together. */
    thal_request_limits limits;
    uint64_t idle_timeout_ms;        /* For a peer that neither sends nor reads when it should. */
    const char *forward_pattern;     /* Headers that become request parameters. May be NULL. */
    const char *const *cors_origins; /* Origins whose pages may call the API; "*" is any. */
    size_t cors_origin_count;
    const char *const *allowed_hosts; /* Names that browsers may use; each may start with '*'. */
    size_t allowed_host_count;
} thal_http_options;

/* Starts listening. The service and the loops must outlive the server. */
THAL_MUST_USE thal_status thal_http_server_create(thal_service *service, thal_loops *loops,
                                                  const thal_http_options *options,
                                                  thal_http_server **out_server);

/* For its port, and to stop and drain it. */
thal_listener *thal_http_server_listener(thal_http_server *server);

/* Closes the connections that are left and waits for their work to come back. Accepts NULL. */
void thal_http_server_destroy(thal_http_server *server);

#endif
