#include "calls.h"

#include "base/checked.h"
#include "python/protocol.h"

#include <stdlib.h>

typedef struct held_response {
    thal_link link;
    thal_response *response;
} held_response;

typedef struct call {
    thal_link link;
    python_calls *calls;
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

    /* Under the connection's lock. */
    thal_link pending_link;
    thal_link arrived;
    bool complete;
    thal_response *last;
    thal_status error;
    bool answer;
} call;

void calls_init(python_calls *calls, python_connection *connection)
{
    calls->connection = connection;
    thal_list_init(&calls->open);
    thal_list_init(&calls->pending);
}

static call *create_call(python_calls *calls, uint64_t id)
{
    call *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->calls = calls;
    self->id = id;
    thal_list_init(&self->unread);
    thal_list_init(&self->pending_link);
    thal_list_init(&self->arrived);
    thal_list_insert(&calls->open, &self->link);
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
        drop_held(self->calls->connection->host, link);
}

static void destroy_call(call *self)
{
    const thal_host *host = self->calls->connection->host;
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

/* With the lock held, which also keeps the worker from being freed before the wake-up. */
static void mark_pending(call *self)
{
    thal_list_remove(&self->pending_link);
    thal_list_insert(&self->calls->pending, &self->pending_link);
    connection_wake(self->calls->connection);
}

static void on_response(void *context, thal_response *response, bool final)
{
    call *self = context;
    python_connection *connection = self->calls->connection;
    held_response *held = final ? NULL : malloc(sizeof *held);
    if (!final && !held)
        connection->host->response_destroy(response);
    pthread_mutex_lock(&connection->lock);
    if (final) {
        self->last = response;
        self->complete = true;
    } else if (held) {
        held->response = response;
        thal_list_insert(&self->arrived, &held->link);
    } else if (!self->error) {
        self->error = python_fail_memory(connection->host);
    }
    mark_pending(self);
    pthread_mutex_unlock(&connection->lock);
}

static bool try_send_response(python_connection *connection, uint64_t id,
                              const thal_response_body *body, bool final)
{
    channel_begin(&connection->event, EVENT_RESPONSE, 3);
    marshal_uint(&connection->event, id);
    if (body)
        wire_write_response(&connection->event, &connection->process.memory, connection->host,
                            body);
    else
        marshal_none(&connection->event);
    marshal_bool(&connection->event, final);
    pthread_mutex_lock(&connection->lock);
    bool sent = connection_send(connection, &connection->process.events, &connection->event);
    pthread_mutex_unlock(&connection->lock);
    return sent;
}

static void send_response(python_connection *connection, uint64_t id,
                          const thal_response_body *body, bool final)
{
    if (try_send_response(connection, id, body, final))
        return;
    thal_response_body failure = {.error = python_fail_memory(connection->host)};
    try_send_response(connection, id, &failure, final);
    connection->host->status_free(failure.error);
}

static void send_result(call *self)
{
    python_connection *connection = self->calls->connection;
    if (self->has_thread) {
        connection_answer(connection, self->id, self->error, self->answer);
        self->error = THAL_OK;
    } else if (self->error) {
        send_response(connection, self->id, &(thal_response_body){.error = self->error}, true);
    } else {
        send_response(connection, self->id,
                      self->last ? connection->host->response_body(self->last) : NULL, true);
    }
}

void calls_deliver(python_calls *calls)
{
    python_connection *connection = calls->connection;
    const thal_host *host = connection->host;
    pthread_mutex_lock(&connection->lock);
    while (!thal_list_is_empty(&calls->pending)) {
        call *self = THAL_CONTAINER(calls->pending.next, call, pending_link);
        thal_link *next = thal_list_is_empty(&self->arrived) ? NULL : self->arrived.next;
        bool complete = self->complete;
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): each is unlinked here, before it is freed.
        thal_list_remove(next ? next : &self->pending_link);
        pthread_mutex_unlock(&connection->lock);
        if (next && self->abandoned) {
            drop_held(host, next);
        } else if (next) {
            thal_list_insert(&self->unread, next);
            const thal_response *response = THAL_CONTAINER(next, held_response, link)->response;
            send_response(connection, self->id, host->response_body(response), false);
        } else if (complete) {
            if (!self->abandoned)
                send_result(self);
            destroy_call(self);
        }
        pthread_mutex_lock(&connection->lock);
    }
    pthread_mutex_unlock(&connection->lock);
}

