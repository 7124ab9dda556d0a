/* The batcher has no thread. A batch is formed by whichever thread makes one possible: a sender at
 * the end of its turn, so that the batch holds all that the turn brought; an instance that has just
 * finished, which carries on without a hand-over; or the timer, for delays and timeouts. */
#include "schedule/batch/batcher.h"

#include "base/checked.h"
#include "base/clock.h"
#include "config/inputs.h"
#include "model/instance.h"
#include "schedule/batch/parts.h"
#include "schedule/batch/row_check.h"
#include "schedule/batch/rules.h"
#include "schedule/limiter.h"
#include "schedule/ordering.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct batcher {
    thal_scheduler scheduler;
    thal_feeder feeder;
    thal_model *model;
    thal_arena arena;
    thal_timer *timer;
    thal_timer *sweep_timer;
    atomic_bool sweep_due;
    thal_task kick;
    thal_pins kicks;
    thal_ordering ordering;
    thal_permits *permits;
    thal_own_runner own_runner;
    thal_row_check *row_check;

    pthread_mutex_t lock; /* Guards what follows, and the instances' `busy`. */
    thal_batching_rules rules;
    thal_queue queue;
    thal_link own_requests; /* Trials and parts; see own_requests.h. */
    bool ran_own_last;
    bool stopped;
    uint64_t timer_ns; /* Never later than the next thing that is due. */
    bool kick_pending;
} batcher;

/* Requests that have left the queue without running, to be answered once the lock is dropped. */
typedef struct dropped {
    thal_link expired;
    thal_link cancelled;
    thal_link stranded;
    thal_link stranded_own;
    thal_status stranded_reason;
} dropped;

static void dropped_init(dropped *out)
{
    thal_list_init(&out->expired);
    thal_list_init(&out->cancelled);
    thal_list_init(&out->stranded);
    thal_list_init(&out->stranded_own);
    out->stranded_reason = THAL_OK;
}

static void fail_queued(batcher *self, thal_link *link, thal_status error)
{
    thal_stats_add_pending(self->model->stats, -1);
    thal_request_fail(THAL_CONTAINER(link, thal_request, queue_link), error);
}

static void answer_dropped(batcher *self, dropped *out)
{
    const char *name = self->model->info.name;
    THAL_LIST_EACH (link, &out->expired) {
        const thal_request *request = THAL_CONTAINER(link, thal_request, queue_link);
        fail_queued(self, link,
                    thal_fail(THAL_UNAVAILABLE,
                              "Request timeout expired: model '%s' did not start it within %" PRIu64
                              " microseconds; retry, allow longer, or add instances",
                              name,
                              (request->expiry_ns - request->timing.queued_ns) / THAL_NS_PER_US));
    }
    THAL_LIST_EACH (link, &out->cancelled)
        fail_queued(
            self, link,
            thal_fail(THAL_CANCELLED, "the request was cancelled before model '%s' ran it", name));
    THAL_LIST_EACH (link, &out->stranded)
        fail_queued(self, link, thal_status_clone(out->stranded_reason));
    THAL_LIST_EACH (link, &out->stranded_own)
        thal_request_fail(THAL_CONTAINER(link, thal_request, queue_link),
                          thal_status_clone(out->stranded_reason));
    thal_status_free(out->stranded_reason);
}

static bool has_work(const batcher *self)
{
    return self->queue.count || !thal_list_is_empty(&self->own_requests);
}

/* The timer is never moved later: firing early is harmless, and cheaper than a change a batch. */
static void wake_by(batcher *self, uint64_t deadline_ns)
{
    if (deadline_ns < self->timer_ns) {
        self->timer_ns = deadline_ns;
        thal_timer_set(self->timer, deadline_ns);
    }
}

static bool is_free(const batcher *self, const thal_instance *instance)
{
    return !instance->busy && !instance->passive &&
           atomic_load(&instance->health) == THAL_HEALTH_UP &&
           !(self->permits && thal_permits_is_waiting(self->permits, instance));
}

static thal_instance *find_free(const batcher *self)
{
    for (size_t i = 0; i < self->model->instance_count; i++) {
        if (is_free(self, &self->model->instances[i]))
            return &self->model->instances[i];
    }
    return NULL;
}

static void strand_own(batcher *self, dropped *out)
{
    THAL_LIST_EACH (link, &self->own_requests) {
        thal_list_remove(link);
        thal_list_insert(&out->stranded_own, link);
    }
}

