/* A listening port whose connections are spread over the loops. Its functions block, so call them
 * from a thread that is not a loop's. */
#ifndef THAL_LISTENER_H
#define THAL_LISTENER_H

#include "net/connection_limit.h"
#include "net/socket.h"
#include "net/tls/server.h"

typedef struct thal_listener thal_listener;

typedef struct thal_address {
    const char *host; /* An IPv4 or IPv6 address, or a name. */
    uint16_t port;    /* 0 lets the kernel choose. */
    bool reuse_port;
    const char *port_flag;        /* The flag that sets the port, for messages. May be NULL. */
    const thal_tls *tls;          /* NULL for plain TCP. It must outlive the listener. */
    thal_connection_limit *limit; /* NULL for none. Likewise. */
} thal_address;

/* Fails as listening there would, but never listens, so no client or probe can connect. */
THAL_MUST_USE thal_status thal_address_check(const thal_address *address);

/* Called on the socket's loop. It must start the socket or abort it. */
typedef void thal_accept_callback(void *context, thal_socket *socket);

THAL_MUST_USE thal_status thal_listener_create(thal_loops *loops, const thal_address *address,
                                               thal_accept_callback *on_accept, void *context,
                                               thal_listener **out_listener);

/* The port that was bound. */
uint16_t thal_listener_port(const thal_listener *listener);

/* Has `on_leaving` called for each open socket. The port stays open. */
void thal_listener_announce_leaving(thal_listener *listener);

/* Closes the port, and has `on_stop` called for each open socket. Does not wait for them. */
void thal_listener_stop(thal_listener *listener);

/* After stopping: waits until every socket has closed. False if the deadline passed first. */
bool thal_listener_drain(thal_listener *listener, uint64_t deadline_ns);

/* Stops it if need be, aborts the sockets that are left and waits for them. Accepts NULL. */
void thal_listener_destroy(thal_listener *listener);

#endif
