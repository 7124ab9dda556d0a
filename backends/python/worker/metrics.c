#include "metrics.h"

#include <stdlib.h>

enum {
    MOST_SERIES = 1 << 20
};

static void read_spec(marshal_reader *in, thal_metric_spec *spec)
{
    spec->name = marshal_read_string(in);
    spec->help = marshal_read_string(in);
    uint64_t kind = marshal_read_uint(in);
    in->failed |= kind > THAL_METRIC_HISTOGRAM;
    spec->kind = in->failed ? THAL_METRIC_COUNTER : (thal_metric_kind)kind;
    thal_pair *labels = marshal_read_array(in, sizeof *labels, &spec->label_count);
    for (size_t i = 0; i < spec->label_count && !in->failed; i++) {
        marshal_expect(in, 2);
        labels[i].key = marshal_read_string(in);
        labels[i].value = marshal_read_string(in);
    }
    double *buckets = marshal_read_array(in, sizeof *buckets, &spec->bucket_count);
    for (size_t i = 0; i < spec->bucket_count; i++)
        buckets[i] = marshal_read_double(in);
    spec->labels = labels;
    spec->buckets = buckets;
}

static bool find_free_index(python_metrics *metrics, size_t *out_index)
{
    for (*out_index = 0; *out_index < metrics->count; ++*out_index) {
        if (!metrics->series[*out_index])
            return true;
    }
    thal_metric **series = metrics->count < MOST_SERIES
                               ? reallocarray(metrics->series, *out_index + 1, sizeof(void *))
                               : NULL;
    if (!series)
        return false;
    series[metrics->count++] = NULL;
    metrics->series = series;
    return true;
}

void metrics_on_create(python_metrics *metrics, wire_reader *reader)
{
    python_connection *connection = metrics->connection;
    const thal_host *host = connection->host;
    uint64_t question = marshal_read_uint(&reader->in);
    thal_metric_spec spec;
    read_spec(&reader->in, &spec);
    if (!connection_end_report(connection, reader))
        return;
    size_t index;
    thal_status error = find_free_index(metrics, &index)
                            ? host->metric_create(host, &spec, &metrics->series[index])
                            : python_fail_memory(host);
    connection_answer(connection, question, error, (double)index);
}

static thal_metric **read_series(python_metrics *metrics, marshal_reader *in)
{
    uint64_t index = marshal_read_uint(in);
    in->failed = in->failed || index >= metrics->count || !metrics->series[index];
    return in->failed ? NULL : &metrics->series[index];
}

void metrics_on_update(python_metrics *metrics, wire_reader *reader,
                       thal_status (*change)(thal_metric *metric, double value))
{
    python_connection *connection = metrics->connection;
    const thal_host *host = connection->host;
    thal_metric **series = read_series(metrics, &reader->in);
    double value = marshal_read_double(&reader->in);
    thal_status error =
        series && connection_end_report(connection, reader) ? change(*series, value) : THAL_OK;
    if (error)
        host->log(THAL_LOG_WARNING, "model '%s': %s", connection->model->info->name,
                  host->status_message(error));
    host->status_free(error);
}

void metrics_on_value(python_metrics *metrics, wire_reader *reader)
{
    python_connection *connection = metrics->connection;
    uint64_t question = marshal_read_uint(&reader->in);
    thal_metric **series = read_series(metrics, &reader->in);
    if (series && connection_end_report(connection, reader))
        connection_answer(connection, question, THAL_OK, connection->host->metric_value(*series));
}

void metrics_on_close(python_metrics *metrics, wire_reader *reader)
{
    thal_metric **series = read_series(metrics, &reader->in);
    if (series && connection_end_report(metrics->connection, reader)) {
        metrics->connection->host->metric_destroy(*series);
        *series = NULL;
    }
}

void metrics_close_all(python_metrics *metrics)
{
    for (size_t i = 0; i < metrics->count; i++) {
        if (metrics->series[i])
            metrics->connection->host->metric_destroy(metrics->series[i]);
    }
    free(metrics->series);
    metrics->series = NULL;
    metrics->count = 0;
}
