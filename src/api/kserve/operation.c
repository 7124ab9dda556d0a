#include "api/kserve/operation.h"

#include "api/http/submit.h"
#include "base/checked.h"
#include "base/offload.h"

#include <stdlib.h>

/* `call` comes first, so that the job can free the pair through it. */
typedef struct job_call {
    thal_call call;
    thal_http_job *job;
} job_call;

void thal_http_write_config(thal_pb response, thal_text *out_text)
{
    thal_pb_write_json(thal_pb_child(response, "config"), out_text);
}

thal_status thal_http_read_index(const thal_json *body, thal_pb request)
{
    const thal_json *ready = thal_json_member(body, "ready");
    if (ready && ready->kind != THAL_JSON_BOOL)
        return thal_fail(THAL_INVALID_ARG, "'ready' must be true or false, not %s",
                         thal_json_describe(ready).text);
    thal_pb_set_int(request, "ready", ready && ready->as.boolean);
    return THAL_OK;
}

void thal_http_write_index(thal_pb response, thal_text *out_text)
{
    static const char *const fields[] = {"name", "version", "state", "reason"};
    thal_text_add(out_text, "[");
    for (size_t i = 0; i < thal_pb_count(response, "models"); i++) {
        thal_pb model = thal_pb_child_at(response, "models", i);
        thal_text_add(out_text, i ? ",{" : "{");
        for (size_t j = 0; j < THAL_COUNT(fields); j++) {
            thal_view value = thal_pb_view(model, fields[j]);
            if (j && !value.size)
                continue;
            thal_text_printf(out_text, "%s\"%s\":", j ? "," : "", fields[j]);
            thal_text_add_json_string(out_text, value.data, value.size);
        }
        thal_text_add(out_text, "}");
    }
    thal_text_add(out_text, "]");
}

static thal_status read_segment(thal_view segment, thal_arena *arena, thal_pb request,
                                const char *field)
{
    const char *text;
    if (!segment.size)
        return THAL_OK;
    THAL_TRY(thal_http_decode_segment(segment, arena, &text));
    thal_pb_set_string(request, field, text);
    return THAL_OK;
}

/* A tree takes far more memory than its text, so a large body must be mostly strings. Those are
 * copied three times: for the parser, into the tree and into the call. */
static thal_status make_room_for_tree(thal_http_job *job, thal_budget *budget)
{
    enum {
        MOST_MARKS = 1 << 20,
        COPIES = 3,
        BYTES_PER_MARK = 4 * sizeof(thal_json), /* Arrays double, and their old copies stay. */
    };
    const char *text = job->body.bytes;
    size_t size = job->body.size;
    if (size <= THAL_HTTP_LARGEST_SMALL_BODY)
        return THAL_OK;
    size_t marks = 0;
    for (size_t i = 0; i < size; i++)
        marks += text[i] == ',' || text[i] == '[' || text[i] == '{';
    if (marks > MOST_MARKS)
        return thal_fail(THAL_INVALID_ARG,
                         "the body has more than %d JSON values; send each file as "
                         "one base64 string",
                         MOST_MARKS);
    size_t needed = COPIES * size + BYTES_PER_MARK * marks;
    THAL_TRY(thal_budget_charge(budget, needed));
    job->charged = needed;
    return THAL_OK;
}

static thal_status read_request(thal_http_job *job, thal_arena *arena, thal_pb request)
{
    THAL_TRY(read_segment(job->name, arena, request, job->route->name_field));
    THAL_TRY(read_segment(job->version, arena, request, "version"));
    bool is_post = thal_view_is(thal_exchange_head(job->exchange)->method, "POST");
    if (job->route->read && job->body.size && is_post) {
        const thal_json *body;
        thal_json_limits limits = thal_http_json_limits(job->server->options.limits,
                                                        thal_service_budget(job->server->service));
        THAL_TRY(make_room_for_tree(job, limits.budget));
        THAL_TRY(thal_json_parse_within(&limits, arena, job->body.bytes, job->body.size, &body));
        if (body->kind != THAL_JSON_OBJECT)
            return thal_fail(THAL_INVALID_ARG, "the body must be a JSON object or empty, not %s",
                             thal_json_describe(body).text);
        THAL_TRY(job->route->read(body, request));
    }
    return request.store->failed ? thal_fail_memory() : THAL_OK;
}

