#include "schedule/batch/pending.h"

#include "base/checked.h"
#include "base/clock.h"
#include "config/inputs.h"
#include "schedule/batch/parts.h"
#include "schedule/ordering.h"

#include <inttypes.h>

void thal_dropped_init(thal_dropped *out)
{
    thal_list_init(&out->expired);
    thal_list_init(&out->late);
    thal_list_init(&out->cancelled);
    thal_list_init(&out->failed);
    thal_list_init(&out->failed_own);
    out->reason = THAL_OK;
}

static void fail_queued(const thal_model *model, thal_link *link, thal_status error)
{
    thal_stats_add_pending(model->stats, -1);
    thal_request_fail(THAL_CONTAINER(link, thal_request, queue_link), error);
}

static thal_status fail_late(const thal_model *model)
{
    return thal_fail(THAL_UNAVAILABLE,
                     "model '%s' is overloaded, and would not answer before the request's "
                     "deadline; retry later, allow longer, or add instances",
                     model->info.name);
}

void thal_dropped_answer(const thal_model *model, thal_dropped *out)
{
    const char *name = model->info.name;
    THAL_LIST_EACH (link, &out->expired) {
        const thal_request *request = THAL_CONTAINER(link, thal_request, queue_link);
        fail_queued(model, link,
                    thal_fail(THAL_UNAVAILABLE,
                              "Request timeout expired: model '%s' did not start it within %" PRIu64
                              " microseconds; retry, allow longer, or add instances",
                              name,
                              (request->expiry_ns - request->timing.queued_ns) / THAL_NS_PER_US));
    }
    THAL_LIST_EACH (link, &out->late)
        fail_queued(model, link, fail_late(model));
    THAL_LIST_EACH (link, &out->cancelled)
        fail_queued(
            model, link,
            thal_fail(THAL_CANCELLED, "the request was cancelled before model '%s' ran it", name));
    THAL_LIST_EACH (link, &out->failed)
        fail_queued(model, link, thal_status_clone(out->reason));
    THAL_LIST_EACH (link, &out->failed_own)
        thal_request_fail(THAL_CONTAINER(link, thal_request, queue_link),
                          thal_status_clone(out->reason));
    thal_status_free(out->reason);
}

void thal_pending_start(thal_pending *self)
{
    thal_queue_init(&self->queue, &self->rules.queue);
    thal_padding_init(&self->padding, self->model, &self->own_runner);
    /* The cap, of eleven days, lets the target be added to a time. */
    self->latency.target_ns =
        THAL_MIN(self->rules.latency_target_us, 1000000000000U) * THAL_NS_PER_US;
    const thal_model *model = self->model;
    bool needs_cores = model->backend.run && !model->plan.uses_gpu;
    self->latency.instance_count = needs_cores
                                       ? THAL_MIN(model->instance_count, model->info.cpu_count)
                                       : model->instance_count;
}

void thal_pending_drop_own(thal_pending *self, thal_dropped *out)
{
    THAL_LIST_EACH (link, &self->own_requests) {
        thal_list_remove(link);
        thal_list_insert(&out->failed_own, link);
    }
}

static void drop_all_if_down(thal_pending *self, thal_dropped *out)
{
    out->reason = thal_model_check_health(self->model);
    if (out->reason)
        thal_pending_drop_own(self, out);
    for (thal_request *request; out->reason && (request = thal_queue_first(&self->queue));) {
        thal_queue_remove(&self->queue, request);
        thal_list_insert(&out->failed, &request->queue_link);
    }
}

/* How many requests `instance` may prefetch. That is allowed only when clients cannot notice: one
 * instance, and no dynamic batching, queue limit, rate limiter or timeouts. */
