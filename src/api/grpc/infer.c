/* ModelInfer and ModelStreamInfer. A unary call is a stream of one inference.
 *
 * Responses come on any thread and are posted to the call's loop. There, those of a decoupled model
 * leave at once. Any other answer waits until the earlier ones have left. */
#include "api/grpc/methods.h"

#include "api/grpc/codec.h"
#include "base/checked.h"
#include "request/retry.h"

#include <stdlib.h>

/* One request and its answers. */
typedef struct inference {
    thal_grpc_call *call;
    thal_link link;
    thal_request *request;
    thal_task final_task; /* Carries a completion that has no response. */
    thal_task decoupled_task;

    /* These belong to the compute pool until the inference is `settled`. */
    thal_grpc_message message;
    bool wants_empty_final;
    thal_status refusal; /* Why it never reached a queue. */

    size_t size;
    bool settled; /* It has been queued or refused. */
    bool complete;
    bool decoupled;
    thal_response *response; /* Waiting for its turn. */
} inference;

/* The call's state, from its first message on. */
typedef struct pipeline {
    thal_link inferences; /* In the order of arrival. */
    bool retiring;
} pipeline;

static pipeline *open_pipeline(thal_grpc_call *call)
{
    if (call->state)
        return call->state;
    pipeline *self = call->state = malloc(sizeof *self);
    if (self) {
        self->retiring = false;
        thal_list_init(&self->inferences);
    }
    return self;
}

static bool is_idle(const thal_grpc_call *call)
{
    const pipeline *all = call->state;
    return !all || thal_list_is_empty(&all->inferences);
}

static bool is_streamed(const thal_grpc_call *call)
{
    return call->method->client_streams;
}

/* Takes the answer's response. */
static thal_status try_to_send(thal_grpc_call *call, const thal_grpc_answer *answer)
{
    thal_grpc_reply *reply = call->over ? NULL : thal_grpc_call_create_reply(call);
    if (!reply) {
        thal_response_destroy(answer->response);
        return THAL_OK;
    }
    reply->response = answer->response;
    reply->compressible = true;
    thal_status status =
        thal_grpc_encode_infer(answer, &reply->text, &reply->pieces, &reply->piece_count);
    if (status)
        thal_grpc_reply_destroy(reply);
    else
        thal_grpc_call_send(call, reply);
    return status;
}

static void send_answer(const inference *self, thal_grpc_answer answer)
{
    thal_grpc_call *call = self->call;
    answer.streamed = is_streamed(call);
    thal_status status = thal_retry_vet(self->request, try_to_send(call, &answer));
    if (status && answer.streamed && !call->metadata.errors_end_stream) {
        thal_status cause = status;
        answer.response = NULL;
        answer.error = thal_status_message(cause);
        status = try_to_send(call, &answer);
        thal_status_free(cause);
    }
    if (status || !answer.streamed)
        thal_grpc_call_finish(call, status);
}

/* Takes the response, which is NULL for a decoupled model's bare completion. */
static void send_response(inference *self, thal_response *response, bool final)
{
    thal_grpc_call *call = self->call;
    const thal_request_body *body = &self->request->body;
    thal_status error = response ? response->body.error : THAL_OK;
    if (error && (!is_streamed(call) || call->metadata.errors_end_stream)) {
        thal_grpc_call_finish(call, thal_status_clone(error));
        thal_response_destroy(response);
        return;
    }
    send_answer(self, (thal_grpc_answer){.from_model = true,
                                         .final = final,
                                         .error = error ? thal_status_message(error) : NULL,
                                         .id = body->id,
                                         .model_name = body->model_name,
                                         .model_version = body->model_version,
                                         .response = response});
}

static void send_refusal(inference *self, thal_status refusal)
{
    const char *id = self->request->body.id;
    if (!is_streamed(self->call)) {
        thal_grpc_call_finish(self->call, refusal);
        return;
    }
    /* tritonclient shows only the message, which must therefore say whose it is. */
    if (*id)
        refusal = thal_status_prefix(refusal, "request '%.200s'", id);
    send_answer(self, (thal_grpc_answer){.error = thal_status_message(refusal), .id = id});
    thal_status_free(refusal);
}

static void retire(inference *self)
{
    thal_grpc_call *call = self->call;
    size_t size = self->size;
    thal_list_remove(&self->link);
    if (self->response && self->response->is_refusal) {
        self->refusal = thal_status_clone(self->response->body.error);
        thal_response_destroy(self->response);
    }
    if (self->refusal)
        send_refusal(self, self->refusal);
    else if (self->response)
        send_response(self, self->response, true);
    else if (!self->decoupled)
        send_refusal(self, thal_retry_vet(self->request, thal_fail_memory()));
    thal_request_release(self->request);
    free(self);
    if (call->half_closed && is_idle(call))
        thal_grpc_call_finish(call, THAL_OK);
    thal_grpc_call_remove_load(call, size);
}

/* The first inference that has ended, unless an earlier one must answer before it. */
static inference *next_to_retire(pipeline *all)
{
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): retiring unlinks each one before freeing it.
    THAL_LIST_EACH (link, &all->inferences) {
        inference *each = THAL_CONTAINER(link, inference, link);
        if (each->settled && each->complete)
            return each;
        if (!each->decoupled)
            break;
    }
    return NULL;
}

