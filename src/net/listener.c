/* The first loop accepts, and hands each connection to the loop that has the fewest. A descriptor
 * for each loop under SO_REUSEPORT would spread by hash, which leaves a few connections lopsided,
 * and would let a second server share the port unnoticed.
 *
 * Past the limit on connections a few more are accepted, marked as over the limit, so that clients
 * learn why they are refused and health checks still pass. They stay on the first loop, where the
 * idle ones among them are closed as soon as another waits in the kernel's backlog. */
#include "net/listener.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/log.h"
#include "net/socket_group.h"
#include "os/os.h"
#include "os/thread.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    BACKLOG = 65535, /* The kernel lowers it to net.core.somaxconn. */
    ACCEPTS_PER_PASS = 64,
    RETRY_MS = 10,
    WARNING_INTERVAL_MS = 60000,
};

typedef struct shard {
    thal_socket_group group;
    thal_listener *listener;
    size_t socket_count;
    thal_task task;
} shard;

struct thal_listener {
    int descriptor;
    uint16_t port;
    bool stopped;
    thal_connection_limit *limit;

    /* On the first loop. */
    size_t over_limit_count;
    uv_poll_t poll;
    uv_timer_t retry;
    int start_error;
    uint64_t next_warning_ms;
    size_t last_shard;

    pthread_mutex_t lock; /* Guards these counts and the shards'. */
    pthread_cond_t changed;
    size_t socket_count;
    size_t task_count; /* Tasks of run_on_loops that have not finished. */

    void (*group_action)(thal_socket_group *group);
    size_t shard_count;
    shard shards[];
};

static void finish_task(thal_listener *listener)
{
    pthread_mutex_lock(&listener->lock);
    listener->task_count--;
    pthread_cond_broadcast(&listener->changed);
    pthread_mutex_unlock(&listener->lock);
}

static bool wait_for_zero(thal_listener *listener, const size_t *count, uint64_t deadline_ns)
{
    pthread_mutex_lock(&listener->lock);
    while (*count && thal_cond_wait_until(&listener->changed, &listener->lock, deadline_ns))
        continue;
    bool reached = *count == 0;
    pthread_mutex_unlock(&listener->lock);
    return reached;
}

/* Runs `run` on the first `count` loops, and waits until each has called finish_task. */
static void run_on_loops(thal_listener *listener, size_t count, void (*run)(thal_task *task))
{
    listener->task_count = count;
    for (size_t i = 0; i < count; i++) {
        listener->shards[i].task.run = run;
        thal_loop_post(listener->shards[i].group.loop, &listener->shards[i].task);
    }
    wait_for_zero(listener, &listener->task_count, THAL_NEVER);
}

static shard *claim_shard(thal_listener *listener, bool over_limit)
{
    pthread_mutex_lock(&listener->lock);
    shard *best = NULL;
    for (size_t i = 1; i <= listener->shard_count && !over_limit; i++) {
        shard *each = &listener->shards[(listener->last_shard + i) % listener->shard_count];
        if (!best || each->socket_count < best->socket_count)
            best = each;
    }
    best = best ? best : listener->shards;
    listener->last_shard = (size_t)(best - listener->shards);
    best->socket_count++;
    listener->socket_count++;
    pthread_mutex_unlock(&listener->lock);
    return best;
}

static void on_connections(uv_poll_t *handle, int status, int events);

static void resume_accepting(thal_listener *listener)
{
    uv_timer_stop(&listener->retry);
    uv_poll_start(&listener->poll, UV_READABLE, on_connections);
}

static void on_retry(uv_timer_t *handle)
{
    resume_accepting(THAL_CONTAINER(handle, thal_listener, retry));
}

static void on_gone(thal_socket_group *group, bool over_limit)
{
    shard *owner = THAL_CONTAINER(group, shard, group);
    thal_listener *listener = owner->listener;
    if (over_limit) {
        listener->over_limit_count--;
        if (uv_is_active((uv_handle_t *)&listener->retry))
            resume_accepting(listener);
    } else if (listener->limit) {
        atomic_fetch_sub(&listener->limit->count, 1);
    }
    pthread_mutex_lock(&listener->lock);
    owner->socket_count--;
    if (--listener->socket_count == 0)
        pthread_cond_broadcast(&listener->changed);
    pthread_mutex_unlock(&listener->lock);
}

static bool may_warn(thal_listener *listener)
{
    uint64_t now_ms = uv_now(listener->retry.loop);
    if (now_ms < listener->next_warning_ms)
        return false;
    listener->next_warning_ms = now_ms + WARNING_INTERVAL_MS;
    return true;
}

/* The port stays readable while connections wait in the backlog, so watching it would spin. */
static void pause_accepting(thal_listener *listener)
{
    uv_poll_stop(&listener->poll);
    uv_timer_start(&listener->retry, on_retry, RETRY_MS, 0);
}

