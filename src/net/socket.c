/* libuv says when the descriptor is ready; `receive` and `transmit` alone move its bytes.
 *
 * With TLS a socket starts as HANDSHAKING, and its owner hears of it only once it is OPEN.
 * OPEN -> FLUSHING -> LINGERING -> CLOSED, or straight to CLOSED. Closing a descriptor that has
 * unread input resets the connection, and the peer then loses the reply that says what it did
 * wrong. So a lingering socket sends its FIN and discards input until the peer has finished. */
#include "net/socket.h"

#include "base/checked.h"
#include "net/socket_group.h"
#include "net/tls/session.h"
#include "os/os.h"

#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    WRITE_RETRY_MS = 2000,
    SCRATCH_SIZE = 64 << 10,
    /* Up to this size, joining pieces here costs less than having the kernel walk them. */
    LARGEST_JOINED = 2048,
    READS_PER_PASS = 16,
    FLUSH_STALL_MS = 10000,
    LINGER_QUIET_MS = 1000,
    LINGER_PAUSE_MS = 5000, /* For a peer that has turned out to be still sending. */
    LINGER_TOTAL_MS = 30000,
    OVER_LIMIT_LIFE_MS = 3000,
    /* A socket over the limit is idle once it is this old and this quiet. Its age includes its time
     * in the backlog, so however many idle ones are ahead of a client, it waits out one age. */
    IDLE_AGE_MS = 250,
    IDLE_QUIET_MS = 25,
};

static_assert(sizeof(uv_buf_t) == sizeof(struct iovec) && offsetof(uv_buf_t, base) == 0,
              "pieces are passed to the kernel as they are");

typedef struct queued_write {
    thal_link link;
    thal_task *done;
    size_t first; /* The pieces before this one have been sent. */
    size_t count;
    uv_buf_t pieces[];
} queued_write;

struct thal_socket {
    enum {
        OPEN,
        HANDSHAKING,
        FLUSHING,
        LINGERING,
        CLOSED,
    } state;
    int descriptor;
    thal_tls_session session;
    int watched_events;
    bool over_limit;
    bool paused;
    bool ended; /* The peer will send no more. */
    const thal_socket_handlers *handlers;
    void *context;
    thal_link writes;
    size_t unsent;
    /* The timer may be set for an earlier deadline, and is then set again when it fires. */
    uint64_t deadline_ms;
    uint64_t timer_due_ms;
    uint64_t linger_end_ms;
    thal_socket_group *group;
    thal_link link;
    thal_link over_limit_link;
    uint64_t idle_from_ms; /* Only over the limit. */
    thal_task adopt;
    uv_poll_t poll;
    uv_timer_t timer;
};

/* Passes on a byte count, or -1 if there is nothing to do now or the socket has failed. */
static ssize_t checked(thal_socket *socket, ssize_t result)
{
    if (result < 0 && errno != EAGAIN && errno != EINTR)
        thal_socket_abort(socket);
    return result;
}

static ssize_t receive(thal_socket *socket, uv_buf_t target)
{
    if (socket->session.context)
        return checked(socket, thal_tls_receive(&socket->session, target));
    return checked(socket, recv(socket->descriptor, target.base, target.len, 0));
}

/* Returns their size, or 0 if they do not fit. */
static size_t join(const uv_buf_t *pieces, size_t count, char out_bytes[LARGEST_JOINED])
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        if (pieces[i].len > LARGEST_JOINED - size)
            return 0;
        if (pieces[i].len)
            memcpy(out_bytes + size, pieces[i].base, pieces[i].len);
        size += pieces[i].len;
    }
    return size;
}

