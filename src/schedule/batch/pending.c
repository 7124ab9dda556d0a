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
    if (timing->compute_end_ns > timing->compute_start_ns)
        thal_run_times_add(&self->run_times, instance->run_rows,
                           timing->compute_end_ns - timing->compute_start_ns);
}

static thal_decision decide(thal_pending *self, uint64_t now_ns, thal_dropped *out)
{
    thal_batch_policy policy = self->rules.batch;
    thal_capacity capacity = capacity_of(self);
    policy.max_rows =
        thal_overload_shed(&self->overload, &capacity, &self->queue, now_ns, &out->late);
    thal_queue_sweep(&self->queue, policy.max_rows, &out->cancelled);
    if (policy.config->batches_unasked && capacity.max_rows == 1)
        policy.delay_us = 0;
    return thal_policy_decide(&policy, &self->queue, now_ns);
}

/* The request itself, or its first part if it has more rows than a batch and may be split. */
static thal_request *first_to_run(thal_pending *self, thal_request *request)
{
    const thal_config *config = self->model->config;
    if (!config->takes_any_rows || request->rows <= config->max_batch_size)
        return request;
    uint32_t shown_rows = thal_row_check_shown_rows(self->row_check);
    return shown_rows && thal_policy_can_join(config, request, request)
               ? thal_parts_begin(request, shown_rows, &self->own_runner)
               : request;
}

static void take_queued(thal_pending *self, thal_instance *instance, size_t due_count)
{
    size_t prefetched = prefetch_count(self, instance);
    size_t count = thal_batch_reserve(&instance->batch, THAL_MAX(due_count, prefetched));
    instance->batch.is_prefetched = prefetched > 1;
    for (size_t i = 0; i < count; i++) {
        thal_request *request = thal_queue_first(&self->queue);
        thal_queue_remove(&self->queue, request);
        if (self->rules.queue.preserve_ordering)
            thal_ordering_enter(request);
        thal_batch_add(&instance->batch, first_to_run(self, request));
    }
    thal_stats_add_pending(self->model->stats, -(int64_t)count);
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
    thal_decision decision = {0, THAL_NEVER};
    if (instance)
        decision = decide(self, now_ns, out);
    else
        drop_all_if_down(self, out);
    bool runs_own = instance && !thal_list_is_empty(&self->own_requests) &&
                    !(decision.count && self->ran_own_last);
    bool fills = (runs_own || decision.count) && thal_permits_take(self->permits, instance);
    if (fills) {
        if (runs_own)
            take_own(self, instance);
        else
            take_queued(self, instance, decision.count);
        self->ran_own_last = runs_own;
        const thal_batch *batch = &instance->batch;
        instance->run_rows = batch->is_prefetched ? batch->requests[0]->rows : batch->rows;
        instance->run_request_count = batch->count;
        instance->busy = true;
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
