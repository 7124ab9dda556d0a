/* The routes that are operations of the service. */
#include "api/kserve/handlers.h"

#include "api/kserve/codec.h"
#include "base/checked.h"
#include "base/offload.h"

typedef struct operation_state {
    thal_http_job *job;
    thal_call call;
    size_t charged; /* For the copies of a large body. */
} operation_state;

static operation_state *state_of(thal_http_job *job)
{
    return (operation_state *)job->state;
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
    state_of(job)->charged = needed;
    return THAL_OK;
}

static thal_status read_request(thal_http_job *job, thal_arena *arena, thal_pb request)
{
    const thal_kserve_mapping *mapping = job->route->data;
    THAL_TRY(read_segment(job->name, arena, request, mapping->name_field));
    THAL_TRY(read_segment(job->version, arena, request, "version"));
    bool is_post = thal_view_is(thal_exchange_head(job->exchange)->method, "POST");
    if (mapping->read && job->body.size && is_post) {
        const thal_json *body;
        thal_json_limits limits = thal_kserve_json_limits(
            job->server->options.limits, thal_service_budget(job->server->service));
        THAL_TRY(make_room_for_tree(job, limits.budget));
        THAL_TRY(thal_json_parse_within(&limits, arena, job->body.bytes, job->body.size, &body));
        if (body->kind != THAL_JSON_OBJECT)
            return thal_fail(THAL_INVALID_ARG, "the body must be a JSON object or empty, not %s",
                             thal_json_describe(body).text);
        THAL_TRY(mapping->read(body, request));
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
    thal_http_job *job = thal_http_job_of(task);
    const thal_kserve_mapping *mapping = job->route->data;
    thal_call *call = &state_of(job)->call;
    if (mapping->verdict_field) {
        bool yes = !call->status && thal_pb_int(call->response, mapping->verdict_field);
        if (wants_json_verdict(job))
            thal_text_printf(&job->text, "{\"%s\":%s}", mapping->verdict_field,
                             yes ? "true" : "false");
        thal_http_job_reply(job, yes ? 200 : 400, "application/json");
        return;
    }
    thal_status error = call->status;
    call->status = THAL_OK;
    if (!error)
        thal_http_job_reply(job, 200, "application/json");
    else if (mapping->unknown_is_400 && thal_status_code(error) == THAL_NOT_FOUND)
        thal_exchange_fail(job->exchange, 400, error);
    else
        thal_http_job_fail(job, error);
}

static void on_done(thal_call *call)
{
    thal_http_job *job = THAL_CONTAINER(call, operation_state, call)->job;
    const thal_kserve_mapping *mapping = job->route->data;
    if (!call->status && mapping->write)
        mapping->write(call->response, &job->text);
    thal_http_job_post(job, answer);
}

static void start_call(thal_http_job *job)
{
    operation_state *self = state_of(job);
    thal_arena arena = {0};
    thal_status status = read_request(job, &arena, self->call.request);
    thal_arena_deinit(&arena);
    if (self->charged) { /* Only the call's copy is left. */
        thal_budget_refund(thal_service_budget(job->server->service),
                           self->charged - job->body.size);
        self->charged = job->body.size;
    }
    thal_http_job_drop_body(job);
    if (status)
        thal_http_job_fail_later(job, status);
    else
        thal_service_call(&self->call);
}

static void start_in_pool(thal_task *task)
{
    start_call(thal_http_job_of(task));
}

static thal_status plan_body(thal_http_job *job, thal_body_plan *plan)
{
    const thal_kserve_mapping *mapping = job->route->data;
    if (mapping->read && !mapping->takes_files)
        *plan = THAL_HTTP_SMALL_BODY;
    return THAL_OK;
}

static void start(thal_http_job *job)
{
    operation_state *self = state_of(job);
    self->job = job;
    thal_call_init(&self->call, job->server->service,
                   thal_service_operation(job->route->operation));
    self->call.done = on_done;
    if (thal_should_offload(THAL_WORK_TEXT, job->body.size))
        thal_http_job_offload(job, start_in_pool);
    else
        start_call(job);
}

static void finish(thal_http_job *job)
{
    operation_state *self = state_of(job);
    thal_call_deinit(&self->call);
    if (self->charged)
        thal_budget_refund(thal_service_budget(job->server->service), self->charged);
}

const thal_http_handler thal_kserve_operation = {sizeof(operation_state), plan_body, start, finish};