static void add_socket(thal_listener *listener, int descriptor, bool over_limit)
{
    thal_connection_limit *limit = listener->limit;
    if (over_limit)
        listener->over_limit_count++;
    else if (limit)
        atomic_fetch_add(&limit->count, 1);
    if (limit && over_limit && may_warn(listener))
        thal_log_status(THAL_LOG_WARNING,
                        thal_status_prefix(thal_connection_limit_explain(limit),
                                           "refusing clients on port %u", listener->port));
    thal_socket_group_add(&claim_shard(listener, over_limit)->group, descriptor, over_limit);
}

/* Returns false if there was no room for even one connection. */
static bool accept_waiting(thal_listener *listener)
{
    thal_connection_limit *limit = listener->limit;
    int error = 0;
    int count = 0;
    for (int i = 0; i < ACCEPTS_PER_PASS && !error; i++) {
        bool over_limit = limit && thal_connection_limit_is_reached(limit);
        if (over_limit && listener->over_limit_count >= thal_connection_limit_most_over(limit))
            return count > 0;
        int descriptor =
            limit ? thal_connection_limit_accept(limit, listener->descriptor, &over_limit)
                  : thal_os_accept(listener->descriptor);
        count += descriptor >= 0;
        if (descriptor >= 0)
            add_socket(listener, descriptor, over_limit);
        else if (errno != ECONNABORTED && errno != EINTR)
            error = errno;
    }
    if (!error || error == EAGAIN || count)
        return true;
    if (may_warn(listener))
        thal_log_status(
            THAL_LOG_WARNING,
            thal_fail_errno(error, "new connections to port %u have to wait", listener->port));
    return false;
}

static void on_connections(uv_poll_t *handle, int status, int events)
{
    (void)events;
    thal_listener *listener = THAL_CONTAINER(handle, thal_listener, poll);
    if (!status && accept_waiting(listener))
        return;
    /* Half at most, since the youngest may be a health check that is slow to begin. */
    thal_socket_group_shed(&listener->shards[0].group, (listener->over_limit_count + 1) / 2);
    pause_accepting(listener);
}

static void start_accepting(thal_task *task)
{
    shard *first = THAL_CONTAINER(task, shard, task);
    thal_listener *listener = first->listener;
    uv_loop_t *uv = thal_loop_uv(first->group.loop);
    listener->start_error = -uv_poll_init(uv, &listener->poll, listener->descriptor);
    if (!listener->start_error) {
        uv_timer_init(uv, &listener->retry);
        uv_poll_start(&listener->poll, UV_READABLE, on_connections);
    }
    finish_task(listener);
}

static void on_retry_closed(uv_handle_t *handle)
{
    finish_task(THAL_CONTAINER(handle, thal_listener, retry));
}

static void on_poll_closed(uv_handle_t *handle)
{
    uv_close((uv_handle_t *)&THAL_CONTAINER(handle, thal_listener, poll)->retry, on_retry_closed);
}

static void stop_accepting(thal_task *task)
{
    thal_listener *listener = THAL_CONTAINER(task, shard, task)->listener;
    accept_waiting(listener); /* Closing would reset those that wait. */
    uv_timer_stop(&listener->retry);
    uv_close((uv_handle_t *)&listener->poll, on_poll_closed);
    close(listener->descriptor);
}

static void run_group_action(thal_task *task)
{
    shard *self = THAL_CONTAINER(task, shard, task);
    self->listener->group_action(&self->group);
    finish_task(self->listener);
}

/* Runs the action for each loop's sockets, on that loop, and waits. */
static void for_each_group(thal_listener *listener, void (*action)(thal_socket_group *group))
{
    listener->group_action = action;
    run_on_loops(listener, listener->shard_count, run_group_action);
}

/* Returns the descriptor, or -1 with errno set. Accepted sockets inherit its options. */
static int bind_to(const struct addrinfo *info, bool reuse_port)
{
    int descriptor = thal_os_socket(info->ai_family);
    if (descriptor < 0)
        return -1;
    const int on = 1;
    if (setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
        (reuse_port && setsockopt(descriptor, SOL_SOCKET, SO_REUSEPORT, &on, sizeof on) != 0) ||
        bind(descriptor, info->ai_addr, info->ai_addrlen) != 0) {
        int error = errno;
        close(descriptor);
        errno = error;
        return -1;
    }
    return descriptor;
}

static thal_status explain(const thal_address *address, int error)
{
    const char *flag =
        address->port_flag ? address->port_flag : "--http-port, --grpc-port or --metrics-port";
    const char *host = address->host;
    unsigned port = address->port;
    if (error == EADDRINUSE)
        return thal_fail(THAL_UNAVAILABLE,
                         "cannot listen on %s:%u: the port is already in use; stop the program "
                         "that holds it, or choose another port with %s",
                         host, port, flag);
    if (error == EACCES)
        return thal_fail(THAL_INVALID_ARG,
                         "cannot listen on %s:%u: permission denied; choose a port from 1024 up "
                         "with %s",
                         host, port, flag);
    if (error == EADDRNOTAVAIL)
        return thal_fail(THAL_INVALID_ARG,
                         "cannot listen on %s:%u: this machine has no such address; use 127.0.0.1 "
                         "for local clients, or 0.0.0.0 for all",
                         host, port);
    return thal_fail_errno(error, "cannot listen on %s:%u", host, port);
}