void calls_on_call(python_calls *calls, wire_reader *reader)
{
    python_connection *connection = calls->connection;
    const thal_host *host = connection->host;
    uint64_t id = marshal_read_uint(&reader->in);
    thal_request_body body;
    wire_read_request(reader, &body);
    body.refuse_decoupled = !marshal_read_bool(&reader->in);
    uint64_t depth = marshal_read_uint(&reader->in);
    body.call_depth = (uint32_t)THAL_MIN(depth, UINT16_MAX) + 1;
    if (!connection_end_report(connection, reader))
        return;

    connection->may_prefetch = false;
    host->model_depends_on(connection->model->model, body.model_name);
    /* It has no parent: as on Triton, a client that hangs up does not cancel a model's calls. */
    call *self = reader->short_of_memory ? NULL : create_call(calls, id);
    thal_status error = self ? host->infer(host, &body, NULL, on_response, self, &self->request)
                             : python_fail_memory(host);
    if (!error)
        return;
    /* As on Triton, a refusal is INTERNAL: a model that passes it on does not blame its client. */
    thal_status internal = host->fail(THAL_INTERNAL, "%s", host->status_message(error));
    send_response(connection, id, &(thal_response_body){.error = internal}, true);
    host->status_free(internal);
    host->status_free(error);
    if (self)
        destroy_call(self);
}

/* The call that the report names, or NULL if it has ended. */
static call *read_call(python_calls *calls, wire_reader *reader)
{
    uint64_t id = marshal_read_uint(&reader->in);
    if (!connection_end_report(calls->connection, reader))
        return NULL;
    THAL_LIST_EACH (link, &calls->open) {
        call *self = THAL_CONTAINER(link, call, link);
        if (self->id == id && !self->abandoned)
            return self;
    }
    return NULL;
}

void calls_on_read(python_calls *calls, wire_reader *reader)
{
    call *self = read_call(calls, reader);
    if (self && !thal_list_is_empty(&self->unread))
        drop_held(calls->connection->host, self->unread.next);
}

void calls_on_cancel(python_calls *calls, wire_reader *reader)
{
    call *self = read_call(calls, reader);
    if (self && self->request)
        calls->connection->host->cancel(self->request);
}

void calls_on_abandon(python_calls *calls, wire_reader *reader)
{
    call *self = read_call(calls, reader);
    if (self) {
        self->abandoned = true;
        drop_unread(self);
    }
}

void calls_cancel_all(python_calls *calls)
{
    THAL_LIST_EACH (link, &calls->open) {
        call *self = THAL_CONTAINER(link, call, link);
        self->abandoned = true;
        drop_unread(self);
        if (self->request)
            calls->connection->host->cancel(self->request);
    }
}

static void *ask_host(void *context)
{
    call *self = context;
    python_connection *connection = self->calls->connection;
    const thal_host *host = connection->host;
    thal_status error = THAL_OK;
    bool answer = false;
    if (self->question == REPORT_IS_READY)
        answer = host->model_is_ready(host, self->name, self->number);
    else if (self->question == REPORT_LOAD)
        error =
            host->model_load(host, self->name, self->config_json, self->files, self->file_count);
    else
        error = host->model_unload(host, self->name, self->number);
    pthread_mutex_lock(&connection->lock);
    self->error = error;
    self->answer = answer;
    self->complete = true;
    mark_pending(self);
    pthread_mutex_unlock(&connection->lock);
    return NULL;
}

void calls_on_question(python_calls *calls, wire_reader *reader, int question)
{
    python_connection *connection = calls->connection;
    marshal_reader *in = &reader->in;
    uint64_t id = marshal_read_uint(in);
    const char *name = marshal_read_string(in);
    const char *config_json = question == REPORT_LOAD ? marshal_read_string(in) : "";
    size_t file_count = 0;
    thal_tensor *files = question == REPORT_LOAD ? wire_read_tensors(reader, &file_count) : NULL;
    int64_t number = question == REPORT_LOAD ? 0 : marshal_read_int(in);
    if (!connection_end_report(connection, reader))
        return;

    if (question == REPORT_IS_READY)
        connection->host->model_depends_on(connection->model->model, name);
    call *self = reader->short_of_memory ? NULL : create_call(calls, id);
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
    connection_answer(connection, id, python_fail_memory(connection->host), 0);
}