static size_t prefetch_count(const thal_pending *self, thal_instance *instance)
{
    const thal_queue *queue = &self->queue;
    size_t most = atomic_load_explicit(&instance->prefetch_limit, memory_order_relaxed);
    if (most < 2 || !self->rules.is_plain || self->permits || self->model->instance_count > 1 ||
        thal_queue_next_expiry(queue) != THAL_NEVER)
        return 1;
    const thal_request *first = thal_queue_first(queue);
    size_t count = 0;
    for (const thal_request *request = first;
         request && count < most && request->rows == first->rows;
         request = thal_queue_next(queue, request))
        count++;
    return count;
}

/* Automatic batches are no larger than the row check has shown to be safe. */
static thal_capacity capacity_of(const thal_pending *self)
{
    const thal_model *model = self->model;
    uint32_t max_rows = model->config->batches_unasked ? thal_row_check_shown_rows(self->row_check)
                                                       : self->rules.batch.max_rows;
    return (thal_capacity){&self->run_times, THAL_MAX(max_rows, 1), model->instance_count};
}

thal_status thal_pending_check_deadline(thal_pending *self, const thal_request *request)
{
    thal_capacity capacity = capacity_of(self);
    return thal_overload_admits(&self->overload, &capacity, &self->queue, request)
               ? THAL_OK
               : fail_late(self->model);
}

void thal_pending_note_run(thal_pending *self, const thal_instance *instance)
{
    const thal_timing *timing = &instance->batch.timing;
    thal_overload_note_run(&self->overload, instance->run_request_count);
    /* A run that failed, or was stopped, has no end. */
    if (timing->compute_end_ns > timing->compute_start_ns) {
        uint64_t run_ns = timing->compute_end_ns - timing->compute_start_ns;
        thal_run_times_add(&self->run_times, instance->run_rows, run_ns);
        if (!instance->batch.is_trial)
            thal_row_check_note_run(self->row_check, instance->run_rows, run_ns);
    }
    if (self->latency.target_ns)
        thal_latency_target_note_end(&self->latency, instance->run_rows, self->queue.rows,
                                     capacity_of(self).max_rows, thal_now_ns());
}

/* Cuts the chosen batch short, or holds it back. */
static thal_decision meet_latency_target(thal_pending *self, thal_decision decision,
                                         thal_request *const *chosen, uint64_t now_ns)
{
    thal_ready_batch ready = {.oldest_ns = THAL_NEVER};
    for (size_t i = 0; i < decision.count; i++) {
        ready.rows += chosen[i]->rows;
        ready.oldest_ns = THAL_MIN(ready.oldest_ns, chosen[i]->timing.queued_ns);
        ready.newest_ns = THAL_MAX(ready.newest_ns, chosen[i]->timing.queued_ns);
    }
    if (decision.reason == THAL_CLOSED_QUEUE_EMPTY) {
        uint64_t until_ns =
            thal_latency_target_wait(&self->latency, &self->run_times, ready, now_ns);
        if (until_ns > now_ns)
            return (thal_decision){.wait_ns = until_ns};
    }
    uint32_t most = thal_latency_target_rows(&self->latency, &self->run_times, ready, now_ns);
    while (ready.rows > most && decision.count > 1) {
        ready.rows -= chosen[--decision.count]->rows;
        decision.reason = THAL_CLOSED_LATENCY_TARGET;
    }
    return decision;
}

static size_t input_size(const thal_request *request)
{
    return thal_tensors_size(request->body.inputs, request->body.input_count);
}

/* Clients' rows can be far larger than those that a limit was measured with. So past
 * max_batch_size, a batch holds no more bytes than were tried. */
static thal_decision keep_to_shown_bytes(const thal_pending *self, thal_decision decision,
                                         thal_request *const *chosen)
{
    size_t most = thal_row_check_shown_bytes(self->row_check);
    uint64_t rows = 0;
    size_t size = 0;
    for (size_t i = 0; i < decision.count && most != SIZE_MAX; i++) {
        rows += chosen[i]->rows;
        size += input_size(chosen[i]);
        if (i && rows > self->model->config->max_batch_size && size > most)
            return (thal_decision){i, THAL_NEVER, THAL_CLOSED_FULL};
    }
    return decision;
}

