/* One accepted connection, as a byte stream with or without TLS. Everything here runs on its loop.
 * No handler is ever called from inside one of these functions. */
#ifndef THAL_SOCKET_H
#define THAL_SOCKET_H

#include "net/loop.h"

typedef struct thal_socket thal_socket;

typedef struct thal_socket_handlers {
    /* Optional. Where the next bytes should land, so that a big body is never copied. An empty
     * result picks the loop's scratch space, which is valid only during `on_data`. */
    uv_buf_t (*read_target)(void *context);
    void (*on_data)(void *context, const char *bytes, size_t size);
    /* The peer will send no more. The owner must close the socket, now or later. */
    void (*on_end)(void *context);
    /* The deadline of thal_socket_set_timeout has passed. */
    void (*on_timeout)(void *context);
    /* Optional. Whether a whole request has come and is still owed its answer. */
    bool (*is_answering)(void *context);
    /* Optional. The server will stop before long, but serves as usual until then. */
    void (*on_leaving)(void *context);
    /* The server is stopping: finish the work in hand, take no more, and close. */
    void (*on_stop)(void *context);
    /* The last call, after a close or an error, and after every write's `done`. */
    void (*on_closed)(void *context);
} thal_socket_handlers;

/* Starts reading. The handlers must outlive the socket. */
void thal_socket_start(thal_socket *socket, const thal_socket_handlers *handlers, void *context);

thal_loop *thal_socket_loop(const thal_socket *socket);

/* Whether it came past the limit on connections. Its owner answers a health check, refuses anything
 * else, and closes. Its timeouts are ignored: unless it is answering, it is aborted after a few
 * seconds, or sooner if it is idle and others wait. */
bool thal_socket_is_over_limit(const thal_socket *socket);

/* How many bytes of a message must come within `timeout_ms` to count as progress. */
static inline uint64_t thal_least_progress(uint64_t timeout_ms)
{
    return timeout_ms / 4;
}

/* The peer's address and port, or "" if it has gone. Costs a system call. */
typedef struct thal_peer_name {
    char text[56];
} thal_peer_name;
thal_peer_name thal_socket_peer_name(const thal_socket *socket);

void thal_socket_pause_reading(thal_socket *socket, bool paused);

/* Sends the pieces in order, as far as the kernel has room. Returns true if it took
 * everything, and then `done` is not run. Otherwise the pieces' bytes (not the array) are borrowed
 * until `done` runs, which it does exactly once, sent or not. `done` may be NULL. A failed write
 * closes the socket, and a closing socket drops what it is given: both count as taken. */
bool thal_socket_write(thal_socket *socket, const uv_buf_t *pieces, size_t count, thal_task *done);

/* Bytes that were written and that the kernel has not taken yet. */
size_t thal_socket_unsent(const thal_socket *socket);

/* Replaces the one deadline; 0 removes it. Cheap enough to call for every request. */
void thal_socket_set_timeout(thal_socket *socket, uint64_t delay_ms);

/* Sends what is queued, gives the peer a moment to read it, and closes. Only `done` tasks and
 * `on_closed` follow. Both may be called repeatedly. */
void thal_socket_close(thal_socket *socket);
/* Closes at once, without sending what is queued. What the kernel has taken is still delivered,
 * unless the peer sends more. */
void thal_socket_abort(thal_socket *socket);

#endif
