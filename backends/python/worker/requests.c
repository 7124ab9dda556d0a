#include "requests.h"

#include "base/checked.h"
#include "base/clock.h"
#include "python/protocol.h"

#include <stdlib.h>

/* A prefetched batch should run for about this long, which bounds the latency that it adds. */
#define PREFETCH_NS (500 * THAL_NS_PER_US)

enum {
    MOST_PREFETCHED = 32
};

typedef struct request_slot {
    thal_link link;
    python_connection *connection;
    uint32_t index;
    thal_request *request; /* NULL while the slot is free. */
    bool sent;
    uint64_t start_ns;
} request_slot;

typedef struct reply {
    uint64_t slot;
    bool has_response;
    bool final;
    bool rescheduled;
    wire_response response;
} reply;

/* Shows the process whether the request is cancelled or congested. It reads the byte directly, so
 * it learns of both without a message, whatever its threads are doing. */
static void publish_flags(void *context)
{
    request_slot *slot = context;
    python_connection *connection = slot->connection;
    const thal_host *host = connection->host;
    pthread_mutex_lock(&connection->lock);
    atomic_uchar *flags = connection->process.memory.flags;
    if (flags && slot->request)
        flags[slot->index] = (host->is_cancelled(slot->request) ? FLAG_CANCELLED : 0) |
                             (host->is_congested(slot->request) ? FLAG_CONGESTED : 0);
    pthread_mutex_unlock(&connection->lock);
}

static void add_slot(python_requests *self)
{
    uint32_t count = self->slot_count;
    if ((count & (count - 1)) == 0) {
        request_slot **slots = reallocarray(self->slots, 2 * (size_t)count + 1, sizeof(void *));
        if (!slots)
            return;
        self->slots = slots;
    }
    request_slot *slot = malloc(sizeof *slot);
    if (!slot)
        return;
    *slot = (request_slot){.connection = self->connection, .index = count};
    self->slots[self->slot_count++] = slot;
    thal_list_insert(&self->free_slots, &slot->link);
}

static request_slot *open_slot(python_requests *self, thal_request *request)
{
    python_connection *connection = self->connection;
    request_slot *slot = NULL;
    pthread_mutex_lock(&connection->lock);
    if (thal_list_is_empty(&self->free_slots) && self->slot_count < SLOT_COUNT)
        add_slot(self);
    if (!thal_list_is_empty(&self->free_slots)) {
        slot = THAL_CONTAINER(self->free_slots.previous, request_slot, link);
        slot->request = request;
        slot->sent = false;
        slot->start_ns = connection->model->execution_limit_ns ? thal_now_ns() : 0;
        thal_list_remove(&slot->link);
        thal_list_insert(&self->open_slots, &slot->link);
        self->open_count++;
    }
    pthread_mutex_unlock(&connection->lock);
    if (slot) {
        connection->host->request_watch(request, publish_flags, slot);
        publish_flags(slot);
    }
    return slot;
}

/* With the lock held. Slots are only freed with the worker, so a late watcher is harmless. */
static thal_request *close_slot(python_requests *self, request_slot *slot)
{
    thal_request *request = slot->request;
    slot->request = NULL;
    thal_list_remove(&slot->link);
    thal_list_insert(&self->free_slots, &slot->link);
    self->open_count--;
    return request;
}

/* With the lock held: the batch, if the instance should now be free for another. */
static thal_batch *take_finished(python_requests *self, bool process_is_done)
{
    uint32_t concurrency = self->connection->model->concurrency;
    bool finished = concurrency ? self->open_count < concurrency : process_is_done;
    if (!finished || self->unsent)
        return NULL;
    thal_batch *batch = self->batch;
    self->batch = NULL;
    self->executions_left = 0;
    self->defer_reports = false;
    return batch;
}

/* With the lock held: marks the slots of the last message as sent, or frees them. */
static void settle_unsent_slots(python_requests *self, bool sent)
{
    for (thal_link *link = self->open_slots.previous, *before; link != &self->open_slots;
         link = before) {
        before = link->previous;
        request_slot *slot = THAL_CONTAINER(link, request_slot, link);
        if (slot->sent)
            return;
        slot->sent = sent;
        if (!sent)
            close_slot(self, slot);
    }
}