/* Leaves the chosen requests in the empty batch's array, and in the queue. */
static thal_decision decide(thal_pending *self, thal_batch *batch, uint64_t now_ns,
                            thal_dropped *out)
{
    thal_batch_policy policy = self->rules.batch;
    thal_capacity capacity = capacity_of(self);
    policy.max_rows =
        thal_overload_shed(&self->overload, &capacity, &self->queue, now_ns, &out->late);
    thal_queue_sweep(&self->queue, policy.max_rows, &out->cancelled);
    size_t wanted = THAL_MIN(policy.max_rows, self->queue.count);
    size_t room = thal_batch_reserve(batch, wanted);
    if (room < wanted)
        policy.max_rows = (uint32_t)room;
    if (policy.config->batches_unasked && capacity.max_rows == 1)
        policy.delay_us = 0;
    if (atomic_load_explicit(&self->padding.changes_answers, memory_order_relaxed))
        policy.max_padded_elements = 0;

    thal_decision decision = thal_policy_decide(&policy, &self->queue, now_ns, batch->requests);
    if (decision.reason == THAL_CLOSED_FULL && policy.max_rows < capacity.max_rows)
        decision.reason = THAL_CLOSED_OVERLOAD;
    decision = keep_to_shown_bytes(self, decision, batch->requests);
    return decision.count && self->latency.target_ns
               ? meet_latency_target(self, decision, batch->requests, now_ns)
               : decision;
}

/* The most rows of the request that may run at once, or 0 if it must run whole. */
static uint32_t part_rows_of(const thal_pending *self, const thal_request *request)
{
    const thal_config *config = self->model->config;
    uint64_t rows = config->takes_any_rows && request->rows > config->max_batch_size
                        ? thal_row_check_shown_rows(self->row_check)
                        : 0;
    if (rows) {
        size_t row_size = THAL_MAX(input_size(request) / request->rows, 1);
        size_t fitting = thal_row_check_shown_bytes(self->row_check) / row_size;
        rows = THAL_MIN(rows, THAL_MAX(fitting, config->max_batch_size));
    }
    if (request->length && thal_padding_fixes_outputs(config)) {
        uint64_t fitting = THAL_MAX(self->rules.batch.max_padded_elements / request->length, 1);
        rows = rows ? THAL_MIN(rows, fitting) : fitting;
    }
    return rows && rows < request->rows && thal_policy_can_join(config, request, request)
               ? (uint32_t)rows
               : 0;
}

/* Under preserve_ordering, a request that is skipped keeps its place among the responses. */
static void keep_order(thal_pending *self, thal_request *const *chosen, size_t count)
{
    thal_request *next = thal_queue_first(&self->queue);
    for (size_t i = 0; i < count; i++) {
        for (; !thal_ordering_has_entered(chosen[i]); next = thal_queue_next(&self->queue, next)) {
            if (!thal_ordering_has_entered(next))
                thal_ordering_enter(next);
        }
    }
}

static void choose_prefetched(const thal_pending *self, thal_batch *batch, size_t count)
{
    batch->requests[0] = thal_queue_first(&self->queue);
    for (size_t i = 1; i < count; i++)
        batch->requests[i] = thal_queue_next(&self->queue, batch->requests[i - 1]);
    batch->is_prefetched = count > 1;
}

/* Adds a request that has left the queue to the batch, padded to `length` if it is shorter. */
static void add_to_batch(thal_pending *self, thal_batch *batch, thal_request *request,
                         uint32_t length, thal_dropped *out)
{
    thal_status status = request->length < length
                             ? thal_padding_begin(&self->padding, request, length, &request)
                             : THAL_OK;
    if (status) {
        thal_status_free(out->reason);
        out->reason = status;
        thal_list_insert(&out->failed_own, &request->queue_link);
    } else {
        thal_batch_add(batch, request);
    }
}

