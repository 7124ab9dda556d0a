/* The server's ports, and the event loops behind them. For the main thread only. */
#ifndef THAL_PORTS_H
#define THAL_PORTS_H

#include "cli/protection.h"

typedef struct thal_port {
    const char *label;
    const char *service_name; /* As Triton logs it: scripts wait for these words. */
    const char *scheme;
    const char *path;
    const thal_address *address; /* NULL if the port is turned off. */
    thal_listener *listener;     /* NULL until it is open. */
} thal_port;

enum {
    THAL_PORT_HTTP,
    THAL_PORT_GRPC,
    THAL_PORT_METRICS,
    THAL_PORT_COUNT,
};

typedef struct thal_ports {
    const thal_serve_options *options;
    thal_port each[THAL_PORT_COUNT];
    thal_protection protection;
    thal_connection_limit connections;
    thal_loops *loops;
    thal_intake *intake; /* The service's, which has the loops. */
    thal_http_server *http;
    thal_grpc_server *grpc;
    thal_http_server *metrics;
} thal_ports;

void thal_ports_init(thal_ports *ports, const thal_serve_options *options);

/* Finds a port that is taken, or asked for twice, without opening any. */
THAL_MUST_USE thal_status thal_ports_check(const thal_ports *ports);

/* Reads the certificates and keys that the ports will need. */
THAL_MUST_USE thal_status thal_ports_protect(thal_ports *ports);

/* After a failure, those that did open stay open. */
THAL_MUST_USE thal_status thal_ports_open(thal_ports *ports, thal_service *service);

/* Appends a line for each open port. */
void thal_ports_describe(const thal_ports *ports, thal_text *out_text);

/* Tells the clients that the server will stop before long. The ports stay open. */
void thal_ports_announce_leaving(thal_ports *ports);

/* Closes the ports and waits for their connections to end. False if the deadline passed first. */
bool thal_ports_drain(thal_ports *ports, uint64_t deadline_ns);

/* Before the service is destroyed. */
void thal_ports_deinit(thal_ports *ports);

/* Appends the scheme, host and port under which this machine reaches an open port. */
void thal_port_add_local_url(const thal_port *port, thal_text *out_text);

#endif