static void write_batch(python_requests *self, const thal_batch *batch,
                        thal_request *const *requests, size_t count)
{
    const thal_host *host = self->connection->host;
    thal_text *message = &self->message;
    uint32_t depth = 0;
    channel_begin(message, host->batch_is_series(batch) ? WORK_EXECUTE_PREFETCHED : WORK_EXECUTE,
                  3);
    marshal_tuple(message, count);
    for (size_t i = 0; i < count && !message->failed; i++) {
        const thal_request_body *body = host->request_body(requests[i]);
        request_slot *slot = open_slot(self, requests[i]);
        if (slot)
            wire_write_request(message, &self->connection->process.memory, slot->index, body);
        else
            message->failed = true;
        depth = THAL_MAX(depth, body->call_depth);
    }
    marshal_uint(message, depth);
    /* A series is never answered on a loop, and after a restart some of its requests are gone. */
    marshal_bool(message, !host->batch_is_series(batch) && host->batch_is_slow_to_answer(batch));
}

/* With both locks held, and `lock` dropped meanwhile. */
static thal_status send_batch(python_requests *self, const thal_batch *batch,
                              thal_request *const *requests, size_t count)
{
    python_connection *connection = self->connection;
    bool is_prefetched = connection->host->batch_is_series(batch);
    pthread_mutex_unlock(&connection->lock);
    write_batch(self, batch, requests, count);
    pthread_mutex_lock(&connection->lock);
    if (connection->answers_watch)
        connection->host->watch_move_here(connection->answers_watch);
    bool sent = connection_send(connection, &connection->process.work, &self->message);
    settle_unsent_slots(self, sent);
    self->prefetched = requests;
    self->prefetched_count = self->executions_left = sent && is_prefetched ? count : 0;
    self->defer_reports = self->executions_left > 1;
    if (connection->model->execution_limit_ns && !self->has_deadline)
        connection_wake(connection);
    return sent ? THAL_OK : python_fail_memory(connection->host);
}

/* A request of a sequence cannot wait for a restart: the sequence's state died with the process. */
static bool any_in_sequence(const thal_host *host, thal_request *const *requests, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const thal_request_body *body = host->request_body(requests[i]);
        if (body->sequence_id || body->sequence_name)
            return true;
    }
    return false;
}

void requests_execute(python_requests *self, thal_batch *batch, thal_request *const *requests,
                      size_t count)
{
    python_connection *connection = self->connection;
    const thal_host *host = connection->host;
    thal_status error = THAL_OK;
    pthread_mutex_lock(&connection->send_lock);
    pthread_mutex_lock(&connection->lock);
    bool is_running = connection->state == WORKER_RUNNING;
    if (is_running) {
        error = send_batch(self, batch, requests, count);
    } else if (connection->state == WORKER_DOWN || any_in_sequence(host, requests, count)) {
        error = python_copy_status(host, connection->failure);
    } else {
        self->unsent = requests;
        self->unsent_count = count;
    }
    if (!error) {
        self->batch = batch;
        batch = take_finished(self, false);
    }
    pthread_mutex_unlock(&connection->lock);
    pthread_mutex_unlock(&connection->send_lock);

    for (size_t i = 0; i < count && error; i++) {
        if (!is_running)
            host->request_times(requests[i], 0, 0);
        host->respond(requests[i], &(thal_response_body){.error = python_copy_status(host, error)},
                      true);
    }
    host->status_free(error);
    if (batch)
        host->batch_finish(batch);
}

void requests_resume(python_requests *self)
{
    pthread_mutex_lock(&self->connection->lock);
    thal_request *const *requests = self->unsent;
    thal_batch *batch = requests ? self->batch : NULL;
    if (batch) {
        self->unsent = NULL;
        self->batch = NULL;
    }
    size_t count = self->unsent_count;
    pthread_mutex_unlock(&self->connection->lock);
    if (batch)
        requests_execute(self, batch, requests, count);
}

static void pass_on(python_requests *self, reply *answer, uint64_t start_ns, uint64_t end_ns,
                    bool short_of_memory)
{
    python_connection *connection = self->connection;
    const thal_host *host = connection->host;
    pthread_mutex_lock(&connection->lock);
    request_slot *slot = answer->slot < self->slot_count ? self->slots[answer->slot] : NULL;
    thal_request *request = slot && slot->sent ? slot->request : NULL;
    if (request && answer->final)
        close_slot(self, slot);
    pthread_mutex_unlock(&connection->lock);
    if (!request || (!answer->has_response && !answer->final))
        return;

    wire_response *response = &answer->response;
    if (response->code)
        response->body.error = host->fail((thal_code)response->code, "%s", response->message);
    else if (short_of_memory && answer->has_response)
        response->body.error = python_fail_memory(host);
    if (answer->final && start_ns)
        host->request_times(request, start_ns, end_ns);
    if (answer->rescheduled)
        host->request_reschedule(request);
    host->respond(request, answer->has_response ? &response->body : NULL, answer->final);
    if (!answer->final)
        publish_flags(slot);
}

