/* Shares the process's descriptors between clients, health checks and models.
 *
 * Listeners that share a limit must share their loops too. Except where noted, its functions are
 * for the first loop, which accepts. */
#ifndef THAL_NET_CONNECTION_LIMIT_H
#define THAL_NET_CONNECTION_LIMIT_H

#include "base/status.h"

#include <stdatomic.h>

#define THAL_RESERVED_DESCRIPTORS 12

typedef struct thal_connection_limit {
    size_t most;
    atomic_size_t count; /* Of those within the limit. Any loop may lower it. */

    /* Private. */
    size_t most_over_limit;
    int scarce_descriptor; /* The first of the last eighth. */
    bool was_scarce;       /* Only then is it worth a system call to look again. */
    int reserved[THAL_RESERVED_DESCRIPTORS];
    size_t reserved_count;
} thal_connection_limit;

/* Before the listeners are created. `most` is 0 for as many as the descriptors allow. */
void thal_connection_limit_init(thal_connection_limit *limit, size_t most);
/* After they are destroyed. Accepts a zeroed limit. */
void thal_connection_limit_deinit(thal_connection_limit *limit);

/* Whether the next connection is over the limit. */
bool thal_connection_limit_is_reached(thal_connection_limit *limit);

/* How many connections over the limit each port may have now. */
size_t thal_connection_limit_most_over(const thal_connection_limit *limit);

/* As thal_os_accept, after thal_connection_limit_is_reached. If the process has no descriptor left,
 * it draws on a reserve and sets *over_limit. */
int thal_connection_limit_accept(thal_connection_limit *limit, int listener, bool *over_limit);

/* The error for a client whose socket is over the limit. From any thread. */
thal_status thal_connection_limit_explain(const thal_connection_limit *limit);

#endif
