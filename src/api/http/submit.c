#include "api/http/submit.h"

#include "api/http/routes.h"
#include "base/offload.h"

static thal_status forward_headers(thal_http_job *job)
{
    const thal_forward *forward = job->server->forward;
    thal_view headers = thal_exchange_head(job->exchange)->headers;
    for (thal_view name, value; forward && thal_http1_next_header(&headers, &name, &value);) {
        if (thal_auth_is_secret(job->server->options.auth, name))
            continue;
        THAL_TRY(thal_forward_header(forward, name, value, job->request));
    }
    return THAL_OK;
}

static void set_trace_origin(thal_http_job *job)
{
    thal_view parent = {"", 0};
    thal_view state = {"", 0};
    thal_view headers = thal_exchange_head(job->exchange)->headers;
    for (thal_view name, value; thal_http1_next_header(&headers, &name, &value);) {
        if (thal_view_is_any_case(name, "traceparent"))
            parent = value;
        else if (thal_view_is_any_case(name, "tracestate"))
            state = value;
    }
    thal_trace_set_origin(job->request, THAL_TRACE_HTTP, parent, state);
}

static thal_status decode(thal_http_job *job)
{
    thal_request *request = job->request;
    THAL_TRY(thal_http_decode_segment(job->name, &request->arena, &request->body.model_name));
    THAL_TRY(thal_service_parse_version(job->version.data, job->version.size,
                                        &request->body.model_version));
    THAL_TRY(job->submission.decode(job));
    thal_http_job_drop_body(job);
    if (thal_tracer_is_on(job->server->tracer))
        set_trace_origin(job);
    return forward_headers(job);
}

static void submit(thal_http_job *job)
{
    job->request->on_response = job->submission.on_response;
    job->request->context = job;
    thal_status status =
        thal_service_infer(job->server->service, job->request, job->submission.flags);
    if (status)
        thal_http_job_fail_later(job, status);
}

static void submit_in_pool(thal_task *task)
{
    /* The loop may finish the job before the service has returned. */
    thal_request *request = thal_http_job_of(task)->request;
    thal_request_retain(request);
    submit(thal_http_job_of(task));
    thal_request_release(request);
}

static void decode_in_pool(thal_task *task)
{
    thal_http_job *job = thal_http_job_of(task);
    thal_status status = thal_request_is_cancelled(job->request)
                             ? thal_fail(THAL_CANCELLED, "the client closed its connection")
                             : decode(job);
    if (status)
        thal_http_job_fail_later(job, status);
    else
        submit_in_pool(task);
}

void thal_http_submit(thal_http_job *job, size_t decoding_work)
{
    if (!job->request)
        job->request = thal_request_create();
    if (!job->request) {
        thal_http_job_fail(job, thal_fail_memory());
        return;
    }
    job->request->limits = job->server->options.limits;
    job->request->may_hang_up = true;
    if (thal_should_offload(THAL_WORK_TEXT, decoding_work)) {
        thal_http_job_offload(job, decode_in_pool);
        return;
    }
    thal_status status = decode(job);
    if (status)
        thal_http_job_fail(job, status);
    else if (thal_service_should_offload(job->server->service, job->request, job->submission.flags))
        thal_http_job_offload(job, submit_in_pool);
    else
        submit(job);
}