static ssize_t transmit(thal_socket *socket, const uv_buf_t *pieces, size_t count)
{
    if (socket->session.context)
        return checked(socket, thal_tls_transmit(&socket->session, pieces, count));
    if (count == 1)
        return checked(socket, send(socket->descriptor, pieces->base, pieces->len, MSG_NOSIGNAL));
    char joined[LARGEST_JOINED];
    size_t size = join(pieces, count, joined);
    if (size)
        return checked(socket, send(socket->descriptor, joined, size, MSG_NOSIGNAL));
    struct msghdr message = {.msg_iov = (struct iovec *)pieces,
                             .msg_iovlen = THAL_MIN(count, IOV_MAX)};
    return checked(socket, sendmsg(socket->descriptor, &message, MSG_NOSIGNAL));
}

static void on_ready(uv_poll_t *handle, int status, int events);
static void on_timer(uv_timer_t *handle);
static void flush(thal_socket *socket);

static bool wants_input(const thal_socket *socket)
{
    return !socket->ended && socket->state != CLOSED && (socket->state != OPEN || !socket->paused);
}

static int input_event(const thal_socket *socket)
{
    return socket->session.needs_write ? UV_WRITABLE : UV_READABLE;
}

static void watch(thal_socket *socket)
{
    int events =
        (wants_input(socket) ? input_event(socket) : 0) | (socket->unsent ? UV_WRITABLE : 0);
    if (socket->state == CLOSED || events == socket->watched_events)
        return;
    socket->watched_events = events;
    if (uv_poll_start(&socket->poll, events, on_ready) != 0)
        thal_socket_abort(socket);
}

/* Makes the timer fire after that delay at the latest, and returns when that is. */
static uint64_t wake_after(thal_socket *socket, uint64_t delay_ms)
{
    uint64_t now_ms = uv_now(socket->timer.loop);
    uint64_t due_ms = now_ms + THAL_MIN(delay_ms, UINT64_MAX - now_ms);
    if (!socket->timer_due_ms || due_ms < socket->timer_due_ms) {
        socket->timer_due_ms = due_ms;
        uv_timer_start(&socket->timer, on_timer, delay_ms, 0);
    }
    return due_ms;
}

static void set_deadline(thal_socket *socket, uint64_t delay_ms)
{
    socket->deadline_ms = wake_after(socket, delay_ms);
}

/* The kernel reports room only once a third of its buffer is free, which can be megabytes. Until
 * then, only a write tells a slow reader from one that has stopped. */
static void retry_writes(thal_socket *socket)
{
    if (socket->state != OPEN || !socket->unsent)
        return;
    flush(socket);
    watch(socket);
    if (socket->state == OPEN && socket->unsent)
        wake_after(socket, WRITE_RETRY_MS);
}

static bool is_answering(const thal_socket *socket)
{
    return socket->state == OPEN && socket->handlers->is_answering &&
           socket->handlers->is_answering(socket->context);
}

static void on_timer(uv_timer_t *handle)
{
    thal_socket *socket = THAL_CONTAINER(handle, thal_socket, timer);
    uint64_t now_ms = uv_now(handle->loop);
    socket->timer_due_ms = 0;
    retry_writes(socket);
    if (socket->state == CLOSED)
        return;
    if (socket->deadline_ms > now_ms) {
        set_deadline(socket, socket->deadline_ms - now_ms);
    } else if (socket->over_limit && !socket->unsent && is_answering(socket)) {
        set_deadline(socket, OVER_LIMIT_LIFE_MS);
    } else if (socket->state != OPEN || socket->over_limit) {
        thal_socket_abort(socket);
    } else if (socket->deadline_ms) {
        socket->deadline_ms = 0;
        socket->handlers->on_timeout(socket->context);
    }
}

void thal_socket_set_timeout(thal_socket *socket, uint64_t delay_ms)
{
    if (socket->state != OPEN || socket->over_limit)
        return;
    if (delay_ms)
        set_deadline(socket, delay_ms);
    else
        socket->deadline_ms = 0;
}

