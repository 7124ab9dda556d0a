/* Reads what a worker process reports, and hands each message to the file that knows it. */
#include "worker.h"

#include "python/protocol.h"

#include <sys/socket.h>

static void acknowledge_outbound(python_worker *worker)
{
    send(worker->process.reports.fd, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

bool report_is_sound(python_worker *worker, wire_reader *reader)
{
    reader->in.failed |= reader->in.next != reader->in.end;
    if (reader->extent) {
        worker->may_run_ahead = false;
        memory_done_reading(&worker->process.memory, reader->extent);
        acknowledge_outbound(worker);
    }
    return !reader->in.failed;
}

void worker_answer(python_worker *worker, uint64_t question, thal_status error, double value)
{
    worker->may_run_ahead = false;
    channel_begin(&worker->event, EVENT_ANSWER, 3);
    marshal_uint(&worker->event, question);
    wire_write_error(&worker->event, worker->host, error);
    marshal_double(&worker->event, value);
    worker->host->status_free(error);
    pthread_mutex_lock(&worker->lock);
    worker_send(worker, &worker->process.events, &worker->event);
    pthread_mutex_unlock(&worker->lock);
}

static void on_release(python_worker *worker, wire_reader *reader)
{
    uint64_t block = marshal_read_uint(&reader->in);
    if (report_is_sound(worker, reader))
        reader->in.failed = !memory_release(&worker->process.memory, block);
}

static void on_trim(python_worker *worker, wire_reader *reader)
{
    uint64_t extent = marshal_read_uint(&reader->in);
    if (!report_is_sound(worker, reader))
        return;
    memory_trim_outbound(&worker->process.memory, extent);
    acknowledge_outbound(worker);
}

static void on_log(python_worker *worker, wire_reader *reader)
{
    uint64_t level = marshal_read_uint(&reader->in);
    const char *message = marshal_read_string(&reader->in);
    if (report_is_sound(worker, reader))
        worker->host->log(level < THAL_LOG_VERBOSE ? (thal_log_level)level : THAL_LOG_VERBOSE, "%s",
                          message);
}

static void on_imported(python_worker *worker, wire_reader *reader)
{
    marshal_reader *in = &reader->in;
    const char *amendment = marshal_read_string(in);
    const char *gpu_obstacle = marshal_skip_none(in) ? NULL : marshal_read_string(in);
    thal_signature signature = {0};
    bool repeatable = false;
    const char *batching_obstacle = NULL;
    bool has_signature = !marshal_skip_none(in);
    if (has_signature) {
        marshal_expect(in, 4);
        signature.inputs = wire_read_specs(in, &signature.input_count);
        signature.outputs = wire_read_specs(in, &signature.output_count);
        repeatable = marshal_read_bool(in);
        batching_obstacle = marshal_skip_none(in) ? NULL : marshal_read_string(in);
    }
    if (!report_is_sound(worker, reader))
        return;
    pthread_mutex_lock(&worker->lock);
    if (!worker->instance && worker->state == WORKER_STARTING) {
        worker->arena = *in->arena;
        *in->arena = (thal_arena){0};
        worker->amendment_json = amendment;
        worker->gpu_obstacle = gpu_obstacle;
        worker->signature = signature;
        worker->has_signature = has_signature;
        worker->repeatable = repeatable;
        worker->batching_obstacle = batching_obstacle;
        worker->state = WORKER_IMPORTED;
        pthread_cond_broadcast(&worker->changed);
    }
    pthread_mutex_unlock(&worker->lock);
}

static void on_initialized(python_worker *worker, wire_reader *reader)
{
    bool has_readiness_check = marshal_read_bool(&reader->in);
    const python_model *model = worker->model;
    worker->may_run_ahead = marshal_read_bool(&reader->in) && !model->execution_limit_ns;
    if (!report_is_sound(worker, reader))
        return;
    pthread_mutex_lock(&worker->lock);
    thal_instance *instance = worker->instance;
    thal_status restarted_after = worker->failure;
    if (instance) {
        worker->failure = THAL_OK;
        worker->has_readiness_check = has_readiness_check;
        worker->state = WORKER_RUNNING;
        pthread_cond_broadcast(&worker->changed);
    }
    pthread_mutex_unlock(&worker->lock);
    reader->in.failed = !instance;
    if (!instance || !restarted_after)
        return;
    worker->host->status_free(restarted_after);
    worker->host->log(THAL_LOG_INFO, "the Python worker of '%s' is running again",
                      worker->instance_info->name);
    requests_resume(worker);
    worker->host->instance_health(instance, THAL_HEALTH_UP, NULL);
}

static void on_failed(python_worker *worker, wire_reader *reader)
{
    const char *message = marshal_read_string(&reader->in);
    if (report_is_sound(worker, reader) && !worker->last_words)
        worker->last_words = worker->host->fail(THAL_INTERNAL, "%s", message);
}

static report_handler *const handlers[REPORT_COUNT] = {
    [REPORT_RESPOND] = requests_on_respond,
    [REPORT_RELEASE] = on_release,
    [REPORT_LOG] = on_log,
    [REPORT_IMPORTED] = on_imported,
    [REPORT_INITIALIZED] = on_initialized,
    [REPORT_FAILED] = on_failed,
    [REPORT_PROBED] = probe_on_answer,
    [REPORT_CALL] = calls_on_call,
    [REPORT_CALL_READ] = calls_on_read,
    [REPORT_CALL_CANCEL] = calls_on_cancel,
    [REPORT_CALL_ABANDON] = calls_on_abandon,
    [REPORT_IS_READY] = calls_on_is_ready,
    [REPORT_LOAD] = calls_on_load,
    [REPORT_UNLOAD] = calls_on_unload,
    [REPORT_SERIES_CREATE] = metrics_on_create,
    [REPORT_SERIES_ADD] = metrics_on_add,
    [REPORT_SERIES_SET] = metrics_on_set,
    [REPORT_SERIES_VALUE] = metrics_on_value,
    [REPORT_SERIES_CLOSE] = metrics_on_close,
    [REPORT_TRIM] = on_trim,
};

static bool read_each(python_worker *worker)
{
    for (;;) {
        thal_arena arena = {0};
        wire_reader reader = {
            .in.arena = &arena, .host = worker->host, .memory = &worker->process.memory};
        if (!channel_next(&worker->process.reports, &reader.in))
            return true;
        marshal_read_count(&reader.in);
        uint64_t kind = marshal_read_uint(&reader.in);
        reader.in.failed |= kind >= REPORT_COUNT;
        if (!reader.in.failed)
            handlers[kind](worker, &reader);
        wire_reader_finish(&reader);
        thal_arena_deinit(&arena);
        if (reader.in.failed)
            return false;
    }
}

bool worker_read_reports(python_worker *worker)
{
    worker->host->turn_begin();
    bool sound = read_each(worker);
    worker->host->turn_end();
    return sound;
}