static void strand_if_down(batcher *self, dropped *out)
{
    out->stranded_reason = thal_model_check_health(self->model);
    if (out->stranded_reason)
        strand_own(self, out);
    for (thal_request *request;
         out->stranded_reason && (request = thal_queue_first(&self->queue));) {
        thal_queue_remove(&self->queue, request);
        thal_list_insert(&out->stranded, &request->queue_link);
    }
}

/* How many requests `instance` may be given ahead of their turn. That hides nothing from clients
 * if they could not have been batched, overtaken, refused, timed out or run elsewhere instead. */
static size_t prefetch_count(const batcher *self, thal_instance *instance)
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

/* Batching that nobody asked for goes only as far as the model is shown to keep rows apart. */
static thal_decision decide(const batcher *self, uint64_t now_ns)
{
    thal_batch_policy policy = self->rules.batch;
    if (policy.config->batches_unasked) {
        uint32_t shown_rows = thal_row_check_shown_rows(self->row_check);
        policy.max_rows = THAL_MAX(shown_rows, 1);
        policy.delay_us = shown_rows ? policy.delay_us : 0;
    }
    return thal_policy_decide(&policy, &self->queue, now_ns);
}

/* The request itself, or its first part if it has more rows than a batch and may be split. */
static thal_request *first_to_run(batcher *self, thal_request *request)
{
    const thal_config *config = self->model->config;
    if (!config->takes_any_rows || request->rows <= config->max_batch_size)
        return request;
    uint32_t shown_rows = thal_row_check_shown_rows(self->row_check);
    return shown_rows && thal_policy_can_join(config, request, request)
               ? thal_parts_begin(request, shown_rows, &self->own_runner)
               : request;
}

static void take_queued(batcher *self, thal_instance *instance, size_t due_count)
{
    size_t prefetched = prefetch_count(self, instance);
    size_t count = thal_batch_reserve(&instance->batch, THAL_MAX(due_count, prefetched));
    instance->batch.is_prefetched = prefetched > 1;
    for (size_t i = 0; i < count; i++) {
        thal_request *request = thal_queue_first(&self->queue);
        thal_queue_remove(&self->queue, request);
        if (self->rules.preserve_ordering)
            thal_ordering_enter(request);
        thal_batch_add(&instance->batch, first_to_run(self, request));
    }
    thal_stats_add_pending(self->model->stats, -(int64_t)count);
}

static void take_own(batcher *self, thal_instance *instance)
{
    thal_link *first = self->own_requests.next;
    thal_list_remove(first);
    thal_batch_add(&instance->batch, THAL_CONTAINER(first, thal_request, queue_link));
}

/* With the lock held: drops what may not run, then gives `instance` (which may be NULL) a batch
 * if one is due. Returns whether it did. */
static bool fill(batcher *self, thal_instance *instance, dropped *out)
{
    thal_queue *queue = &self->queue;
    if (!has_work(self))
        return false;
    uint64_t now_ns = thal_now_ns();
    thal_queue_expire(queue, now_ns, &out->expired);
    thal_decision decision = {0, THAL_NEVER};
    if (instance) {
        thal_queue_sweep(queue, self->rules.batch.max_rows, &out->cancelled);
        decision = decide(self, now_ns);
    } else {
        strand_if_down(self, out);
    }
    bool runs_own = instance && !thal_list_is_empty(&self->own_requests) &&
                    !(decision.count && self->ran_own_last);
    bool fills = (runs_own || decision.count) && thal_permits_take(self->permits, instance);
    if (fills) {
        if (runs_own)
            take_own(self, instance);
        else
            take_queued(self, instance, decision.count);
        self->ran_own_last = runs_own;
        instance->busy = true;
    }
    uint64_t expiry_ns = thal_queue_next_expiry(queue);
    wake_by(self, THAL_MIN(decision.wait_ns, expiry_ns));
    return fills;
}

static void dispatch(batcher *self)
{
    for (bool more = true; more;) {
        dropped out;
        dropped_init(&out);
        pthread_mutex_lock(&self->lock);
        thal_instance *instance = find_free(self);
        bool filled = fill(self, instance, &out);
        /* If the rate limiter has put this instance in line, another may not have to wait. */
        more = instance && has_work(self) && (filled || !is_free(self, instance));
        pthread_mutex_unlock(&self->lock);
        if (filled)
            thal_instance_start(instance);
        answer_dropped(self, &out);
    }
}

