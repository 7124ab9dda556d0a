/* What a model asks of other models: inference, readiness, loading and unloading.
 *
 * Results arrive on any thread, wait in their call, and are sent by the supervising thread.
 * A streamed response is kept until the model has read it, which is the callee's back-pressure. */
#include "worker.h"

#include "base/checked.h"
#include "python/protocol.h"

#include <stdlib.h>

typedef struct held_response {
    thal_link link;
    thal_response *response;
} held_response;

typedef struct call {
    thal_link link;
    python_worker *worker;
    uint64_t id;
    bool abandoned;
    thal_link unread;
    thal_request *request;

    /* A question that blocks gets a thread instead of a request. */
    bool has_thread;
    pthread_t thread;
    int question;
    thal_arena arena;
    const char *name;
    const char *config_json;
    int64_t number; /* The version, or whether to unload dependents. */
    thal_tensor *files;
    size_t file_count;

    /* Under the worker's lock. */
    thal_link news_link;
    thal_link arrived;
    bool complete;
    thal_response *last;
    thal_status error;
    bool answer;
} call;

static call *create_call(python_worker *worker, uint64_t id)
{
    call *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->worker = worker;
    self->id = id;
    thal_list_init(&self->unread);
    thal_list_init(&self->news_link);
    thal_list_init(&self->arrived);
    thal_list_insert(&worker->calls, &self->link);
    return self;
}

static void drop_held(const thal_host *host, thal_link *link)
{
    held_response *held = THAL_CONTAINER(link, held_response, link);
    thal_list_remove(link);
    host->response_destroy(held->response);
    free(held);
}

static void drop_unread(call *self)
{
    THAL_LIST_EACH (link, &self->unread)
        drop_held(self->worker->host, link);
}

static void destroy_call(call *self)
{
    const thal_host *host = self->worker->host;
    if (self->has_thread)
        pthread_join(self->thread, NULL);
    drop_unread(self);
    host->response_destroy(self->last);
    host->status_free(self->error);
    host->request_release(self->request);
    for (size_t i = 0; i < self->file_count; i++)
        host->buffer_release(self->files[i].buffer);
    thal_arena_deinit(&self->arena);
    thal_list_remove(&self->link);
    free(self);
}

/* With the lock held, which also keeps the worker from going before it has been woken. */
static void announce(call *self)
{
    thal_list_remove(&self->news_link);
    thal_list_insert(&self->worker->calls_with_news, &self->news_link);
    worker_wake(self->worker);
}

static void on_response(void *context, thal_response *response, bool final)
{
    call *self = context;
    python_worker *worker = self->worker;
    held_response *held = final ? NULL : malloc(sizeof *held);
    if (!final && !held)
        worker->host->response_destroy(response);
    pthread_mutex_lock(&worker->lock);
    if (final) {
        self->last = response;
        self->complete = true;
    } else if (held) {
        held->response = response;
        thal_list_insert(&self->arrived, &held->link);
    } else if (!self->error) {
        self->error = worker_fail_memory(worker->host);
    }
    announce(self);
    pthread_mutex_unlock(&worker->lock);
}

static bool try_send_response(python_worker *worker, uint64_t id, const thal_response_body *body,
                              bool final)
{
    channel_begin(&worker->event, EVENT_RESPONSE, 3);
    marshal_uint(&worker->event, id);
    if (body)
        wire_write_response(&worker->event, &worker->process.memory, worker->host, body);
    else
        marshal_none(&worker->event);
    marshal_bool(&worker->event, final);
    pthread_mutex_lock(&worker->lock);
    bool sent = worker_send(worker, &worker->process.events, &worker->event);
    pthread_mutex_unlock(&worker->lock);
    return sent;
}

static void send_response(python_worker *worker, uint64_t id, const thal_response_body *body,
                          bool final)
{
    if (try_send_response(worker, id, body, final))
        return;
    thal_response_body failure = {.error = worker_fail_memory(worker->host)};
    try_send_response(worker, id, &failure, final);
    worker->host->status_free(failure.error);
}

static void conclude(call *self)
{
    python_worker *worker = self->worker;
    if (self->has_thread) {
        worker_answer(worker, self->id, self->error, self->answer);
        self->error = THAL_OK;
    } else if (self->error) {
        send_response(worker, self->id, &(thal_response_body){.error = self->error}, true);
    } else {
        send_response(worker, self->id, self->last ? worker->host->response_body(self->last) : NULL,
                      true);
    }
}

void calls_deliver(python_worker *worker)
{
    const thal_host *host = worker->host;
    pthread_mutex_lock(&worker->lock);
    while (!thal_list_is_empty(&worker->calls_with_news)) {
        call *self = THAL_CONTAINER(worker->calls_with_news.next, call, news_link);
        thal_link *next = thal_list_is_empty(&self->arrived) ? NULL : self->arrived.next;
        bool complete = self->complete;
        thal_list_remove(next ? next : &self->news_link);
        pthread_mutex_unlock(&worker->lock);
        if (next && self->abandoned) {
            drop_held(host, next);
        } else if (next) {
            thal_list_insert(&self->unread, next);
            const thal_response *response = THAL_CONTAINER(next, held_response, link)->response;
            send_response(worker, self->id, host->response_body(response), false);
        } else if (complete) {
            if (!self->abandoned)
                conclude(self);
            destroy_call(self);
        }
        pthread_mutex_lock(&worker->lock);
    }
    pthread_mutex_unlock(&worker->lock);
}

