/* Responses are posted to the loop and wait there in order. One at a time becomes text: on the
 * loop, or in the compute pool if it is big, while those behind it wait.
 *
 * A streamed response lives until the socket has taken its event, so a slow reader congests the
 * request, and that pauses the model. The job is the context of every response, so it is answered
 * only after the final one, even when the outcome was known sooner.
 *
 * As on Triton, the first response fixes the status: 400 if it is an error, whatever its code,
 * and otherwise 200, even where a plain generate ends with an error for its body. */
#include "api/kserve/handlers.h"

#include "api/http/submit.h"
#include "api/kserve/codec.h"
#include "base/offload.h"
#include "request/retry.h"

/* One response as text. It lives in the response's arena. */
typedef struct event {
    thal_response *response;
    thal_text text;
    thal_chunk chunk;
} event;

/* Only the loop changes this, once the request is submitted. */
typedef struct generation {
    thal_http_job *job;
    bool streaming;
    thal_task end;           /* Posted after the final response. */
    thal_task_queue waiting; /* Of responses. */
    event *in_pool;
    bool answered; /* The stream has begun, or the one answer is in the job's text. */
    bool ended;
    thal_status error; /* Once set, responses are dropped. */
    thal_chunk error_event;
} generation;

static generation *state_of(thal_http_job *job)
{
    return (generation *)job->state;
}

static void advance(generation *self);

static thal_status plan_body(thal_http_job *job, thal_body_plan *plan)
{
    thal_view coding = job->headers.content_encoding;
    if (coding.size && !thal_view_is_any_case(coding, "identity"))
        return thal_fail(THAL_INVALID_ARG,
                         "Unsupported content-encoding '%.*s': generate takes only 'identity'; "
                         "send the JSON uncompressed",
                         THAL_VIEW(coding));
    plan->padding = THAL_BODY_PADDING;
    return THAL_OK;
}

static void give_up(generation *self, thal_status error)
{
    self->error = error;
    thal_request_cancel(self->job->request);
}

static thal_status refuse_count(const thal_http_job *job, const char *count)
{
    return thal_fail(THAL_INVALID_ARG,
                     "generate expects model to produce exactly 1 response, but '%s' gave %s; use "
                     "generate_stream, which takes any number",
                     job->request->body.model_name, count);
}

static void begin_stream(generation *self, int status)
{
    if (!self->answered)
        thal_http_job_begin_events(self->job, status);
    self->answered = true;
}

static void destroy_event(event *item)
{
    thal_text_deinit(&item->text);
    thal_response_destroy(item->response);
}

static void on_event_sent(thal_chunk *chunk)
{
    destroy_event(THAL_CONTAINER(chunk, event, chunk));
}

static void send_event(generation *self, event *item)
{
    begin_stream(self, item->response->body.error ? 400 : 200);
    item->chunk = (thal_chunk){.bytes = {item->text.data, item->text.size}, .done = on_event_sent};
    thal_exchange_write_chunk(self->job->exchange, &item->chunk);
}

/* Keeps only the text. A response that is kept could pause the model, which would then never end.
 */
static void keep_answer(generation *self, event *item)
{
    thal_http_job *job = self->job;
    self->answered = true;
    job->text = item->text;
    thal_http_job_charge_text(job, job->text.size);
    thal_response_destroy(item->response);
}

/* Why a plain generate cannot go on after this response, or THAL_OK. */
static thal_status judge_plain(const generation *self, const thal_response *response)
{
    if (response->body.error)
        return thal_fail(THAL_INVALID_ARG, "%s", thal_status_message(response->body.error));
    return self->answered ? refuse_count(self->job, "more") : THAL_OK;
}

/* Takes the event and `error`, which is THAL_OK if the response may be sent. */
static void deliver(generation *self, event *item, thal_status error)
{
    if (error || item->text.failed) {
        destroy_event(item);
        give_up(self, error ? error : thal_fail_memory());
    } else if (self->streaming) {
        send_event(self, item);
    } else {
        keep_answer(self, item);
    }
}

static void encode(event *item, bool streaming)
{
    thal_text_add(&item->text, streaming ? "data: " : "");
    thal_kserve_encode_generate(item->response, &item->text);
    thal_text_add(&item->text, streaming ? "\n\n" : "");
}

static void return_from_pool(thal_task *task)
{
    generation *self = state_of(thal_http_job_of(task));
    event *item = self->in_pool;
    self->in_pool = NULL;
    /* It passed in `take`, but the pool may have shed it since. */
    deliver(self, item, self->streaming ? THAL_OK : judge_plain(self, item->response));
    /* A stream's event counts as a chunk from here on. */
    thal_http_job_charge_text(self->job, self->job->text.size);
    advance(self);
}

static size_t encoding_work(const thal_response *response)
{
    return thal_kserve_json_output_size(response, (thal_kserve_reply_form){0});
}

/* The budget may have filled while the answer waited here. A decoupled model is paused instead. */
static void encode_in_pool(thal_task *task)
{
    thal_http_job *job = thal_http_job_of(task);
    event *item = state_of(job)->in_pool;
    if (!job->request->decoupled)
        thal_response_shed(item->response, thal_service_budget(job->server->service),
                           encoding_work(item->response));
    encode(item, state_of(job)->streaming);
    thal_http_job_charge_text(job, item->text.size);
    thal_http_job_post(job, return_from_pool);
}