static void on_kick(thal_task *task)
{
    batcher *self = THAL_CONTAINER(task, batcher, kick);
    pthread_mutex_lock(&self->lock);
    self->kick_pending = false;
    pthread_mutex_unlock(&self->lock);
    dispatch(self);
    thal_pins_remove(&self->kicks);
}

/* Drops the lock, and has this thread's turn end in a dispatch if one could do anything. */
static void unlock_and_kick(batcher *self)
{
    bool kick = has_work(self) && !self->kick_pending && find_free(self);
    if (kick) {
        self->kick_pending = true;
        thal_pins_add(&self->kicks);
    }
    pthread_mutex_unlock(&self->lock);
    if (kick)
        thal_turn_defer(&self->kick);
}

static void on_timer(void *context)
{
    batcher *self = context;
    pthread_mutex_lock(&self->lock);
    self->timer_ns = THAL_NEVER;
    pthread_mutex_unlock(&self->lock);
    dispatch(self);
}

static bool on_finish(thal_feeder *feeder, thal_instance *instance)
{
    batcher *self = THAL_CONTAINER(feeder, batcher, feeder);
    dropped out;
    dropped_init(&out);
    pthread_mutex_lock(&self->lock);
    instance->busy = false;
    thal_permits_return(self->permits, instance, has_work(self));
    bool filled = fill(self, is_free(self, instance) ? instance : NULL, &out);
    if (filled || !is_free(self, instance))
        unlock_and_kick(self);
    else
        pthread_mutex_unlock(&self->lock);
    answer_dropped(self, &out);
    return filled;
}

static void on_health(thal_feeder *feeder)
{
    dispatch(THAL_CONTAINER(feeder, batcher, feeder));
}

static void on_permit(void *context)
{
    dispatch(context);
}

/* Runs under the request's lock, which is taken inside ours, so it can only set a timer. The short
 * wait lets one sweep serve a whole burst of hang-ups. */
static void on_cancel(void *context)
{
    batcher *self = context;
    if (!atomic_exchange(&self->sweep_due, true))
        thal_timer_set(self->sweep_timer, thal_now_ns() + THAL_NS_PER_MS);
}

/* A limit counts only requests that really have to wait: not those that a free instance would take
 * at the end of this turn, nor those whose clients have gone. The queue is searched for those only
 * after a cancellation, so a refusal costs the same however long it is. Called with the lock held.
 */
static void make_room(batcher *self)
{
    dropped out;
    dropped_init(&out);
    if (atomic_exchange(&self->sweep_due, false))
        thal_queue_sweep(&self->queue, SIZE_MAX, &out.cancelled);
    pthread_mutex_unlock(&self->lock);
    answer_dropped(self, &out);
    dispatch(self);
    pthread_mutex_lock(&self->lock);
}

static void on_sweep_timer(void *context)
{
    batcher *self = context;
    pthread_mutex_lock(&self->lock);
    make_room(self);
    pthread_mutex_unlock(&self->lock);
}

static thal_status enqueue(batcher *self, thal_request *request)
{
    if (thal_queue_limit_reached(&self->queue, request))
        make_room(self);
    uint32_t limit = thal_queue_limit_reached(&self->queue, request);
    if (limit)
        return thal_fail(
            THAL_UNAVAILABLE,
            "Exceeds maximum queue size: %u requests are already waiting for model "
            "'%s'; retry later, add instances, or raise max_queue_size or --default-max-queue-size",
            limit, self->model->info.name);
    THAL_TRY(thal_model_check_health(self->model));
    THAL_TRY(thal_queue_push(&self->queue, request));
    thal_request_watch(request, on_cancel, self);
    thal_stats_add_pending(self->model->stats, 1);
    wake_by(self, thal_queue_next_expiry(&self->queue));
    return THAL_OK;
}

static thal_status fail_stopped(const batcher *self)
{
    return thal_fail(THAL_CANCELLED, "model '%s' is being unloaded", self->model->info.name);
}

static void run_own(thal_own_runner *runner, thal_request *request)
{
    batcher *self = THAL_CONTAINER(runner, batcher, own_runner);
    pthread_mutex_lock(&self->lock);
    thal_status refusal = self->stopped ? fail_stopped(self) : thal_model_check_health(self->model);
    if (refusal) {
        pthread_mutex_unlock(&self->lock);
        thal_request_fail(request, refusal);
        return;
    }
    thal_list_insert(&self->own_requests, &request->queue_link);
    unlock_and_kick(self);
}