static void finish_first_write(thal_socket *socket)
{
    queued_write *write = THAL_CONTAINER(socket->writes.next, queued_write, link);
    thal_task *done = write->done;
    socket->writes.next = write->link.next;
    thal_list_remove(&write->link);
    free(write);
    if (done)
        done->run(done);
}

static void free_socket(thal_socket *socket)
{
    thal_socket_group *group = socket->group;
    bool over_limit = socket->over_limit;
    free(socket);
    group->on_gone(group, over_limit);
}

static void on_timer_closed(uv_handle_t *handle)
{
    thal_socket *socket = THAL_CONTAINER(handle, thal_socket, timer);
    while (!thal_list_is_empty(&socket->writes))
        finish_first_write(socket);
    if (socket->handlers)
        socket->handlers->on_closed(socket->context);
    thal_tls_end(&socket->session, false);
    thal_list_remove(&socket->link);
    if (socket->over_limit)
        thal_list_remove(&socket->over_limit_link);
    free_socket(socket);
}

static void on_poll_closed(uv_handle_t *handle)
{
    uv_close((uv_handle_t *)&THAL_CONTAINER(handle, thal_socket, poll)->timer, on_timer_closed);
}

void thal_socket_abort(thal_socket *socket)
{
    if (socket->state == CLOSED)
        return;
    socket->state = CLOSED;
    uv_timer_stop(&socket->timer);
    uv_close((uv_handle_t *)&socket->poll, on_poll_closed);
    close(socket->descriptor);
}

/* Takes a closing socket as far as it can go now. */
static void continue_closing(thal_socket *socket)
{
    if (socket->state == CLOSED)
        return;
    if (socket->unsent) {
        set_deadline(socket, FLUSH_STALL_MS);
        return;
    }
    thal_tls_end(&socket->session, true);
    if (socket->ended || shutdown(socket->descriptor, SHUT_WR) != 0) {
        thal_socket_abort(socket);
    } else {
        socket->state = LINGERING;
        socket->linger_end_ms = uv_now(socket->timer.loop) +
                                (socket->over_limit ? OVER_LIMIT_LIFE_MS : LINGER_TOTAL_MS);
        set_deadline(socket, LINGER_QUIET_MS);
    }
}

void thal_socket_close(thal_socket *socket)
{
    if (socket->state != OPEN)
        return;
    socket->state = FLUSHING;
    continue_closing(socket);
    watch(socket);
}

static void on_peer_end(thal_socket *socket)
{
    socket->ended = true;
    if (socket->state == OPEN)
        socket->handlers->on_end(socket->context);
    else if (socket->state == LINGERING)
        thal_socket_abort(socket);
}

/* Returns true if more may be waiting. */
static bool read_once(thal_socket *socket)
{
    char scratch[SCRATCH_SIZE];
    uv_buf_t target = {0};
    if (socket->state == OPEN && socket->handlers->read_target)
        target = socket->handlers->read_target(socket->context);
    if (!wants_input(socket))
        return false;
    bool by_record = socket->session.context != NULL;
    if (target.len < (by_record ? THAL_TLS_RECORD_SIZE : 1))
        target = (uv_buf_t){.base = scratch, .len = sizeof scratch};

    ssize_t size = receive(socket, target);
    if (size < 0)
        return false;
    if (size == 0)
        on_peer_end(socket);
    else if (socket->state == OPEN)
        socket->handlers->on_data(socket->context, target.base, (size_t)size);
    else if (socket->state == LINGERING && uv_now(socket->timer.loop) < socket->linger_end_ms)
        set_deadline(socket, socket->over_limit ? LINGER_QUIET_MS : LINGER_PAUSE_MS);
    return (size_t)size == (by_record ? THAL_TLS_RECORD_SIZE : target.len);
}

static void read_input(thal_socket *socket)
{
    for (int i = 0; i < READS_PER_PASS && wants_input(socket) && read_once(socket); i++)
        continue;
}

