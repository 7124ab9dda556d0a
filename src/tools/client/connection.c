#include "base/checked.h"
#include "base/clock.h"
#include "base/io.h"
#include "tools/client/protocols.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <unistd.h>

enum {
    MAX_PIECES = 3,
};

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
        thal_tls_end(&connection->tls.session, connection->tls.is_open);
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
                     "is not its %s port (-i chooses the protocol)%s",
                     connection->endpoint->address, is_grpc(connection) ? "gRPC" : "HTTP",
                     is_grpc(connection) ? "HTTP" : "gRPC",
                     connection->endpoint->tls ? "" : " or one that needs TLS (write https://)");
}

static thal_status name_tls_failure(const thal_connection *self, thal_status status)
{
    return thal_status_prefix(status, "TLS with %s failed", self->endpoint->address);
}

/* For a connection that has broken or ended. THAL_OK if TLS is not to blame. */
static thal_status check_tls_refusal(thal_connection *self)
{
    if (!self->tls.is_open || self->tls.has_heard)
        return THAL_OK;
    return name_tls_failure(
        self, thal_tls_client_explain_silence(self->endpoint->tls, &self->tls.session));
}

static thal_status fail_socket(thal_connection *self, int error)
{
    THAL_TRY(check_tls_refusal(self));
    if (self->connected)
        return thal_connection_fail_reply(self);
    char reason[128];
    return thal_fail(THAL_UNAVAILABLE,
                     "cannot connect to %s (%s); start the server with `thalassa serve PATH`, or "
                     "name its address with -u",
                     self->endpoint->address, thal_errno_text(error, reason, sizeof reason));
}

static thal_status open_socket(thal_connection *self)
{
    const struct addrinfo *address = self->endpoint->chosen;
    uint32_t flags = THAL_OS_READABLE | THAL_OS_WRITABLE | THAL_OS_EDGES;
    int on = 1;
    self->connected = self->tls.is_open = self->tls.has_heard = false;
    self->fd = thal_os_socket(address->ai_family);
    if (self->fd < 0 && errno == EMFILE)
        return thal_fail_errno(errno, "cannot open another connection");
    if (self->fd < 0 || setsockopt(self->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
        (connect(self->fd, address->ai_addr, address->ai_addrlen) != 0 && errno != EINPROGRESS) ||
        thal_os_poller_add(self->poller, self->fd, flags, self) != 0)
        return fail_socket(self, errno);
    return THAL_OK;
}

/* Events come on edges, so it goes on until the socket is full. */
static thal_status write_tls(thal_connection *self, const thal_view *pieces, size_t count,
                             bool *out_finished)
{
    *out_finished = false;
    while (self->tls.is_open) {
        uv_buf_t rest[MAX_PIECES];
        size_t skip = self->written;
        for (size_t i = 0; i < count; i++) {
            size_t passed = THAL_MIN(skip, pieces[i].size);
            skip -= passed;
            rest[i].len = pieces[i].size - passed;
            rest[i].base = rest[i].len ? (char *)pieces[i].data + passed : NULL;
        }
        ssize_t size = thal_tls_transmit(&self->tls.session, rest, count);
        if (size < 0 && errno != EAGAIN)
            return fail_socket(self, errno);
        *out_finished = !size;
        if (size <= 0)
            break;
        self->written += (size_t)size;
    }
    return THAL_OK;
}

thal_status thal_connection_write(thal_connection *connection, const thal_view *pieces,
                                  size_t count, bool *out_finished)
{
    count = THAL_MIN(count, MAX_PIECES);
    if (connection->endpoint->tls)
        return write_tls(connection, pieces, count, out_finished);
    struct iovec vectors[MAX_PIECES];
    struct msghdr message = {.msg_iov = vectors};
    size_t skip = connection->written;
    size_t left = 0;
    for (size_t i = 0; i < count; i++) {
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

static ssize_t read_tls(thal_connection *self, uv_buf_t target)
{
    ssize_t size = thal_tls_receive(&self->tls.session, target);
    self->tls.has_heard |= size > 0;
    return size;
}

/* Events come on edges, so it reads until the socket is empty. A short read shows that, unless
 * `to_the_end`. */
static thal_status receive(thal_connection *self, bool to_the_end)
{
    char bytes[65536];
    while (self->fd >= 0) {
        ssize_t size = self->tls.is_open
                           ? read_tls(self, (uv_buf_t){.base = bytes, .len = sizeof bytes})
                           : read(self->fd, bytes, sizeof bytes);
        if (size < 0 && errno == EAGAIN)
            break;
        if (size <= 0 && !self->busy) {
            thal_connection_close(self);
            break;
        }
        if (size < 0)
            return fail_socket(self, errno);
        if (!size)
            THAL_TRY(check_tls_refusal(self));
        if (self->input.size > THAL_MAX_REPLY_SIZE)
            return thal_fail(THAL_UNSUPPORTED, "the reply is over 2 GiB; send a smaller batch");
        THAL_TRY(wire(self)->take(self, (thal_view){bytes, (size_t)size}));
        if (!size)
            thal_connection_close(self);
        if ((size_t)size < sizeof bytes && !to_the_end)
            break;
    }
    return THAL_OK;
}

static thal_status shake_hands(thal_connection *self)
{
    /* Sending nothing tells a connection that was never made from a handshake that fails. */
    if (!self->connected && send(self->fd, "", 0, MSG_NOSIGNAL) != 0)
        return errno == EAGAIN ? THAL_OK : fail_socket(self, errno);
    self->connected = true;
    return name_tls_failure(self,
                            thal_tls_client_shake_hands(self->endpoint->tls, &self->tls.session,
                                                        self->fd, &self->tls.is_open));
}

/* Any event may be the one that reading waits for. */
static thal_status handle_tls(thal_connection *self)
{
    if (!self->tls.is_open)
        THAL_TRY(shake_hands(self));
    if (self->tls.is_open)
        THAL_TRY(receive(self, true));
    return THAL_OK;
}

thal_status thal_connection_handle(thal_connection *connection, uint32_t events)
{
    if (connection->endpoint->tls && connection->fd >= 0)
        return settle(connection, handle_tls(connection));
    bool closing = events & THAL_OS_CLOSED;
    return settle(connection,
                  closing || events & THAL_OS_READABLE ? receive(connection, closing) : THAL_OK);
}