/* Where rows are separate, inputs of unlike row counts are a mistake, unless one is broadcast.
 * Any other model, such as one that takes a graph's nodes and edges, judges them itself. */
static thal_status check_row_counts(const batcher *self, const thal_request_body *body)
{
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

static thal_status submit(thal_scheduler *scheduler, thal_request *request)
{
    batcher *self = THAL_CONTAINER(scheduler, batcher, scheduler);
    if (self->model->config->takes_any_rows && thal_row_check_shown_rows(self->row_check))
        THAL_TRY(check_row_counts(self, &request->body));
    thal_row_check_observe(self->row_check, request);
    if (self->rules.preserve_ordering)
        THAL_TRY(thal_ordering_prepare(&self->ordering, request));
    pthread_mutex_lock(&self->lock);
    thal_status status = enqueue(self, request);
    unlock_and_kick(self);
    return status;
}

static void flush(thal_scheduler *scheduler)
{
    batcher *self = THAL_CONTAINER(scheduler, batcher, scheduler);
    pthread_mutex_lock(&self->lock);
    self->rules.batch.delay_us = 0;
    unlock_and_kick(self);
}

static void stop(thal_scheduler *scheduler)
{
    batcher *self = THAL_CONTAINER(scheduler, batcher, scheduler);
    dropped out;
    dropped_init(&out);
    out.stranded_reason = fail_stopped(self);
    pthread_mutex_lock(&self->lock);
    self->stopped = true;
    thal_row_check *row_check = self->row_check;
    self->row_check = NULL;
    strand_own(self, &out);
    pthread_mutex_unlock(&self->lock);
    answer_dropped(self, &out);
    thal_row_check_destroy(row_check);
}

static void destroy(thal_scheduler *scheduler)
{
    batcher *self = THAL_CONTAINER(scheduler, batcher, scheduler);
    thal_pins_drain(&self->kicks, THAL_NEVER);
    thal_timer_destroy(self->sweep_timer);
    /* Until it is gone, the timer may still look at the permits. */
    pthread_mutex_lock(&self->lock);
    thal_permits *permits = self->permits;
    self->permits = NULL;
    pthread_mutex_unlock(&self->lock);
    thal_permits_destroy(permits);
    thal_timer_destroy(self->timer);
    thal_ordering_deinit(&self->ordering);
    thal_pins_deinit(&self->kicks);
    thal_queue_deinit(&self->queue);
    pthread_mutex_destroy(&self->lock);
    thal_arena_deinit(&self->arena);
    free(self);
}

thal_status thal_batcher_create(thal_model *model, thal_scheduler **out_scheduler)
{
    *out_scheduler = NULL;
    batcher *self = malloc(sizeof *self);
    if (!self)
        return thal_fail_memory();
    *self = (batcher){
        .scheduler = {.submit = submit, .flush = flush, .stop = stop, .destroy = destroy},
        .own_runner.run = run_own,
        .feeder = {on_finish, on_health},
        .model = model,
        .timer = thal_timer_create(model->runtime->timers, on_timer, self),
        .sweep_timer = thal_timer_create(model->runtime->timers, on_sweep_timer, self),
        .kick.run = on_kick,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .timer_ns = THAL_NEVER,
    };
    thal_list_init(&self->own_requests);
    thal_pins_init(&self->kicks);
    thal_ordering_init(&self->ordering);
    thal_status status =
        self->timer && self->sweep_timer
            ? thal_batching_rules_read(model->config, model->runtime->default_max_queue_size,
                                       &self->arena, &self->rules)
            : thal_fail_memory();
    if (!status)
        status = thal_permits_create(model, on_permit, self, &self->permits);
    if (!status)
        status = thal_row_check_create(model, &self->own_runner, &self->row_check);
    if (status) {
        destroy(&self->scheduler);
        return status;
    }
    thal_queue_init(&self->queue, &self->rules.queue);
    for (size_t i = 0; i < model->instance_count; i++)
        atomic_store(&model->instances[i].feeder, &self->feeder);
    thal_row_check_start(self->row_check);
    *out_scheduler = &self->scheduler;
    return THAL_OK;
}