/* Scripts for Triton count on an empty body, as in `curl -s -w %{http_code}`. KServe's SDK needs
 * JSON but does not ask for it, so it is known by its HTTP library. */
static bool wants_json_verdict(const thal_http_job *job)
{
    thal_view lines = thal_exchange_head(job->exchange)->headers;
    for (thal_view name, value; thal_http1_next_header(&lines, &name, &value);) {
        if (thal_view_is_any_case(name, "accept") &&
            thal_view_is_any_case(value, "application/json"))
            return true;
        if (thal_view_is_any_case(name, "user-agent") &&
            thal_view_is(thal_http1_split(&value, '/'), "python-httpx"))
            return true;
    }
    return false;
}

static void answer(thal_task *task)
{
    thal_http_job *job = THAL_CONTAINER(task, thal_http_job, task);
    const thal_http_route *route = job->route;
    thal_call *call = job->call;
    if (route->verdict_field) {
        bool yes = !call->status && thal_pb_int(call->response, route->verdict_field);
        if (wants_json_verdict(job))
            thal_text_printf(&job->text, "{\"%s\":%s}", route->verdict_field,
                             yes ? "true" : "false");
        thal_http_job_reply(job, yes ? 200 : 400, "application/json");
        return;
    }
    thal_status error = call->status;
    call->status = THAL_OK;
    if (!error)
        thal_http_job_reply(job, 200, "application/json");
    else if (route->unknown_is_400 && thal_status_code(error) == THAL_NOT_FOUND)
        thal_exchange_fail(job->exchange, 400, error);
    else
        thal_http_job_fail(job, error);
}

static void on_done(thal_call *call)
{
    thal_http_job *job = THAL_CONTAINER(call, job_call, call)->job;
    if (!call->status && job->route->write)
        job->route->write(call->response, &job->text);
    thal_http_job_post(job, answer);
}

static thal_status prepare_call(thal_http_job *job)
{
    const thal_operation *operation = thal_service_operation(job->route->operation);
    if (!operation)
        return thal_fail(THAL_UNSUPPORTED, "this server does not offer %s", job->route->operation);
    job_call *pair = malloc(sizeof *pair);
    if (!pair)
        return thal_fail_memory();
    pair->job = job;
    job->call = &pair->call;
    thal_call_init(job->call, job->server->service, operation);
    job->call->done = on_done;

    thal_arena arena = {0};
    thal_status status = read_request(job, &arena, job->call->request);
    thal_arena_deinit(&arena);
    if (job->charged) { /* Only the call's copy is left. */
        thal_budget_refund(thal_service_budget(job->server->service),
                           job->charged - job->body.size);
        job->charged = job->body.size;
    }
    thal_http_job_drop_body(job);
    return status;
}

static void start_call(thal_http_job *job)
{
    thal_status status = prepare_call(job);
    if (status)
        thal_http_job_fail_later(job, status);
    else
        thal_service_call(job->call);
}

static void start_in_pool(thal_task *task)
{
    start_call(thal_http_job_of(task));
}

void thal_http_start_operation(thal_http_job *job)
{
    if (thal_should_offload(THAL_WORK_TEXT, job->body.size))
        thal_http_job_offload(job, start_in_pool);
    else
        start_call(job);
}

static void answer_metrics(thal_task *task)
{
    thal_http_job_reply(THAL_CONTAINER(task, thal_http_job, task), 200,
                        "text/plain; version=0.0.4; charset=utf-8");
}

static void write_metrics(thal_task *task)
{
    thal_http_job *job = THAL_CONTAINER(task, thal_http_job, task);
    thal_metrics_write(thal_service_metrics(job->server->service), &job->text);
    thal_http_job_post(job, answer_metrics);
}

void thal_http_start_metrics(thal_http_job *job)
{
    job->task.run = write_metrics;
    thal_pool_submit(job->server->metrics_pool, &job->task);
}