static thal_status bind_address(const thal_address *address, int *out_descriptor)
{
    *out_descriptor = -1;
    /* An IPv6 address may come in brackets, as in a URL. */
    char host[NI_MAXHOST];
    bool bracketed = address->host[0] == '[';
    const char *start = address->host + bracketed;
    snprintf(host, sizeof host, "%.*s", (int)strcspn(start, bracketed ? "]" : ""), start);
    char port[8];
    snprintf(port, sizeof port, "%u", address->port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found;
    int error = getaddrinfo(host, port, &hints, &found);
    if (error)
        return thal_fail(THAL_INVALID_ARG,
                         "cannot listen on '%s': %s; give an address of this machine, such as "
                         "127.0.0.1",
                         address->host, gai_strerror(error));

    /* Of a name with both kinds of address, such as localhost, more clients reach IPv4. */
    const struct addrinfo *chosen = found;
    while (chosen->ai_family != AF_INET && chosen->ai_next)
        chosen = chosen->ai_next;
    *out_descriptor = bind_to(chosen, address->reuse_port);
    error = errno;
    freeaddrinfo(found);
    return *out_descriptor < 0 ? explain(address, error) : THAL_OK;
}

thal_status thal_address_check(const thal_address *address)
{
    int descriptor;
    THAL_TRY(bind_address(address, &descriptor));
    close(descriptor);
    return THAL_OK;
}

static thal_status open_port(thal_listener *listener, const thal_address *address)
{
    THAL_TRY(bind_address(address, &listener->descriptor));
    if (listen(listener->descriptor, BACKLOG) != 0) {
        int error = errno;
        close(listener->descriptor);
        return explain(address, error);
    }

    union {
        struct sockaddr_in6 v6;
        struct sockaddr_in v4;
        struct sockaddr any;
    } bound = {0};
    socklen_t size = sizeof bound;
    getsockname(listener->descriptor, &bound.any, &size);
    listener->port = ntohs(bound.any.sa_family == AF_INET ? bound.v4.sin_port : bound.v6.sin6_port);
    return THAL_OK;
}

static void free_listener(thal_listener *listener)
{
    pthread_cond_destroy(&listener->changed);
    pthread_mutex_destroy(&listener->lock);
    free(listener);
}

thal_status thal_listener_create(thal_loops *loops, const thal_address *address,
                                 thal_accept_callback *on_accept, void *context,
                                 thal_listener **out_listener)
{
    *out_listener = NULL;
    size_t count = thal_loops_count(loops);
    thal_listener *listener = calloc(1, sizeof *listener + count * sizeof(shard));
    if (!listener)
        return thal_fail_memory();
    pthread_mutex_init(&listener->lock, NULL);
    thal_cond_init(&listener->changed);
    listener->limit = address->limit;
    listener->shard_count = count;
    for (size_t i = 0; i < count; i++) {
        listener->shards[i].listener = listener;
        listener->shards[i].group = (thal_socket_group){.loop = thal_loops_at(loops, i),
                                                        .tls = address->tls,
                                                        .on_accept = on_accept,
                                                        .context = context,
                                                        .on_gone = on_gone};
        thal_list_init(&listener->shards[i].group.sockets);
        thal_list_init(&listener->shards[i].group.over_limit);
    }

    thal_status status = open_port(listener, address);
    if (!status) {
        run_on_loops(listener, 1, start_accepting);
        if (listener->start_error) {
            close(listener->descriptor);
            status = explain(address, listener->start_error);
        }
    }
    if (status)
        free_listener(listener);
    else
        *out_listener = listener;
    return status;
}

uint16_t thal_listener_port(const thal_listener *listener)
{
    return listener->port;
}

void thal_listener_announce_leaving(thal_listener *listener)
{
    for_each_group(listener, thal_socket_group_announce_leaving);
}

void thal_listener_stop(thal_listener *listener)
{
    if (listener->stopped)
        return;
    listener->stopped = true;
    /* In this order, every accepted socket has reached its loop before the loop is told. */
    run_on_loops(listener, 1, stop_accepting);
    for_each_group(listener, thal_socket_group_stop);
}

bool thal_listener_drain(thal_listener *listener, uint64_t deadline_ns)
{
    return wait_for_zero(listener, &listener->socket_count, deadline_ns);
}

void thal_listener_destroy(thal_listener *listener)
{
    if (!listener)
        return;
    thal_listener_stop(listener);
    for_each_group(listener, thal_socket_group_abort);
    thal_listener_drain(listener, THAL_NEVER);
    free_listener(listener);
}
