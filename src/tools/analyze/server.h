/* A server of the analyzer's own: on 127.0.0.1, on free ports, in explicit mode. */
#ifndef THAL_ANALYZE_SERVER_H
#define THAL_ANALYZE_SERVER_H

#include "os/child.h"
#include "tools/analyze/analyze.h"

/* A zeroed one is not running. */
typedef struct thal_own_server {
    thal_child child;
    int log;
    char http_address[32];
    char grpc_address[32];
    char metrics_url[48];
} thal_own_server;

/* Runs `program`, which takes tritonserver's flags, or this binary if that is NULL, and waits until
 * it listens. It cannot outlive this process. Failure leaves nothing running. */
THAL_MUST_USE thal_status thal_own_server_start(thal_own_server *server, const char *program,
                                                const thal_analyze_options *options);

void thal_own_server_stop(thal_own_server *server);

/* The resident memory of the server and its workers, whose libraries count once. */
double thal_own_server_memory_bytes(const thal_own_server *server);

#endif