void calls_on_call(python_worker *worker, wire_reader *reader)
{
    const thal_host *host = worker->host;
    uint64_t id = marshal_read_uint(&reader->in);
    thal_request_body body;
    wire_read_request(reader, &body);
    body.refuse_decoupled = !marshal_read_bool(&reader->in);
    uint64_t depth = marshal_read_uint(&reader->in);
    body.call_depth = (uint32_t)THAL_MIN(depth, UINT16_MAX) + 1;
    if (!report_is_sound(worker, reader))
        return;

    worker->may_run_ahead = false;
    host->model_depends_on(worker->model->model, body.model_name);
    /* It has no parent: as on Triton, a client that hangs up does not cancel a model's calls. */
    call *self = reader->short_of_memory ? NULL : create_call(worker, id);
    thal_status error = self ? host->infer(host, &body, NULL, on_response, self, &self->request)
                             : worker_fail_memory(host);
    if (!error)
        return;
    /* As on Triton, a refusal is INTERNAL: a model that passes it on does not blame its client. */
    thal_status internal = host->fail(THAL_INTERNAL, "%s", host->status_message(error));
    send_response(worker, id, &(thal_response_body){.error = internal}, true);
    host->status_free(internal);
    host->status_free(error);
    if (self)
        destroy_call(self);
}

/* The call that the report names, or NULL if it has ended. */
static call *read_call(python_worker *worker, wire_reader *reader)
{
    uint64_t id = marshal_read_uint(&reader->in);
    if (!report_is_sound(worker, reader))
        return NULL;
    THAL_LIST_EACH (link, &worker->calls) {
        call *self = THAL_CONTAINER(link, call, link);
        if (self->id == id && !self->abandoned)
            return self;
    }
    return NULL;
}

void calls_on_read(python_worker *worker, wire_reader *reader)
{
    call *self = read_call(worker, reader);
    if (self && !thal_list_is_empty(&self->unread))
        drop_held(worker->host, self->unread.next);
}

void calls_on_cancel(python_worker *worker, wire_reader *reader)
{
    call *self = read_call(worker, reader);
    if (self && self->request)
        worker->host->cancel(self->request);
}

void calls_on_abandon(python_worker *worker, wire_reader *reader)
{
    call *self = read_call(worker, reader);
    if (self) {
        self->abandoned = true;
        drop_unread(self);
    }
}

void calls_cancel_all(python_worker *worker)
{
    THAL_LIST_EACH (link, &worker->calls) {
        call *self = THAL_CONTAINER(link, call, link);
        self->abandoned = true;
        drop_unread(self);
        if (self->request)
            worker->host->cancel(self->request);
    }
}

static void *ask_host(void *context)
{
    call *self = context;
    const thal_host *host = self->worker->host;
    thal_status error = THAL_OK;
    bool answer = false;
    if (self->question == REPORT_IS_READY)
        answer = host->model_is_ready(host, self->name, self->number);
    else if (self->question == REPORT_LOAD)
        error =
            host->model_load(host, self->name, self->config_json, self->files, self->file_count);
    else
        error = host->model_unload(host, self->name, self->number);
    pthread_mutex_lock(&self->worker->lock);
    self->error = error;
    self->answer = answer;
    self->complete = true;
    announce(self);
    pthread_mutex_unlock(&self->worker->lock);
    return NULL;
}

static void ask(python_worker *worker, wire_reader *reader, int question)
{
    marshal_reader *in = &reader->in;
    uint64_t id = marshal_read_uint(in);
    const char *name = marshal_read_string(in);
    const char *config_json = question == REPORT_LOAD ? marshal_read_string(in) : "";
    size_t file_count = 0;
    thal_tensor *files = question == REPORT_LOAD ? wire_read_tensors(reader, &file_count) : NULL;
    int64_t number = question == REPORT_LOAD ? 0 : marshal_read_int(in);
    if (!report_is_sound(worker, reader))
        return;

    if (question == REPORT_IS_READY)
        worker->host->model_depends_on(worker->model->model, name);
    call *self = reader->short_of_memory ? NULL : create_call(worker, id);
    if (self) {
        /* The call takes over the report's arena and its references to the files. */
        self->arena = *in->arena;
        *in->arena = (thal_arena){0};
        reader->buffer_count = 0;
        self->question = question;
        self->name = name;
        self->config_json = config_json[0] ? config_json : NULL;
        self->number = number;
        self->files = files;
        self->file_count = file_count;
        self->has_thread = pthread_create(&self->thread, NULL, ask_host, self) == 0;
        if (self->has_thread)
            return;
        destroy_call(self);
    }
    worker_answer(worker, id, worker_fail_memory(worker->host), 0);
}

void calls_on_is_ready(python_worker *worker, wire_reader *reader)
{
    ask(worker, reader, REPORT_IS_READY);
}

void calls_on_load(python_worker *worker, wire_reader *reader)
{
    ask(worker, reader, REPORT_LOAD);
}

void calls_on_unload(python_worker *worker, wire_reader *reader)
{
    ask(worker, reader, REPORT_UNLOAD);
}