static void finish_batch_if_due(python_requests *self, bool process_is_done)
{
    python_connection *connection = self->connection;
    pthread_mutex_lock(&connection->lock);
    thal_batch *batch = take_finished(self, process_is_done);
    pthread_mutex_unlock(&connection->lock);
    if (batch)
        connection->host->batch_finish(batch);
}

/* One slow execution stops prefetching at once; quick ones bring it back gradually. */
static void end_execution(python_requests *self, uint64_t duration_ns)
{
    python_connection *connection = self->connection;
    self->typical_ns = THAL_MAX(duration_ns, self->typical_ns - self->typical_ns / 4);
    uint64_t count = connection->may_prefetch ? PREFETCH_NS / (self->typical_ns + 1) : 0;
    connection->host->instance_run_ahead(connection->instance,
                                         (uint32_t)THAL_MIN(count, MOST_PREFETCHED));

    pthread_mutex_lock(&connection->lock);
    bool is_last = self->executions_left <= 1;
    self->executions_left -= !is_last;
    thal_batch *batch = is_last ? take_finished(self, true) : NULL;
    pthread_mutex_unlock(&connection->lock);
    if (batch)
        connection->host->batch_finish(batch);
}

void requests_on_respond(python_requests *self, wire_reader *reader)
{
    marshal_reader *in = &reader->in;
    size_t count;
    reply *replies = marshal_read_array(in, sizeof *replies, &count);
    for (size_t i = 0; i < count && !in->failed; i++) {
        marshal_expect(in, 3);
        replies[i].slot = marshal_read_uint(in);
        replies[i].has_response = !marshal_skip_none(in);
        if (replies[i].has_response)
            wire_read_response(reader, &replies[i].response);
        replies[i].rescheduled = marshal_skip_none(in);
        replies[i].final = replies[i].rescheduled || marshal_read_bool(in);
    }
    bool execution_is_done = marshal_read_bool(in);
    uint64_t start_ns = marshal_read_uint(in);
    uint64_t end_ns = marshal_read_uint(in);
    if (!connection_end_report(self->connection, reader))
        return;

    self->has_answered = true;
    /* End the execution first, so that the next batch is sent before the loops are woken. */
    if (execution_is_done) {
        pthread_mutex_lock(&self->order_lock);
        end_execution(self, end_ns - start_ns);
    }
    for (size_t i = 0; i < count; i++)
        pass_on(self, &replies[i], start_ns, end_ns, reader->short_of_memory);
    if (execution_is_done)
        pthread_mutex_unlock(&self->order_lock);
    if (self->connection->model->concurrency)
        finish_batch_if_due(self, false);
}

void requests_keep_unstarted(python_requests *self)
{
    if (self->executions_left <= 1 || self->executions_left > self->open_count)
        return;
    self->unsent_count = self->executions_left - 1;
    self->unsent = self->prefetched + self->prefetched_count - self->unsent_count;
    self->executions_left = 0;
    for (size_t i = 0; i < self->unsent_count; i++)
        close_slot(self, THAL_CONTAINER(self->open_slots.previous, request_slot, link));
}

void requests_fail_open(python_requests *self, thal_status error)
{
    python_connection *connection = self->connection;
    const thal_host *host = connection->host;
    pthread_mutex_lock(&connection->lock);
    while (self->open_count) {
        thal_request *request =
            close_slot(self, THAL_CONTAINER(self->open_slots.next, request_slot, link));
        pthread_mutex_unlock(&connection->lock);
        host->respond(request, &(thal_response_body){.error = python_copy_status(host, error)},
                      true);
        pthread_mutex_lock(&connection->lock);
    }
    pthread_mutex_unlock(&connection->lock);
    finish_batch_if_due(self, true);
}

uint64_t requests_deadline_ns(python_requests *self)
{
    uint64_t limit_ns = self->connection->model->execution_limit_ns;
    self->has_deadline = limit_ns && self->open_count;
    if (!self->has_deadline)
        return THAL_NEVER;
    return thal_deadline(THAL_CONTAINER(self->open_slots.next, request_slot, link)->start_ns,
                         limit_ns, 1);
}

bool requests_take_deferral(python_requests *self)
{
    bool defer = self->defer_reports;
    self->defer_reports = false;
    return defer;
}

void requests_init(python_requests *self, python_connection *connection)
{
    *self = (python_requests){.connection = connection, .order_lock = PTHREAD_MUTEX_INITIALIZER};
    thal_list_init(&self->open_slots);
    thal_list_init(&self->free_slots);
}

void requests_deinit(python_requests *self)
{
    for (uint32_t i = 0; i < self->slot_count; i++)
        free(self->slots[i]);
    free(self->slots);
    thal_text_deinit(&self->message);
}
