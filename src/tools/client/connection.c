#include "base/checked.h"
#include "base/clock.h"
#include "tools/client/protocols.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <unistd.h>

static bool is_grpc(const thal_connection *self)
{
    return self->endpoint->options.protocol == THAL_CLIENT_GRPC;
}

static const thal_client_wire *wire(const thal_connection *self)
{
    return is_grpc(self) ? &thal_client_http2 : &thal_client_http1;
}

void thal_connection_init(thal_connection *connection, const thal_endpoint *endpoint,
                          thal_os_poller *poller)
{
    *connection = (thal_connection){.endpoint = endpoint, .poller = poller, .fd = -1};
}

void thal_connection_close(thal_connection *connection)
{
    connection->busy = false;
    thal_client_http2_close(connection);
    if (connection->fd >= 0) {
        thal_os_poller_remove(connection->poller, connection->fd);
        close(connection->fd);
    }
    connection->fd = -1;
}

void thal_connection_deinit(thal_connection *connection)
{
    thal_connection_close(connection);
    thal_text_deinit(&connection->output);
    thal_text_deinit(&connection->input);
    thal_text_deinit(&connection->http2.message);
}

thal_status thal_connection_fail_reply(const thal_connection *connection)
{
    if (connection->response_count || (connection->answered_ns && connection->http1.head_size))
        return thal_fail(THAL_UNAVAILABLE, "the reply from %s is damaged or cut short",
                         connection->endpoint->address);
    return thal_fail(THAL_UNAVAILABLE,
                     "%s gave no %s reply; check that the server is still running, and that this "
                     "is not its %s port (-i chooses the protocol)",
                     connection->endpoint->address, is_grpc(connection) ? "gRPC" : "HTTP",
                     is_grpc(connection) ? "HTTP" : "gRPC");
}

static thal_status fail_socket(const thal_connection *self, int error)
{
    if (self->connected)
        return thal_connection_fail_reply(self);
    char reason[128];
    return thal_fail(THAL_UNAVAILABLE,
                     "cannot connect to %s (%s); start the server with `thalassa serve PATH`, or "
                     "name its address with -u",
                     self->endpoint->address, thal_os_reason(error, reason, sizeof reason));
}

static thal_status open_socket(thal_connection *self)
{
    const struct addrinfo *address = self->endpoint->chosen;
    uint32_t flags = THAL_OS_READABLE | THAL_OS_WRITABLE | THAL_OS_EDGES;
    int on = 1;
    self->connected = false;
    self->fd = thal_os_socket(address->ai_family);
    if (self->fd < 0 && errno == EMFILE)
        return thal_fail_errno(errno, "cannot open another connection");
    if (self->fd < 0 || setsockopt(self->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
        (connect(self->fd, address->ai_addr, address->ai_addrlen) != 0 && errno != EINPROGRESS) ||
        thal_os_poller_add(self->poller, self->fd, flags, self) != 0)
        return fail_socket(self, errno);
    return THAL_OK;
}

thal_status thal_connection_write(thal_connection *connection, const thal_view *pieces,
                                  size_t count, bool *out_finished)
{
    struct iovec vectors[3];
    struct msghdr message = {.msg_iov = vectors};
    size_t skip = connection->written;
    size_t left = 0;
    for (size_t i = 0; i < THAL_MIN(count, THAL_COUNT(vectors)); i++) {
        size_t passed = THAL_MIN(skip, pieces[i].size);
        skip -= passed;
        left += pieces[i].size - passed;
        if (passed < pieces[i].size)
            vectors[message.msg_iovlen++] =
                (struct iovec){(char *)pieces[i].data + passed, pieces[i].size - passed};
    }
    *out_finished = !left;
    if (!left)
        return THAL_OK;
    ssize_t size = sendmsg(connection->fd, &message, MSG_NOSIGNAL);
    if (size < 0 && errno != EAGAIN)
        return fail_socket(connection, errno);
    if (size != (ssize_t)left)
        thal_os_poller_await_room(connection->poller, connection->fd);
    if (size < 0)
        return THAL_OK;
    connection->connected = true;
    connection->written += (size_t)size;
    *out_finished = (size_t)size == left;
    return THAL_OK;
}

static thal_status settle(thal_connection *self, thal_status status)
{
    if (!status && self->fd >= 0)
        status = wire(self)->flush(self);
    if (status)
        thal_connection_close(self);
    return status;
}

thal_status thal_connection_start(thal_connection *connection, const thal_call *call)
{
    connection->call = *call;
    connection->refused = false;
    connection->reply = (thal_view){"", 0};
    connection->reply_json_size = SIZE_MAX;
    connection->response_count = connection->sent_ns = connection->answered_ns = 0;
    connection->input.size = 0;
    thal_status status = connection->fd < 0 ? open_socket(connection) : THAL_OK;
    connection->busy = true;
    return settle(connection, status ? status : wire(connection)->start(connection));
}

/* Events come on edges, so it reads until the socket is empty. */
static thal_status receive(thal_connection *self, bool closing)
{
    char bytes[65536];
    while (self->fd >= 0) {
        ssize_t size = read(self->fd, bytes, sizeof bytes);
        if (size < 0 && errno == EAGAIN)
            break;
        if (size <= 0 && !self->busy) {
            thal_connection_close(self);
            break;
        }
        if (size < 0)
            return fail_socket(self, errno);
        if (self->input.size > THAL_MAX_REPLY_SIZE)
            return thal_fail(THAL_UNSUPPORTED, "the reply is over 2 GiB; send a smaller batch");
        THAL_TRY(wire(self)->take(self, (thal_view){bytes, (size_t)size}));
        if (!size)
            thal_connection_close(self);
        if ((size_t)size < sizeof bytes && !closing)
            break;
    }
    return THAL_OK;
}

thal_status thal_connection_handle(thal_connection *connection, uint32_t events)
{
    bool closing = events & THAL_OS_CLOSED;
    return settle(connection,
                  closing || events & THAL_OS_READABLE ? receive(connection, closing) : THAL_OK);
}