static void shake_hands(thal_socket *socket)
{
    thal_handshake result = thal_tls_shake_hands(&socket->session, socket->descriptor);
    if (result == THAL_HANDSHAKE_WAITING)
        return;
    socket->state = OPEN;
    thal_socket_set_timeout(socket, 0);
    if (result == THAL_HANDSHAKE_DONE) {
        socket->group->on_accept(socket->group->context, socket);
    } else {
        thal_tls_end(&socket->session, false);
        thal_socket_close(socket);
    }
}

/* Drops `size` bytes from the front. Returns true if nothing is left. */
static bool advance(queued_write *write, size_t size)
{
    for (; write->first < write->count; write->first++) {
        uv_buf_t *piece = &write->pieces[write->first];
        if (size < piece->len) {
            piece->base += size;
            piece->len -= size;
            return false;
        }
        size -= piece->len;
    }
    return true;
}

static void flush(thal_socket *socket)
{
    while (socket->state != CLOSED && !thal_list_is_empty(&socket->writes)) {
        queued_write *write = THAL_CONTAINER(socket->writes.next, queued_write, link);
        ssize_t sent = transmit(socket, write->pieces + write->first, write->count - write->first);
        if (sent < 0)
            break;
        socket->unsent -= (size_t)sent;
        if (!advance(write, (size_t)sent))
            break;
        finish_first_write(socket);
    }
    if (socket->state == FLUSHING)
        continue_closing(socket);
}

static void on_ready(uv_poll_t *handle, int status, int events)
{
    thal_socket *socket = THAL_CONTAINER(handle, thal_socket, poll);
    if (status < 0) {
        thal_socket_abort(socket);
        return;
    }
    if ((events & UV_WRITABLE) && socket->unsent)
        flush(socket);
    if (socket->state == HANDSHAKING)
        shake_hands(socket);
    else if (events & input_event(socket))
        read_input(socket);
    watch(socket);
    if (socket->over_limit)
        socket->idle_from_ms = THAL_MAX(socket->idle_from_ms, uv_now(handle->loop) + IDLE_QUIET_MS);
    thal_loop_note_event(socket->group->loop);
}

bool thal_socket_write(thal_socket *socket, const uv_buf_t *pieces, size_t count, thal_task *done)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += pieces[i].len;
    if (socket->state != OPEN || (!size && !socket->unsent))
        return true;
    ssize_t result = socket->unsent ? -1 : transmit(socket, pieces, count);
    if (socket->state == CLOSED || (size_t)result == size)
        return true;

    queued_write *write = malloc(sizeof *write + count * sizeof *pieces);
    if (!write) {
        thal_socket_abort(socket);
        return true;
    }
    *write = (queued_write){.done = done, .count = count};
    for (size_t i = 0; i < count; i++)
        write->pieces[i] = pieces[i];
    size_t sent = result < 0 ? 0 : (size_t)result;
    advance(write, sent);
    socket->unsent += size - sent;
    thal_list_insert(&socket->writes, &write->link);
    wake_after(socket, WRITE_RETRY_MS);
    watch(socket);
    return false;
}

size_t thal_socket_unsent(const thal_socket *socket)
{
    return socket->unsent;
}

void thal_socket_pause_reading(thal_socket *socket, bool paused)
{
    socket->paused = paused;
    watch(socket);
}

void thal_socket_start(thal_socket *socket, const thal_socket_handlers *handlers, void *context)
{
    socket->handlers = handlers;
    socket->context = context;
    watch(socket);
}

thal_loop *thal_socket_loop(const thal_socket *socket)
{
    return socket->group->loop;
}

bool thal_socket_is_over_limit(const thal_socket *socket)
{
    return socket->over_limit;
}

