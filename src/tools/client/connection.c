#include "tools/client/protocols.h"
#include "tools/client/transport.h"

#include <errno.h>

static const thal_client_wire *wire(const thal_connection *self)
{
    bool is_grpc = self->endpoint->options.protocol == THAL_CLIENT_GRPC;
    return is_grpc ? &thal_client_http2 : &thal_client_http1;
}

void thal_connection_init(thal_connection *connection, const thal_endpoint *endpoint,
                          thal_os_poller *poller)
{
    *connection = (thal_connection){.endpoint = endpoint, .poller = poller, .fd = -1};
}

void thal_connection_close(thal_connection *connection)
{
    wire(connection)->close(connection);
}

void thal_connection_deinit(thal_connection *connection)
{
    thal_connection_close(connection);
    thal_text_deinit(&connection->output);
    thal_text_deinit(&connection->input);
    thal_text_deinit(&connection->http2.message);
}

static thal_status settle(thal_connection *self, thal_status status)
{
    if (!status && self->fd >= 0)
        status = wire(self)->flush(self);
    if (status)
        thal_connection_close(self);
    return status;
}

thal_status thal_connection_start(thal_connection *connection, const thal_client_call *call)
{
    connection->call = *call;
    connection->refused = false;
    connection->reply = (thal_view){"", 0};
    connection->reply_json_size = SIZE_MAX;
    connection->response_count = connection->sent_ns = connection->answered_ns = 0;
    connection->input.size = 0;
    thal_status status = connection->fd < 0 ? thal_transport_open(connection) : THAL_OK;
    connection->busy = true;
    return settle(connection, status ? status : wire(connection)->start(connection));
}

/* Events are edge-triggered, so it reads until the socket is empty. A short read counts as empty,
 * unless `to_the_end`. */
static thal_status receive(thal_connection *self, bool to_the_end)
{
    char bytes[65536];
    while (self->fd >= 0) {
        ssize_t size = thal_transport_read(self, bytes, sizeof bytes);
        if (size < 0 && errno == EAGAIN)
            break;
        if (size <= 0 && !self->busy) {
            thal_connection_close(self);
            break;
        }
        if (size < 0)
            return thal_transport_fail(self, errno);
        if (!size)
            THAL_TRY(thal_transport_check_tls_refusal(self));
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

/* A TLS read may be waiting for the socket to become writable, so it reads on every event. */
static thal_status handle_tls(thal_connection *self)
{
    if (!self->tls.is_open)
        THAL_TRY(thal_transport_shake_hands(self));
    return self->tls.is_open ? receive(self, true) : THAL_OK;
}

thal_status thal_connection_handle(thal_connection *connection, uint32_t events)
{
    if (connection->endpoint->tls && connection->fd >= 0)
        return settle(connection, handle_tls(connection));
    bool closing = events & THAL_OS_CLOSED;
    return settle(connection,
                  closing || events & THAL_OS_READABLE ? receive(connection, closing) : THAL_OK);
}
