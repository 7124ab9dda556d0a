/* The requests that a worker holds: sending them, and passing on what it answers. */
#include "worker.h"

#include "base/checked.h"
#include "base/clock.h"
#include "python/protocol.h"

#include <stdlib.h>

/* A series should last about this long, which bounds the wait that it adds to an answer. */
#define SERIES_NS (500 * THAL_NS_PER_US)

enum {
    LONGEST_SERIES = 32
};

typedef struct request_slot {
    thal_link link;
    python_worker *worker;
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
    python_worker *worker = slot->worker;
    const thal_host *host = worker->host;
    pthread_mutex_lock(&worker->lock);
    atomic_uchar *flags = worker->process.memory.flags;
    if (flags && slot->request)
        flags[slot->index] = (host->is_cancelled(slot->request) ? FLAG_CANCELLED : 0) |
                             (host->is_congested(slot->request) ? FLAG_CONGESTED : 0);
    pthread_mutex_unlock(&worker->lock);
}

static void add_slot(python_worker *worker)
{
    uint32_t count = worker->slot_count;
    if ((count & (count - 1)) == 0) {
        request_slot **slots = reallocarray(worker->slots, 2 * (size_t)count + 1, sizeof(void *));
        if (!slots)
            return;
        worker->slots = slots;
    }
    request_slot *slot = malloc(sizeof *slot);
    if (!slot)
        return;
    *slot = (request_slot){.worker = worker, .index = count};
    worker->slots[worker->slot_count++] = slot;
    thal_list_insert(&worker->free_slots, &slot->link);
}

static request_slot *open_slot(python_worker *worker, thal_request *request)
{
    request_slot *slot = NULL;
    pthread_mutex_lock(&worker->lock);
    if (thal_list_is_empty(&worker->free_slots) && worker->slot_count < SLOT_COUNT)
        add_slot(worker);
    if (!thal_list_is_empty(&worker->free_slots)) {
        slot = THAL_CONTAINER(worker->free_slots.previous, request_slot, link);
        slot->request = request;
        slot->sent = false;
        slot->start_ns = worker->model->execution_limit_ns ? thal_now_ns() : 0;
        thal_list_remove(&slot->link);
        thal_list_insert(&worker->open_slots, &slot->link);
        worker->open_count++;
    }
    pthread_mutex_unlock(&worker->lock);
    if (slot) {
        worker->host->request_watch(request, publish_flags, slot);
        publish_flags(slot);
    }
    return slot;
}

/* With the lock held. Slots are only freed with the worker, so a late watcher is harmless. */
static thal_request *close_slot(python_worker *worker, request_slot *slot)
{
    thal_request *request = slot->request;
    slot->request = NULL;
    thal_list_remove(&slot->link);
    thal_list_insert(&worker->free_slots, &slot->link);
    worker->open_count--;
    return request;
}

/* With the lock held: the batch, if the instance should now be free for another. */
static thal_batch *take_finished(python_worker *worker, bool process_is_done)
{
    uint32_t concurrency = worker->model->concurrency;
    bool finished = concurrency ? worker->open_count < concurrency : process_is_done;
    if (!finished || worker->unsent)
        return NULL;
    thal_batch *batch = worker->batch;
    worker->batch = NULL;
    worker->executions_left = 0;
    worker->dozing = false;
    return batch;
}

/* With the lock held: settles the slots that were opened for the message being sent. */
static void settle_unsent_slots(python_worker *worker, bool sent)
{
    for (thal_link *link = worker->open_slots.previous, *before; link != &worker->open_slots;
         link = before) {
        before = link->previous;
        request_slot *slot = THAL_CONTAINER(link, request_slot, link);
        if (slot->sent)
            return;
        slot->sent = sent;
        if (!sent)
            close_slot(worker, slot);
    }
}

static void write_batch(python_worker *worker, thal_request *const *requests, size_t count,
                        bool is_series)
{
    thal_text *message = &worker->batch_message;
    uint32_t depth = 0;
    channel_begin(message, is_series ? WORK_EXECUTE_SERIES : WORK_EXECUTE, 2);
    marshal_tuple(message, count);
    for (size_t i = 0; i < count && !message->failed; i++) {
        const thal_request_body *body = worker->host->request_body(requests[i]);
        request_slot *slot = open_slot(worker, requests[i]);
        if (slot)
            wire_write_request(message, &worker->process.memory, slot->index, body);
        else
            message->failed = true;
        depth = THAL_MAX(depth, body->call_depth);
    }
    marshal_uint(message, depth);
}

/* With both locks held, and `lock` dropped meanwhile. */
static thal_status send_batch(python_worker *worker, thal_request *const *requests, size_t count,
                              bool is_series)
{
    pthread_mutex_unlock(&worker->lock);
    write_batch(worker, requests, count, is_series);
    pthread_mutex_lock(&worker->lock);
    bool sent = worker_send(worker, &worker->process.work, &worker->batch_message);
    settle_unsent_slots(worker, sent);
    worker->series = requests;
    worker->series_length = worker->executions_left = sent && is_series ? count : 0;
    worker->dozing = worker->executions_left > 1;
    if (worker->model->execution_limit_ns)
        worker_wake(worker);
    return sent ? THAL_OK : worker_fail_memory(worker->host);
}

/* Such a request may count on what the last process knew, so it cannot wait for the next one. */
static bool any_in_sequence(const thal_host *host, thal_request *const *requests, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const thal_request_body *body = host->request_body(requests[i]);
        if (body->sequence_id || body->sequence_name)
            return true;
    }
    return false;
}

