#include "probe.h"

#include "base/clock.h"
#include "python/protocol.h"

#define PROBE_LIMIT_S 5

bool probe_is_ready(python_probe *probe)
{
    python_connection *connection = probe->connection;
    pthread_mutex_lock(&connection->lock);
    bool ready = true;
    if (probe->is_defined && connection->state == WORKER_RUNNING) {
        if (probe->answered == probe->sent) {
            thal_text message = {0};
            channel_begin(&message, EVENT_PROBE, 0);
            probe->sent += connection_send(connection, &connection->process.events, &message);
            thal_text_deinit(&message);
        }
        uint64_t awaited = probe->sent;
        struct timespec deadline;
        clock_gettime(CLOCK_MONOTONIC, &deadline);
        deadline.tv_sec += PROBE_LIMIT_S;
        while (probe->answered < awaited &&
               pthread_cond_timedwait(&connection->changed, &connection->lock, &deadline) == 0)
            continue;
        ready = probe->answered >= awaited && probe->result;
    }
    pthread_mutex_unlock(&connection->lock);
    return ready;
}

void probe_on_answer(python_probe *probe, wire_reader *reader)
{
    python_connection *connection = probe->connection;
    bool ready = marshal_read_bool(&reader->in);
    if (!connection_end_report(connection, reader))
        return;
    pthread_mutex_lock(&connection->lock);
    probe_finish(probe, ready);
    pthread_mutex_unlock(&connection->lock);
}

void probe_finish(python_probe *probe, bool ready)
{
    probe->result = ready;
    probe->answered = probe->sent;
    pthread_cond_broadcast(&probe->connection->changed);
}
