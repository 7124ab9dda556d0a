#include "connection.h"

#include "os/os.h"
#include "python/protocol.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

int connection_init(python_connection *connection, const python_model *model)
{
    *connection = (python_connection){.model = model,
                                      .host = model->host,
                                      .send_lock = PTHREAD_MUTEX_INITIALIZER,
                                      .lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&connection->changed, &monotonic);
    process_init(&connection->process);
    connection->waker = thal_os_waker_create();
    return connection->waker < 0 ? errno : 0;
}

void connection_deinit(python_connection *connection)
{
    if (connection->waker >= 0)
        close(connection->waker);
    thal_text_deinit(&connection->event);
    connection->host->status_free(connection->failure);
    pthread_cond_destroy(&connection->changed);
}

void connection_wake(python_connection *connection)
{
    thal_os_waker_wake(connection->waker);
}

bool connection_send(python_connection *connection, python_channel *channel, thal_text *message)
{
    bool sent = channel_send(channel, message);
    if (channel_has_unsent(channel))
        connection_wake(connection);
    return sent;
}

void connection_release_outbound(python_connection *connection)
{
    send(connection->process.reports.fd, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

bool connection_end_report(python_connection *connection, wire_reader *reader)
{
    reader->in.failed |= reader->in.next != reader->in.end;
    if (reader->extent) {
        connection->may_prefetch = false;
        memory_done_reading(&connection->process.memory, reader->extent);
        connection_release_outbound(connection);
    }
    return !reader->in.failed;
}

void connection_answer(python_connection *connection, uint64_t question, thal_status error,
                       double value)
{
    connection->may_prefetch = false;
    channel_begin(&connection->event, EVENT_ANSWER, 3);
    marshal_uint(&connection->event, question);
    wire_write_error(&connection->event, connection->host, error);
    marshal_double(&connection->event, value);
    connection->host->status_free(error);
    pthread_mutex_lock(&connection->lock);
    connection_send(connection, &connection->process.events, &connection->event);
    pthread_mutex_unlock(&connection->lock);
}
