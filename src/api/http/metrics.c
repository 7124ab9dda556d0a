#include "api/http/metrics.h"

static void answer_metrics(thal_task *task)
{
    thal_http_job_reply(thal_http_job_of(task), 200, "text/plain; version=0.0.4; charset=utf-8");
}

static void write_metrics(thal_task *task)
{
    thal_http_job *job = thal_http_job_of(task);
    thal_metrics_write(thal_service_metrics(job->server->service), &job->text);
    thal_http_job_post(job, answer_metrics);
}

static void start(thal_http_job *job)
{
    job->task.run = write_metrics;
    thal_pool_submit(job->server->metrics_pool, &job->task);
}

const thal_http_handler thal_http_metrics = {.start = start};