static void take_chosen(thal_pending *self, thal_instance *instance, thal_decision decision,
                        thal_dropped *out)
{
    thal_batch *batch = &instance->batch;
    size_t count = decision.count;
    size_t prefetched = prefetch_count(self, instance);
    if (prefetched > 1) {
        count = thal_batch_reserve(batch, prefetched);
        choose_prefetched(self, batch, count);
    }
    if (self->rules.queue.preserve_ordering)
        keep_order(self, batch->requests, count);

    uint32_t length = 0;
    uint64_t rows = 0;
    uint64_t elements = 0;
    for (size_t i = 0; i < count; i++) {
        const thal_request *request = batch->requests[i];
        length = THAL_MAX(length, request->length);
        rows += request->rows;
        elements += (uint64_t)request->length * request->rows;
    }
    if (self->rules.is_dynamic)
        thal_stats_record_closing(self->model->stats, decision.reason, rows * length,
                                  rows * length - elements);
    thal_stats_add_pending(self->model->stats, -(int64_t)count);

    for (size_t i = 0; i < count; i++) {
        thal_request *request = batch->requests[i];
        thal_queue_remove(&self->queue, request);
        uint32_t part_rows = count == 1 ? part_rows_of(self, request) : 0;
        if (part_rows)
            thal_batch_add(batch, thal_parts_begin(request, part_rows, &self->own_runner));
        else
            add_to_batch(self, batch, request, length, out);
    }
}

static void take_own(thal_pending *self, thal_instance *instance)
{
    thal_link *first = self->own_requests.next;
    thal_list_remove(first);
    thal_batch_add(&instance->batch, THAL_CONTAINER(first, thal_request, queue_link));
}

bool thal_pending_fill(thal_pending *self, thal_instance *instance, uint64_t now_ns,
                       thal_dropped *out, uint64_t *out_due_ns)
{
    thal_queue *queue = &self->queue;
    thal_queue_expire(queue, now_ns, &out->expired);
    thal_decision decision = {.wait_ns = THAL_NEVER};
    if (instance)
        decision = decide(self, &instance->batch, now_ns, out);
    else
        drop_all_if_down(self, out);
    bool runs_own = instance && !thal_list_is_empty(&self->own_requests) &&
                    !(decision.count && self->ran_own_last);
    bool fills = (runs_own || decision.count) && thal_permits_take(self->permits, instance);
    if (fills) {
        if (runs_own)
            take_own(self, instance);
        else
            take_chosen(self, instance, decision, out);
        self->ran_own_last = runs_own;
        const thal_batch *batch = &instance->batch;
        instance->run_rows = batch->is_prefetched ? batch->requests[0]->rows : batch->rows;
        instance->run_request_count = batch->count;
        instance->busy = true;
        if (self->latency.target_ns)
            thal_latency_target_note_start(&self->latency, instance->run_rows);
    }
    uint64_t expiry_ns = thal_queue_next_expiry(queue);
    *out_due_ns = THAL_MIN(decision.wait_ns, expiry_ns);
    return fills;
}

/* Once rows are shown to be independent, inputs must have equal row counts, or one row to
 * broadcast. Any other model, such as one that takes a graph's nodes and edges, checks for
 * itself. */
thal_status thal_pending_check_rows(const thal_pending *self, const thal_request_body *body)
{
    if (!self->model->config->takes_any_rows || !thal_row_check_shown_rows(self->row_check))
        return THAL_OK;
    const thal_tensor *counted = NULL;
    for (size_t i = 0; i < body->input_count; i++) {
        const thal_tensor *input = &body->inputs[i];
        if (input->shape[0] == 1)
            continue;
        if (counted && counted->shape[0] != input->shape[0])
            return thal_config_fail_rows(self->model->config, input, counted);
        counted = input;
    }
    return THAL_OK;
}
