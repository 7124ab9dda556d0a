#include "tools/client/transport.h"

#include "base/checked.h"
#include "base/io.h"

#include <assert.h>
#include <netinet/tcp.h>

thal_status thal_transport_fail_reply(const thal_connection *self)
{
    bool is_grpc = self->endpoint->options.protocol == THAL_CLIENT_GRPC;
    if (self->response_count || (self->answered_ns && self->http1.head_size))
        return thal_fail(THAL_UNAVAILABLE, "the reply from %s is damaged or cut short",
                         self->endpoint->address);
    return thal_fail(THAL_UNAVAILABLE,
                     "%s gave no %s reply; check that the server is still running, and that this "
                     "is not its %s port (-i chooses the protocol)%s",
                     self->endpoint->address, is_grpc ? "gRPC" : "HTTP", is_grpc ? "HTTP" : "gRPC",
                     self->endpoint->tls ? "" : " or one that needs TLS (write https://)");
}

static thal_status name_tls_failure(const thal_connection *self, thal_status status)
{
    return thal_status_prefix(status, "TLS with %s failed", self->endpoint->address);
}

thal_status thal_transport_check_tls_refusal(thal_connection *self)
{
    if (!self->tls.is_open || self->tls.has_heard)
        return THAL_OK;
    return name_tls_failure(
        self, thal_tls_client_explain_silence(self->endpoint->tls, &self->tls.session));
}

thal_status thal_transport_fail(thal_connection *self, int error)
{
    THAL_TRY(thal_transport_check_tls_refusal(self));
    if (self->connected)
        return thal_transport_fail_reply(self);
    char reason[128];
    return thal_fail(THAL_UNAVAILABLE,
                     "cannot connect to %s (%s); start the server with `thalassa serve PATH`, or "
                     "name its address with -u",
                     self->endpoint->address, thal_errno_text(error, reason, sizeof reason));
}

thal_status thal_transport_open(thal_connection *self)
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
        return thal_transport_fail(self, errno);
    return THAL_OK;
}

thal_status thal_transport_shake_hands(thal_connection *self)
{
    /* Sending nothing tells a connection that was never made from a handshake that fails. */
    if (!self->connected && send(self->fd, "", 0, MSG_NOSIGNAL) != 0)
        return errno == EAGAIN ? THAL_OK : thal_transport_fail(self, errno);
    self->connected = true;
    return name_tls_failure(self,
                            thal_tls_client_shake_hands(self->endpoint->tls, &self->tls.session,
                                                        self->fd, &self->tls.is_open));
}

void thal_transport_close(thal_connection *self)
{
    self->busy = false;
    if (self->fd >= 0) {
        thal_tls_end(&self->tls.session, self->tls.is_open);
        thal_os_poller_remove(self->poller, self->fd);
        close(self->fd);
    }
    self->fd = -1;
}

ssize_t thal_transport_read(thal_connection *self, char *out_bytes, size_t room)
{
    if (!self->tls.is_open)
        return read(self->fd, out_bytes, room);
    ssize_t size = thal_tls_receive(&self->tls.session, (uv_buf_t){.base = out_bytes, .len = room});
    self->tls.has_heard |= size > 0;
    return size;
}

size_t thal_pieces_skip(const thal_view *pieces, size_t count, size_t skip, uv_buf_t *out_rest)
{
    size_t left = 0;
    for (size_t i = 0; i < count; i++) {
        size_t passed = THAL_MIN(skip, pieces[i].size);
        skip -= passed;
        out_rest[i].len = pieces[i].size - passed;
        out_rest[i].base = out_rest[i].len ? (char *)pieces[i].data + passed : NULL;
        left += out_rest[i].len;
    }
    return left;
}

/* Events are edge-triggered, so it goes on until the socket is full. */
static thal_status write_tls(thal_connection *self, const thal_view *pieces, size_t count,
                             bool *out_finished)
{
    *out_finished = false;
    while (self->tls.is_open) {
        uv_buf_t rest[THAL_MAX_PIECES];
        thal_pieces_skip(pieces, count, self->written, rest);
        ssize_t size = thal_tls_transmit(&self->tls.session, rest, count);
        if (size < 0 && errno != EAGAIN)
            return thal_transport_fail(self, errno);
        *out_finished = !size;
        if (size <= 0)
            break;
        self->written += (size_t)size;
    }
    return THAL_OK;
}

thal_status thal_transport_write(thal_connection *self, const thal_view *pieces, size_t count,
                                 bool *out_finished)
{
    assert(count <= THAL_MAX_PIECES);
    if (self->endpoint->tls)
        return write_tls(self, pieces, count, out_finished);
    uv_buf_t rest[THAL_MAX_PIECES];
    size_t left = thal_pieces_skip(pieces, count, self->written, rest);
    *out_finished = !left;
    if (!left)
        return THAL_OK;
    /* libuv promises that its buffer has the layout of an iovec. */
    struct msghdr message = {.msg_iov = (struct iovec *)rest, .msg_iovlen = count};
    ssize_t size = sendmsg(self->fd, &message, MSG_NOSIGNAL);
    if (size < 0)
        return errno == EAGAIN ? THAL_OK : thal_transport_fail(self, errno);
    self->connected = true;
    self->written += (size_t)size;
    *out_finished = (size_t)size == left;
    return THAL_OK;
}