thal_peer_name thal_socket_peer_name(const thal_socket *socket)
{
    thal_peer_name name = {""};
    struct sockaddr_in6 address = {0}; /* The port is at the same place in both families. */
    socklen_t size = sizeof address;
    char host[INET6_ADDRSTRLEN];
    if (getpeername(socket->descriptor, (struct sockaddr *)&address, &size) == 0 &&
        uv_ip_name((struct sockaddr *)&address, host, sizeof host) == 0)
        snprintf(name.text, sizeof name.text, address.sin6_family == AF_INET6 ? "[%s]:%u" : "%s:%u",
                 host, ntohs(address.sin6_port));
    return name;
}

static void adopt(thal_task *task)
{
    thal_socket *socket = THAL_CONTAINER(task, thal_socket, adopt);
    thal_socket_group *group = socket->group;
    uv_loop_t *uv = thal_loop_uv(group->loop);
    if (uv_poll_init(uv, &socket->poll, socket->descriptor) != 0) {
        close(socket->descriptor);
        free_socket(socket);
        return;
    }
    uv_timer_init(uv, &socket->timer);
    thal_list_init(&socket->writes);
    thal_list_insert(&group->sockets, &socket->link);
    if (socket->over_limit) {
        uint64_t age_ms = thal_os_backlog_wait_ms(socket->descriptor);
        socket->idle_from_ms = uv_now(uv) + IDLE_AGE_MS - THAL_MIN(age_ms, IDLE_AGE_MS);
        thal_list_insert(&group->over_limit, &socket->over_limit_link);
        set_deadline(socket, OVER_LIMIT_LIFE_MS);
    }
    if (!group->tls) {
        group->on_accept(group->context, socket);
        return;
    }
    socket->state = HANDSHAKING;
    socket->session.context = &group->tls->context;
    if (!socket->over_limit)
        set_deadline(socket, group->tls->options.handshake_timeout_ms);
    watch(socket);
}

void thal_socket_group_add(thal_socket_group *group, int descriptor, bool over_limit)
{
    thal_socket *socket = calloc(1, sizeof *socket);
    if (!socket) {
        close(descriptor);
        group->on_gone(group, over_limit);
        return;
    }
    socket->descriptor = descriptor;
    socket->over_limit = over_limit;
    socket->group = group;
    socket->adopt.run = adopt;
    thal_loop_post(group->loop, &socket->adopt);
}

void thal_socket_group_announce_leaving(thal_socket_group *group)
{
    THAL_LIST_EACH (link, &group->sockets) {
        thal_socket *socket = THAL_CONTAINER(link, thal_socket, link);
        if (socket->state == OPEN && socket->handlers->on_leaving)
            socket->handlers->on_leaving(socket->context);
    }
}

void thal_socket_group_stop(thal_socket_group *group)
{
    THAL_LIST_EACH (link, &group->sockets) {
        thal_socket *socket = THAL_CONTAINER(link, thal_socket, link);
        /* A request that the kernel already holds counts as accepted. */
        if (socket->state == OPEN)
            read_input(socket);
        watch(socket);
        if (socket->state == OPEN)
            socket->handlers->on_stop(socket->context);
        else if (socket->state == HANDSHAKING)
            thal_socket_abort(socket);
    }
}

static bool is_idle(const thal_socket *socket)
{
    char byte;
    return socket->state != CLOSED && uv_now(socket->timer.loop) >= socket->idle_from_ms &&
           !socket->unsent && !is_answering(socket) &&
           recv(socket->descriptor, &byte, 1, MSG_PEEK) <= 0;
}

void thal_socket_group_shed(thal_socket_group *group, size_t count)
{
    THAL_LIST_EACH (link, &group->over_limit) {
        thal_socket *socket = THAL_CONTAINER(link, thal_socket, over_limit_link);
        if (count && is_idle(socket)) {
            thal_socket_abort(socket);
            count--;
        }
    }
}

void thal_socket_group_abort(thal_socket_group *group)
{
    THAL_LIST_EACH (link, &group->sockets)
        thal_socket_abort(THAL_CONTAINER(link, thal_socket, link));
}