static void take(generation *self, thal_response *response)
{
    event *item = THAL_ARENA_NEW(&response->arena, event, 1);
    if (!self->error && !self->streaming)
        self->error = judge_plain(self, response);
    if (self->error || !item) {
        give_up(self, self->error ? self->error : thal_fail_memory());
        thal_response_destroy(response);
        return;
    }
    item->response = response;
    if (thal_should_offload(THAL_WORK_TEXT, encoding_work(response))) {
        self->in_pool = item;
        thal_http_job_offload(self->job, encode_in_pool);
        return;
    }
    encode(item, self->streaming);
    deliver(self, item, THAL_OK);
}

static void finish_plain(generation *self)
{
    thal_http_job *job = self->job;
    if (self->error && self->answered)
        thal_exchange_fail(job->exchange, 200, self->error);
    else if (self->error)
        thal_http_job_fail(job, thal_retry_vet(job->request, self->error));
    else if (!self->answered)
        thal_exchange_fail(job->exchange, 200, refuse_count(job, "none"));
    else
        thal_http_job_reply(job, 200, "application/json");
}

static void keep_chunk(thal_chunk *chunk)
{
    (void)chunk;
}

/* The model's errors were sent as events, so `error` here can only be a lack of memory. */
static void finish_stream(generation *self)
{
    static const char text[] =
        "data: {\"error\":\"the server ran out of memory and ended the stream; retry later\"}\n\n";
    thal_exchange *exchange = self->job->exchange;
    begin_stream(self, !self->error ? 200 : thal_retry_allow(self->job->request) ? 503 : 500);
    if (self->error) {
        thal_status_free(self->error);
        self->error_event = (thal_chunk){.bytes = {text, sizeof text - 1}, .done = keep_chunk};
        thal_exchange_write_chunk(exchange, &self->error_event);
    }
    thal_exchange_end_stream(exchange);
}

static void advance(generation *self)
{
    for (thal_task *task; !self->in_pool && (task = thal_task_pop(&self->waiting));)
        take(self, THAL_CONTAINER(task, thal_response, task));
    if (!self->ended || self->in_pool)
        return;
    if (self->streaming)
        finish_stream(self);
    else
        finish_plain(self);
}

static void on_arrival(thal_task *task)
{
    thal_http_job *job = THAL_CONTAINER(task, thal_response, task)->request->context;
    thal_task_push(&state_of(job)->waiting, task);
    advance(state_of(job));
}

static void on_end(thal_task *task)
{
    generation *self = THAL_CONTAINER(task, generation, end);
    const thal_request *request = self->job->request;
    self->ended = true;
    /* A model that is not decoupled gives no response only when memory is short. */
    if (!request->decoupled && !self->answered && !self->in_pool && !self->error)
        self->error = thal_fail_memory();
    advance(self);
}

static void on_response(void *context, thal_response *response, bool final)
{
    thal_http_job *job = context;
    thal_loop *loop = thal_exchange_loop(job->exchange);
    if (response) {
        response->task.run = on_arrival;
        thal_loop_post(loop, &response->task);
    }
    if (final)
        thal_loop_post(loop, &state_of(job)->end);
}

static thal_status decode_for_model(void *context, const thal_config *config)
{
    thal_http_job *job = context;
    thal_kserve_body body = {job->body.buffer, job->body.bytes, job->body.size, job->body.size};
    return thal_kserve_decode_generate(&body, config, thal_service_budget(job->server->service),
                                       job->request);
}

static thal_status decode(thal_http_job *job)
{
    return thal_service_read_config_of(job->server->service, job->request, decode_for_model, job);
}

static void submit(thal_http_job *job)
{
    if (job->request && thal_request_is_cancelled(job->request))
        thal_http_job_fail(job, thal_fail(THAL_CANCELLED, "the client closed its connection"));
    else
        thal_http_submit(job, job->body.size);
}

static void submit_after_load(thal_task *task)
{
    submit(thal_http_job_of(task));
}

static void return_to_loop(thal_task *task)
{
    thal_http_job_post(thal_http_job_of(task), submit_after_load);
}

/* Waits for a model that is loaded on demand, since the body is decoded against its config. */
static void start(thal_http_job *job, bool streaming)
{
    *state_of(job) = (generation){.job = job, .streaming = streaming, .end.run = on_end};
    job->submission = (thal_http_submission){decode, on_response, THAL_INFER_STREAMING};
    job->task.run = return_to_loop;
    thal_request *request = job->request = thal_request_create();
    thal_status status =
        request ? thal_http_decode_segment(job->name, &request->arena, &request->body.model_name)
                : thal_fail_memory();
    if (status || !thal_service_await_model_of(job->server->service, request, &job->task))
        submit(job);
    thal_status_free(status);
}

static void start_plain(thal_http_job *job)
{
    start(job, false);
}

static void start_stream(thal_http_job *job)
{
    start(job, true);
}

const thal_http_handler thal_kserve_generate = {sizeof(generation), plan_body, start_plain, NULL};
const thal_http_handler thal_kserve_generate_stream = {sizeof(generation), plan_body, start_stream,
                                                       NULL};
