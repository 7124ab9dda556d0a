#include "worker.h"

#include "python/protocol.h"

int worker_init(python_worker *worker, const python_model *model)
{
    python_connection *connection = &worker->connection;
    *worker = (python_worker){.probe.connection = connection, .metrics.connection = connection};
    requests_init(&worker->requests, connection);
    worker->answers.requests = &worker->requests;
    calls_init(&worker->calls, connection);
    return connection_init(connection, model);
}

void worker_deinit(python_worker *worker)
{
    requests_deinit(&worker->requests);
    thal_arena_deinit(&worker->import.arena);
    connection_deinit(&worker->connection);
}

static void on_release(python_connection *connection, wire_reader *reader)
{
    uint64_t block = marshal_read_uint(&reader->in);
    if (connection_end_report(connection, reader))
        reader->in.failed = !memory_release(&connection->process.memory, block);
}

static void on_trim(python_connection *connection, wire_reader *reader)
{
    uint64_t extent = marshal_read_uint(&reader->in);
    if (!connection_end_report(connection, reader))
        return;
    memory_trim_outbound(&connection->process.memory, extent);
    connection_release_outbound(connection);
}

static void on_log(python_connection *connection, wire_reader *reader)
{
    uint64_t level = marshal_read_uint(&reader->in);
    const char *message = marshal_read_string(&reader->in);
    if (connection_end_report(connection, reader))
        connection->host->log(level < THAL_LOG_VERBOSE ? (thal_log_level)level : THAL_LOG_VERBOSE,
                              "%s", message);
}

static void on_initialized(python_worker *worker, wire_reader *reader)
{
    python_connection *connection = &worker->connection;
    bool has_readiness_check = marshal_read_bool(&reader->in);
    const python_model *model = connection->model;
    connection->may_prefetch = marshal_read_bool(&reader->in) && !model->execution_limit_ns;
    if (!connection_end_report(connection, reader))
        return;
    pthread_mutex_lock(&connection->lock);
    thal_instance *instance = connection->instance;
    thal_status restarted_after = connection->failure;
    if (instance) {
        connection->failure = THAL_OK;
        worker->probe.is_defined = has_readiness_check;
        connection->state = WORKER_RUNNING;
        pthread_cond_broadcast(&connection->changed);
    }
    pthread_mutex_unlock(&connection->lock);
    reader->in.failed = !instance;
    if (!instance || !restarted_after)
        return;
    connection->host->status_free(restarted_after);
    connection->host->log(THAL_LOG_INFO, "the Python worker of '%s' is running again",
                          connection->instance_info->name);
    requests_resume(&worker->requests);
    connection->host->instance_health(instance, THAL_HEALTH_UP, NULL);
}

static void on_failed(python_worker *worker, wire_reader *reader)
{
    python_connection *connection = &worker->connection;
    const char *message = marshal_read_string(&reader->in);
    if (connection_end_report(connection, reader) && !worker->exit_reason)
        worker->exit_reason = connection->host->fail(THAL_INTERNAL, "%s", message);
}

static void dispatch(python_worker *worker, uint64_t kind, wire_reader *reader)
{
    switch (kind) {
    case REPORT_RESPOND:
        requests_on_respond(&worker->requests, reader);
        break;
    case REPORT_RELEASE:
        on_release(&worker->connection, reader);
        break;
    case REPORT_TRIM:
        on_trim(&worker->connection, reader);
        break;
    case REPORT_LOG:
        on_log(&worker->connection, reader);
        break;
    case REPORT_IMPORTED:
        startup_on_imported(&worker->connection, reader, &worker->import);
        break;
    case REPORT_INITIALIZED:
        on_initialized(worker, reader);
        break;
    case REPORT_FAILED:
        on_failed(worker, reader);
        break;
    case REPORT_PROBED:
        probe_on_answer(&worker->probe, reader);
        break;
    case REPORT_CALL:
        calls_on_call(&worker->calls, reader);
        break;
    case REPORT_CALL_READ:
        calls_on_read(&worker->calls, reader);
        break;
    case REPORT_CALL_CANCEL:
        calls_on_cancel(&worker->calls, reader);
        break;
    case REPORT_CALL_ABANDON:
        calls_on_abandon(&worker->calls, reader);
        break;
    case REPORT_IS_READY:
    case REPORT_LOAD:
    case REPORT_UNLOAD:
        calls_on_question(&worker->calls, reader, (int)kind);
        break;
    case REPORT_SERIES_CREATE:
        metrics_on_create(&worker->metrics, reader);
        break;
    case REPORT_SERIES_ADD:
        metrics_on_update(&worker->metrics, reader, reader->host->metric_add);
        break;
    case REPORT_SERIES_SET:
        metrics_on_update(&worker->metrics, reader, reader->host->metric_set);
        break;
    case REPORT_SERIES_VALUE:
        metrics_on_value(&worker->metrics, reader);
        break;
    case REPORT_SERIES_CLOSE:
        metrics_on_close(&worker->metrics, reader);
        break;
    default:
        reader->in.failed = true;
    }
}

static bool read_each(python_worker *worker)
{
    python_connection *connection = &worker->connection;
    for (;;) {
        thal_arena arena = {0};
        wire_reader reader = {
            .in.arena = &arena, .host = connection->host, .memory = &connection->process.memory};
        if (!channel_next(&connection->process.reports, &reader.in))
            return true;
        marshal_read_count(&reader.in);
        uint64_t kind = marshal_read_uint(&reader.in);
        if (!reader.in.failed)
            dispatch(worker, kind, &reader);
        wire_reader_finish(&reader);
        thal_arena_deinit(&arena);
        if (reader.in.failed)
            return false;
    }
}

bool worker_read_reports(python_worker *worker)
{
    python_connection *connection = &worker->connection;
    connection->host->turn_begin();
    bool sound = read_each(worker);
    connection->host->turn_end();
    return sound;
}