/* Retiring may let more messages in, which may be refused and come back here. */
static void advance(thal_grpc_call *call)
{
    pipeline *all = call->state;
    if (all->retiring)
        return;
    thal_grpc_call_retain(call);
    all->retiring = true;
    for (inference *each; (each = next_to_retire(all));)
        retire(each);
    all->retiring = false;
    thal_grpc_call_release(call);
}

static void conclude(inference *self)
{
    if (!self->settled || !self->complete)
        return;
    if (self->decoupled)
        retire(self);
    else
        advance(self->call);
}

static void receive(inference *self, thal_response *response, bool final)
{
    self->decoupled = self->request->decoupled;
    if (!self->decoupled)
        self->response = response;
    else if (response || self->wants_empty_final)
        send_response(self, response, final);
    self->complete = final;
    conclude(self);
}

static void receive_response(thal_task *task)
{
    thal_response *response = THAL_CONTAINER(task, thal_response, task);
    receive(response->request->context, response, response->final);
}

static void receive_completion(thal_task *task)
{
    receive(THAL_CONTAINER(task, inference, final_task), NULL, true);
}

/* Its model has been loaded and is decoupled, so later answers need not wait for it. */
static void receive_decoupled(thal_task *task)
{
    inference *self = THAL_CONTAINER(task, inference, decoupled_task);
    self->decoupled = true;
    advance(self->call);
}

static void on_response(void *context, thal_response *response, bool final)
{
    inference *self = context;
    if (!response && !final) {
        self->decoupled_task.run = receive_decoupled;
        thal_loop_post(self->call->loop, &self->decoupled_task);
        return;
    }
    thal_task *task = response ? &response->task : &self->final_task;
    task->run = response ? receive_response : receive_completion;
    thal_loop_post(self->call->loop, task);
}

static thal_status read_request(inference *self)
{
    const thal_grpc_call *call = self->call;
    THAL_TRY(thal_grpc_decode_infer(&self->message, call->server->budget, self->request,
                                    &self->wants_empty_final));
    if (thal_tracer_is_on(call->server->tracer))
        thal_trace_set_origin(self->request, THAL_TRACE_GRPC, call->metadata.traceparent,
                              call->metadata.tracestate);
    for (size_t i = 0; i < call->metadata.forwarded_count; i++) {
        const thal_pair *pair = &call->metadata.forwarded[i];
        THAL_TRY(thal_forward_header(call->server->forward, thal_view_of(pair->key),
                                     thal_view_of(pair->value), self->request));
    }
    return THAL_OK;
}

static void decode(inference *self)
{
    self->refusal = read_request(self);
    thal_buffer_release(self->message.buffer);
    self->message.buffer = NULL;
}

/* On any thread. */
static void submit(thal_grpc_call *call, void *context)
{
    inference *self = context;
    if (self->message.buffer)
        decode(self);
    if (!self->refusal)
        self->refusal = thal_service_infer(
            call->server->service, self->request,
            is_streamed(call) ? THAL_INFER_STREAMING | THAL_INFER_TELL_DECOUPLED : 0);
}

static void settle(thal_grpc_call *call, void *context)
{
    inference *self = context;
    if (call->access)
        thal_grpc_call_note_request(call, &self->request->body);
    self->settled = true;
    if (self->refusal)
        self->complete = true;
    else
        self->decoupled = self->request->decoupled;
    conclude(self);
}

static void on_message(thal_grpc_call *call, thal_grpc_message message)
{
    pipeline *all = open_pipeline(call);
    inference *self = all ? malloc(sizeof *self) : NULL;
    thal_request *request = self ? thal_request_create() : NULL;
    if (!request) {
        free(self);
        thal_buffer_release(message.buffer);
        thal_grpc_call_finish(call, thal_fail_memory());
        return;
    }
    *self = (inference){
        .call = call, .request = request, .message = message, .size = message.bytes.size};
    request->on_response = on_response;
    request->context = self;
    request->limits = call->server->options.limits;
    /* A stream's deadline is for all of its requests, which keep their order. */
    request->deadline_ns = is_streamed(call) ? 0 : call->deadline_ns;
    thal_list_insert(&all->inferences, &self->link);
    thal_grpc_call_add_load(call, self->size);

    bool slow = thal_grpc_is_slow_to_decode(message.bytes);
    if (!slow)
        decode(self);
    if (slow || thal_service_should_offload(call->server->service, request, 0)) {
        thal_grpc_call_offload(call, submit, settle, self);
    } else {
        submit(call, self);
        settle(call, self);
    }
}

static void on_end(thal_grpc_call *call)
{
    if (is_idle(call))
        thal_grpc_call_finish(call, THAL_OK);
}

static void on_over(thal_grpc_call *call)
{
    pipeline *all = call->state;
    if (!all)
        return;
    THAL_LIST_EACH (link, &all->inferences)
        thal_request_cancel(THAL_CONTAINER(link, inference, link)->request);
}

/* A client that is told to retry a stream sends again each request that has no answer. */
static bool allow_retry(thal_grpc_call *call)
{
    pipeline *all = call->state;
    if (!all)
        return true;
    THAL_LIST_EACH (link, &all->inferences) {
        if (!thal_retry_allow(THAL_CONTAINER(link, inference, link)->request))
            return false;
    }
    return true;
}

const thal_grpc_method thal_grpc_infer = {
    .on_message = on_message, .on_over = on_over, .allow_retry = allow_retry};

const thal_grpc_method thal_grpc_stream_infer = {
    .client_streams = true,
    .server_streams = true,
    .on_message = on_message,
    .on_end = on_end,
    .on_over = on_over,
    .allow_retry = allow_retry,
};
