/* Asks a model's own `is_ready`. Checks that overlap share one question, so that a model which
 * hangs in it is not buried in more. */
#include "worker.h"

#include "base/clock.h"
#include "python/protocol.h"

#define PROBE_LIMIT_S 5

bool probe_is_ready(python_worker *worker)
{
    pthread_mutex_lock(&worker->lock);
    bool ready = true;
    if (worker->has_readiness_check && worker->state == WORKER_RUNNING) {
        if (worker->probes_answered == worker->probes_sent) {
            thal_text message = {0};
            channel_begin(&message, EVENT_PROBE, 0);
            worker->probes_sent += worker_send(worker, &worker->process.events, &message);
            thal_text_deinit(&message);
        }
        uint64_t awaited = worker->probes_sent;
        struct timespec deadline;
        clock_gettime(CLOCK_MONOTONIC, &deadline);
        deadline.tv_sec += PROBE_LIMIT_S;
        while (worker->probes_answered < awaited &&
               pthread_cond_timedwait(&worker->changed, &worker->lock, &deadline) == 0)
            continue;
        ready = worker->probes_answered >= awaited && worker->probe_result;
    }
    pthread_mutex_unlock(&worker->lock);
    return ready;
}

void probe_on_answer(python_worker *worker, wire_reader *reader)
{
    bool ready = marshal_read_bool(&reader->in);
    if (!report_is_sound(worker, reader))
        return;
    pthread_mutex_lock(&worker->lock);
    worker->probe_result = ready;
    worker->probes_answered = worker->probes_sent;
    pthread_cond_broadcast(&worker->changed);
    pthread_mutex_unlock(&worker->lock);
}
