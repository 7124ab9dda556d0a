/* Time limits: stalls, idleness, keepalive, age and the shutdown notice. All share the socket's one
 * timer, so that a request only has to note the time. */
#include "net/http2/connection.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/log.h"

enum {
    CHECKS_PER_IDLE_TIMEOUT = 4,
    NOTICE_MS = 500, /* For a peer that does not answer the notice's ping. */
};

typedef struct review {
    thal_http2_connection *connection;
    uint64_t now_ms;
    uint64_t next_ms;
} review;

/* Whether a limit has passed. If not, the timer will fire when it does. */
static bool is_due(review *self, uint64_t start_ms, uint64_t limit_ms)
{
    uint64_t due_ms = limit_ms ? thal_deadline(start_ms, limit_ms, 1) : THAL_NEVER;
    if (due_ms > self->now_ms)
        self->next_ms = THAL_MIN(self->next_ms, due_ms);
    return due_ms <= self->now_ms;
}

static bool is_stalled(const review *self, uint64_t moved_ms)
{
    return self->now_ms - moved_ms >= self->connection->options->idle_timeout_ms;
}

static void give_up(review *self, const char *reason)
{
    thal_log(THAL_LOG_VERBOSE, "closing an HTTP/2 connection: %s", reason);
    thal_http2_abort(self->connection);
}

static bool has_window(const thal_http2_stream *stream)
{
    nghttp2_session *session = stream->connection->session;
    return nghttp2_session_get_remote_window_size(session) > 0 &&
           nghttp2_session_get_stream_remote_window_size(session, stream->id) > 0;
}

static void review_stream(review *self, thal_http2_stream *stream)
{
    if (!stream->has_headers) {
        if (is_stalled(self, stream->received_ms))
            give_up(self, "a request's headers did not end within --idle-timeout-secs");
    } else if (stream->queued && !has_window(stream) && is_stalled(self, stream->sent_ms)) {
        thal_log(THAL_LOG_VERBOSE, "cancelling an HTTP/2 stream: its client read nothing for "
                                   "--idle-timeout-secs");
        thal_http2_reset(stream, NGHTTP2_CANCEL);
    } else if (stream->expecting && is_stalled(self, stream->received_ms)) {
        self->connection->options->handlers.on_stall(stream);
    }
}

static void review_stalls(review *self)
{
    thal_http2_connection *connection = self->connection;
    uint64_t limit_ms = connection->options->idle_timeout_ms;
    if (!thal_http2_has_preface(connection) && is_due(self, connection->opened_ms, limit_ms))
        give_up(self, "the client sent no preface within --idle-timeout-secs");

    connection->watching = connection->writing || !thal_list_is_empty(&connection->streams) ||
                           !is_stalled(self, connection->received_ms);
    if (!connection->watching || !limit_ms)
        return;
    is_due(self, self->now_ms, limit_ms / CHECKS_PER_IDLE_TIMEOUT + 1);
    if (connection->writing) {
        size_t left = thal_socket_unsent(connection->socket);
        if (left != connection->write_left)
            connection->write_moved_ms = self->now_ms;
        connection->write_left = left;
        if (is_stalled(self, connection->write_moved_ms))
            give_up(self, "the client read nothing for --idle-timeout-secs");
    }
    THAL_LIST_EACH (link, &connection->streams)
        review_stream(self, THAL_CONTAINER(link, thal_http2_stream, link));
}

static void review_keepalive(review *self)
{
    thal_http2_connection *connection = self->connection;
    const thal_http2_options *options = connection->options;
    if (!connection->pinging && is_due(self, connection->received_ms, options->keepalive_time_ms)) {
        connection->pinging = true;
        connection->pinged_ms = self->now_ms;
        if (nghttp2_submit_ping(connection->session, 0, NULL) != 0)
            thal_http2_abort(connection);
        thal_http2_flush_soon(connection);
    }
    if (connection->pinging && is_due(self, connection->pinged_ms, options->keepalive_timeout_ms))
        give_up(self, "a keepalive ping went unanswered");
}

static void review_age(review *self)
{
    thal_http2_connection *connection = self->connection;
    const thal_http2_options *options = connection->options;
    if (!is_due(self, connection->opened_ms, options->max_age_ms))
        return;
    if (!connection->aged_ms)
        connection->aged_ms = self->now_ms;
    thal_http2_go_away_once(connection);
    if (is_due(self, connection->aged_ms, options->max_age_grace_ms))
        give_up(self, "its calls outlasted its greatest age and the grace period");
}

/* Pings do not count as use. Clients connect again for their next call. */
static void review_idleness(review *self)
{
    thal_http2_connection *connection = self->connection;
    if (thal_list_is_empty(&connection->streams) &&
        is_due(self, connection->used_ms, connection->options->idle_timeout_ms))
        thal_http2_go_away_once(connection);
}

/* Sends the final GOAWAY once the peer has read the notice, or has had time to. */
static void review_notice(review *self)
{
    thal_http2_connection *connection = self->connection;
    if (!connection->noticed ||
        !(connection->notice_heard || is_due(self, connection->noticed_ms, NOTICE_MS)))
        return;
    connection->noticed = false;
    thal_http2_go_away(connection);
    THAL_LIST_EACH (link, &connection->streams)
        connection->options->handlers.on_stop(THAL_CONTAINER(link, thal_http2_stream, link));
}

void thal_http2_review(thal_http2_connection *connection)
{
    if (connection->closing)
        return;
    review self = {connection, thal_http2_now_ms(connection), THAL_NEVER};
    review_stalls(&self);
    review_idleness(&self);
    review_keepalive(&self);
    review_age(&self);
    review_notice(&self);
    if (!connection->closing)
        thal_socket_set_timeout(connection->socket,
                                self.next_ms == THAL_NEVER ? 0 : self.next_ms - self.now_ms);
}
