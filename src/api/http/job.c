#include "api/http/job.h"

static int http_status(thal_code code)
{
    switch (code) {
    case THAL_NOT_FOUND:
        return 404;
    case THAL_INTERNAL:
        return 500;
    case THAL_UNSUPPORTED:
        return 501;
    case THAL_UNAVAILABLE:
        return 503;
    default:
        return 400;
    }
}

void thal_http_job_post(thal_http_job *job, void (*step)(thal_task *task))
{
    job->task.run = step;
    thal_loop_post(thal_exchange_loop(job->exchange), &job->task);
}

void thal_http_job_offload(thal_http_job *job, void (*step)(thal_task *task))
{
    job->task.run = step;
    thal_pool_submit(thal_service_compute_pool(job->server->service), &job->task);
}

void thal_http_job_fail(thal_http_job *job, thal_status error)
{
    thal_exchange_fail(job->exchange, http_status(thal_status_code(error)), error);
}

static void fail_on_loop(thal_task *task)
{
    thal_http_job *job = thal_http_job_of(task);
    thal_http_job_fail(job, job->status);
}

void thal_http_job_fail_later(thal_http_job *job, thal_status error)
{
    job->status = error;
    thal_http_job_post(job, fail_on_loop);
}

void thal_http_job_reply(thal_http_job *job, int status, const char *content_type)
{
    if (job->text.failed) {
        thal_http_job_fail(job, thal_fail_memory());
        return;
    }
    if (job->text.size)
        thal_exchange_add_header(job->exchange, "Content-Type", content_type);
    uv_buf_t pieces[2] = {[1] = {.base = job->text.data, .len = job->text.size}};
    thal_exchange_reply(job->exchange, status, pieces, job->text.size ? 2 : 1,
                        job->text.size - job->text_charged);
}

void thal_http_job_begin_events(thal_http_job *job, int status)
{
    thal_exchange *exchange = job->exchange;
    thal_exchange_add_header(exchange, "Content-Type", "text/event-stream; charset=utf-8");
    thal_exchange_add_header(exchange, "Cache-Control", "no-cache, no-transform");
    thal_exchange_add_header(exchange, "X-Accel-Buffering", "no");
    thal_exchange_begin_stream(exchange, status);
}

void thal_http_job_charge_text(thal_http_job *job, size_t size)
{
    thal_budget *budget = thal_service_budget(job->server->service);
    if (size > job->text_charged)
        thal_budget_force(budget, size - job->text_charged);
    else if (size < job->text_charged)
        thal_budget_refund(budget, job->text_charged - size);
    job->text_charged = size;
}

void thal_http_job_drop_body(thal_http_job *job)
{
    thal_buffer_release(job->body.buffer);
    job->body = (thal_exchange_body){0};
}

void thal_http_job_finish(thal_http_job *job)
{
    thal_http_job_drop_body(job);
    thal_text_deinit(&job->text);
    if (job->text_charged)
        thal_http_job_charge_text(job, 0);
    thal_request_release(job->request);
}
