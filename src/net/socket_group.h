/* The sockets that one listener has on one loop. Private to listener.c and socket.c. */
#ifndef THAL_SOCKET_GROUP_H
#define THAL_SOCKET_GROUP_H

#include "base/list.h"
#include "net/listener.h"

typedef struct thal_socket_group thal_socket_group;
struct thal_socket_group {
    thal_loop *loop;
    thal_link sockets;
    thal_link over_limit; /* Those of them that are, oldest first. */
    const thal_tls *tls;  /* May be NULL. */
    thal_accept_callback *on_accept;
    void *context;
    /* Once for each descriptor that was added, when nothing is left of it. On the group's loop, or
     * inside thal_socket_group_add. */
    void (*on_gone)(thal_socket_group *group, bool over_limit);
};

/* From any thread. Takes a connected, non-blocking descriptor. */
void thal_socket_group_add(thal_socket_group *group, int descriptor, bool over_limit);

/* On the group's loop. */
void thal_socket_group_announce_leaving(thal_socket_group *group);
void thal_socket_group_stop(thal_socket_group *group);
void thal_socket_group_abort(thal_socket_group *group);
/* Closes up to `count` idle sockets that are over the limit, oldest first. */
void thal_socket_group_shed(thal_socket_group *group, size_t count);

#endif
