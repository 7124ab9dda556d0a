#include "answers.h"

#include "python/protocol.h"

#include <sys/socket.h>

static bool pass_on_each(python_answers *self, python_channel *channel)
{
    while (channel_next_size(channel) <= LARGEST_QUICK_ANSWER) {
        thal_arena arena = {0};
        wire_reader reader = {.in.arena = &arena, .host = self->requests->connection->host};
        if (!channel_next(channel, &reader.in))
            return true;
        marshal_read_count(&reader.in);
        if (marshal_read_uint(&reader.in) == REPORT_RESPOND)
            requests_on_respond(self->requests, &reader);
        else
            reader.in.failed = true;
        wire_reader_finish(&reader);
        thal_arena_deinit(&arena);
        if (reader.in.failed)
            return false;
    }
    return false;
}

/* False if nothing more can be read. */
static bool receive(python_answers *self)
{
    python_channel *channel = &self->requests->connection->process.answers;
    if (self->is_malformed || !channel_receive(channel))
        return false;
    if (pass_on_each(self, channel))
        return true;
    self->is_malformed = true;
    return false;
}

/* A closed channel stays readable, so the loop would spin until the supervising thread stops it. */
static void give_up(python_answers *self)
{
    python_connection *connection = self->requests->connection;
    pthread_mutex_lock(&connection->lock);
    connection->host->watch_destroy(connection->answers_watch);
    connection->answers_watch = NULL;
    /* A process that lives on can answer no more. This makes the supervising thread end it. */
    shutdown(connection->process.reports.fd, SHUT_RD);
    pthread_mutex_unlock(&connection->lock);
}

static void on_readable(void *context)
{
    if (!receive(context))
        give_up(context);
}

thal_status answers_start(python_answers *self)
{
    python_connection *connection = self->requests->connection;
    const thal_host *host = connection->host;
    self->is_malformed = false;
    pthread_mutex_lock(&connection->lock);
    thal_watch *watch = connection->answers_watch =
        host->watch_create(host, connection->process.answers.fd, on_readable, self);
    pthread_mutex_unlock(&connection->lock);
    return watch ? THAL_OK
                 : host->fail(THAL_UNAVAILABLE, "cannot be watched, because the server is short of "
                                                "memory or descriptors; raise `ulimit -n`");
}

void answers_stop(python_answers *self)
{
    python_connection *connection = self->requests->connection;
    const thal_host *host = connection->host;
    pthread_mutex_lock(&connection->lock);
    thal_watch *watch = connection->answers_watch;
    connection->answers_watch = NULL;
    pthread_mutex_unlock(&connection->lock);
    if (!watch)
        return;
    host->watch_destroy(watch);
    host->turn_begin();
    receive(self);
    host->turn_end();
}
