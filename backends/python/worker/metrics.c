/* A model's own Prometheus series. The process names each by its place in the worker's array. */
#include "worker.h"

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

static bool find_place(python_worker *worker, size_t *out_place)
{
    for (*out_place = 0; *out_place < worker->metric_count; ++*out_place) {
        if (!worker->metrics[*out_place])
            return true;
    }
    thal_metric **series = worker->metric_count < MOST_SERIES
                               ? reallocarray(worker->metrics, *out_place + 1, sizeof(void *))
                               : NULL;
    if (!series)
        return false;
    series[worker->metric_count++] = NULL;
    worker->metrics = series;
    return true;
}

void metrics_on_create(python_worker *worker, wire_reader *reader)
{
    const thal_host *host = worker->host;
    uint64_t question = marshal_read_uint(&reader->in);
    thal_metric_spec spec;
    read_spec(&reader->in, &spec);
    if (!report_is_sound(worker, reader))
        return;
    size_t place;
    thal_status error = find_place(worker, &place)
                            ? host->metric_create(host, &spec, &worker->metrics[place])
                            : worker_fail_memory(host);
    worker_answer(worker, question, error, (double)place);
}

static thal_metric **read_series(python_worker *worker, marshal_reader *in)
{
    uint64_t place = marshal_read_uint(in);
    in->failed = in->failed || place >= worker->metric_count || !worker->metrics[place];
    return in->failed ? NULL : &worker->metrics[place];
}

static void update(python_worker *worker, wire_reader *reader,
                   thal_status (*change)(thal_metric *metric, double value))
{
    const thal_host *host = worker->host;
    thal_metric **series = read_series(worker, &reader->in);
    double value = marshal_read_double(&reader->in);
    thal_status error =
        series && report_is_sound(worker, reader) ? change(*series, value) : THAL_OK;
    if (error)
        host->log(THAL_LOG_WARNING, "model '%s': %s", worker->model->info->name,
                  host->status_message(error));
    host->status_free(error);
}

void metrics_on_add(python_worker *worker, wire_reader *reader)
{
    update(worker, reader, worker->host->metric_add);
}

void metrics_on_set(python_worker *worker, wire_reader *reader)
{
    update(worker, reader, worker->host->metric_set);
}

void metrics_on_value(python_worker *worker, wire_reader *reader)
{
    uint64_t question = marshal_read_uint(&reader->in);
    thal_metric **series = read_series(worker, &reader->in);
    if (series && report_is_sound(worker, reader))
        worker_answer(worker, question, THAL_OK, worker->host->metric_value(*series));
}

void metrics_on_close(python_worker *worker, wire_reader *reader)
{
    thal_metric **series = read_series(worker, &reader->in);
    if (series && report_is_sound(worker, reader)) {
        worker->host->metric_destroy(*series);
        *series = NULL;
    }
}

void metrics_close_all(python_worker *worker)
{
    for (size_t i = 0; i < worker->metric_count; i++) {
        if (worker->metrics[i])
            worker->host->metric_destroy(worker->metrics[i]);
    }
    free(worker->metrics);
    worker->metrics = NULL;
    worker->metric_count = 0;
}