void requests_execute(python_worker *worker, thal_batch *batch, thal_request *const *requests,
                      size_t count)
{
    const thal_host *host = worker->host;
    thal_status error = THAL_OK;
    pthread_mutex_lock(&worker->send_lock);
    pthread_mutex_lock(&worker->lock);
    if (worker->state == WORKER_RUNNING) {
        error = send_batch(worker, requests, count, host->batch_is_series(batch));
    } else if (worker->state == WORKER_DOWN || any_in_sequence(host, requests, count)) {
        error = worker_copy_status(host, worker->failure);
    } else {
        worker->unsent = requests;
        worker->unsent_count = count;
    }
    if (!error) {
        worker->batch = batch;
        batch = take_finished(worker, false);
    }
    pthread_mutex_unlock(&worker->lock);
    pthread_mutex_unlock(&worker->send_lock);

    for (size_t i = 0; i < count && error; i++)
        host->respond(requests[i], &(thal_response_body){.error = worker_copy_status(host, error)},
                      true);
    host->status_free(error);
    if (batch)
        host->batch_finish(batch);
}

void requests_resume(python_worker *worker)
{
    pthread_mutex_lock(&worker->lock);
    thal_request *const *requests = worker->unsent;
    thal_batch *batch = requests ? worker->batch : NULL;
    if (batch) {
        worker->unsent = NULL;
        worker->batch = NULL;
    }
    size_t count = worker->unsent_count;
    pthread_mutex_unlock(&worker->lock);
    if (batch)
        requests_execute(worker, batch, requests, count);
}

static void pass_on(python_worker *worker, reply *answer, uint64_t start_ns, uint64_t end_ns,
                    bool short_of_memory)
{
    const thal_host *host = worker->host;
    pthread_mutex_lock(&worker->lock);
    request_slot *slot = answer->slot < worker->slot_count ? worker->slots[answer->slot] : NULL;
    thal_request *request = slot && slot->sent ? slot->request : NULL;
    if (request && answer->final)
        close_slot(worker, slot);
    pthread_mutex_unlock(&worker->lock);
    if (!request || (!answer->has_response && !answer->final))
        return;

    wire_response *response = &answer->response;
    if (response->code)
        response->body.error = host->fail((thal_code)response->code, "%s", response->message);
    else if (short_of_memory && answer->has_response)
        response->body.error = worker_fail_memory(host);
    if (answer->final && start_ns)
        host->request_times(request, start_ns, end_ns);
    if (answer->rescheduled)
        host->request_reschedule(request);
    host->respond(request, answer->has_response ? &response->body : NULL, answer->final);
    if (!answer->final)
        publish_flags(slot);
}

static void finish_batch_if_due(python_worker *worker, bool process_is_done)
{
    pthread_mutex_lock(&worker->lock);
    thal_batch *batch = take_finished(worker, process_is_done);
    pthread_mutex_unlock(&worker->lock);
    if (batch)
        worker->host->batch_finish(batch);
}

/* One slow execution ends running ahead at once; quick ones bring it back gradually. */
static void end_execution(python_worker *worker, uint64_t duration_ns)
{
    worker->typical_ns = THAL_MAX(duration_ns, worker->typical_ns - worker->typical_ns / 4);
    uint64_t count = worker->may_run_ahead ? SERIES_NS / (worker->typical_ns + 1) : 0;
    worker->host->instance_run_ahead(worker->instance, (uint32_t)THAL_MIN(count, LONGEST_SERIES));

    pthread_mutex_lock(&worker->lock);
    bool is_last = worker->executions_left <= 1;
    worker->executions_left -= !is_last;
    thal_batch *batch = is_last ? take_finished(worker, true) : NULL;
    pthread_mutex_unlock(&worker->lock);
    if (batch)
        worker->host->batch_finish(batch);
}

void requests_on_respond(python_worker *worker, wire_reader *reader)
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
    if (!report_is_sound(worker, reader))
        return;

    worker->has_answered = true;
    /* First, so that the next batch is on its way before the loops are woken. */
    if (execution_is_done)
        end_execution(worker, end_ns - start_ns);
    for (size_t i = 0; i < count; i++)
        pass_on(worker, &replies[i], start_ns, end_ns, reader->short_of_memory);
    if (worker->model->concurrency)
        finish_batch_if_due(worker, false);
}

void requests_keep_unstarted(python_worker *worker)
{
    if (worker->executions_left <= 1 || worker->executions_left > worker->open_count)
        return;
    worker->unsent_count = worker->executions_left - 1;
    worker->unsent = worker->series + worker->series_length - worker->unsent_count;
    worker->executions_left = 0;
    for (size_t i = 0; i < worker->unsent_count; i++)
        close_slot(worker, THAL_CONTAINER(worker->open_slots.previous, request_slot, link));
}

void requests_fail_open(python_worker *worker, thal_status error)
{
    const thal_host *host = worker->host;
    pthread_mutex_lock(&worker->lock);
    while (worker->open_count) {
        thal_request *request =
            close_slot(worker, THAL_CONTAINER(worker->open_slots.next, request_slot, link));
        pthread_mutex_unlock(&worker->lock);
        host->respond(request, &(thal_response_body){.error = worker_copy_status(host, error)},
                      true);
        pthread_mutex_lock(&worker->lock);
    }
    pthread_mutex_unlock(&worker->lock);
    finish_batch_if_due(worker, true);
}

uint64_t requests_oldest_ns(const python_worker *worker)
{
    if (!worker->open_count)
        return THAL_NEVER;
    return THAL_CONTAINER(worker->open_slots.next, request_slot, link)->start_ns;
}

void requests_deinit(python_worker *worker)
{
    for (uint32_t i = 0; i < worker->slot_count; i++)
        free(worker->slots[i]);
    free(worker->slots);
    thal_text_deinit(&worker->batch_message);
}
