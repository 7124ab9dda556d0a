/* The batcher has no thread. A batch is formed by whichever thread makes one possible: a sender, at
 * the end of its turn, so that the batch holds all the requests of that turn; an instance that has
 * just finished, which goes on with no change of thread; or the timer, for delays and timeouts. */
#include "schedule/batch/batcher.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/log.h"
#include "schedule/batch/pending.h"
#include "schedule/ordering.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct batcher {
    thal_scheduler scheduler;
    thal_feeder feeder;
    thal_arena arena;
    thal_timer *timer;
    thal_timer *sweep_timer;
    atomic_bool sweep_due;
    atomic_size_t swept_count; /* What the last sweep left in the queue. */
    thal_task kick;
    thal_pins kicks;
    thal_ordering ordering;

    pthread_mutex_t lock; /* Guards what follows, and the instances' `busy`. */
    thal_pending pending;
    bool stopped;
    uint64_t timer_ns; /* Never later than the next thing that is due. */
    bool kick_pending;
    uint64_t next_warning_ns;
} batcher;

/* The timer is never moved later: firing early is harmless, and cheaper than resetting it for each
 * batch. */
static void wake_by(batcher *self, uint64_t deadline_ns)
{
    if (deadline_ns < self->timer_ns) {
        self->timer_ns = deadline_ns;
        thal_timer_set(self->timer, deadline_ns);
    }
}

static bool is_free(const batcher *self, const thal_instance *instance)
{
    return !instance->busy && !instance->info.passive &&
           atomic_load(&instance->health) == THAL_HEALTH_UP &&
           !(self->pending.permits && thal_permits_is_waiting(self->pending.permits, instance));
}

static thal_instance *find_free(const batcher *self)
{
    const thal_model *model = self->pending.model;
    for (size_t i = 0; i < model->instance_count; i++) {
        if (is_free(self, &model->instances[i]))
            return &model->instances[i];
    }
    return NULL;
}

/* With the lock held; see thal_pending_fill. */
static bool fill(batcher *self, thal_instance *instance, thal_dropped *out)
{
    if (!thal_pending_has_work(&self->pending))
        return false;
    uint64_t due_ns;
    bool filled = thal_pending_fill(&self->pending, instance, thal_now_ns(), out, &due_ns);
    wake_by(self, due_ns);
    return filled;
}

static void dispatch(batcher *self)
{
    for (bool more = true; more;) {
        thal_dropped out;
        thal_dropped_init(&out);
        pthread_mutex_lock(&self->lock);
        thal_instance *instance = find_free(self);
        bool filled = fill(self, instance, &out);
        /* If the rate limiter has put this instance in line, another may not have to wait. */
        more = instance && thal_pending_has_work(&self->pending) &&
               (filled || !is_free(self, instance));
        pthread_mutex_unlock(&self->lock);
        if (filled)
            thal_instance_start(instance);
        thal_dropped_answer(self->pending.model, &out);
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

/* Unlocks, and schedules a dispatch for the end of this thread's turn if an instance could run. */
static void unlock_and_kick(batcher *self)
{
    bool kick = thal_pending_has_work(&self->pending) && !self->kick_pending && find_free(self);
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
    thal_dropped out;
    thal_dropped_init(&out);
    pthread_mutex_lock(&self->lock);
    instance->busy = false;
    thal_pending_note_run(&self->pending, instance);
    thal_permits_return(self->pending.permits, instance, thal_pending_has_work(&self->pending));
    bool filled = fill(self, is_free(self, instance) ? instance : NULL, &out);
    if (filled || !is_free(self, instance))
        unlock_and_kick(self);
    else
        pthread_mutex_unlock(&self->lock);
    thal_dropped_answer(self->pending.model, &out);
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
 * wait lets one sweep remove a whole burst of cancelled requests. A long queue takes long to sweep,
 * so it is swept less often. */
static void on_cancel(void *context)
{
    batcher *self = context;
    if (!atomic_exchange(&self->sweep_due, true))
        thal_timer_set(self->sweep_timer, thal_now_ns() + THAL_NS_PER_MS +
                                              atomic_load(&self->swept_count) * THAL_NS_PER_US);
}

/* Removes cancelled requests and fills free instances, so that the queue limit counts only requests
 * that really have to wait. The queue is searched only after a cancellation, so a refusal takes
 * constant time. Called with the lock held, which it drops meanwhile. */
static void make_room(batcher *self)
{
    thal_dropped out;
    thal_dropped_init(&out);
    if (atomic_exchange(&self->sweep_due, false)) {
        thal_queue_sweep(&self->pending.queue, SIZE_MAX, &out.cancelled);
        atomic_store(&self->swept_count, self->pending.queue.count);
    }
    pthread_mutex_unlock(&self->lock);
    thal_dropped_answer(self->pending.model, &out);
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
    if (thal_queue_limit_reached(&self->pending.queue, request))
        make_room(self);
    uint32_t limit = thal_queue_limit_reached(&self->pending.queue, request);
    if (limit)
        return thal_fail(
            THAL_UNAVAILABLE,
            "Exceeds maximum queue size: %u requests are already waiting for model "
            "'%s'; retry later, add instances, or raise max_queue_size or --default-max-queue-size",
            limit, self->pending.model->info.name);
    THAL_TRY(thal_model_check_health(self->pending.model));
    THAL_TRY(thal_pending_check_deadline(&self->pending, request));
    THAL_TRY(thal_queue_push(&self->pending.queue, request));
    thal_request_watch(request, on_cancel, self);
    thal_stats_add_pending(self->pending.model->stats, 1);
    wake_by(self, thal_queue_next_expiry(&self->pending.queue));
    return THAL_OK;
}

static thal_status fail_stopped(const batcher *self)
{
    return thal_fail(THAL_CANCELLED, "model '%s' is being unloaded",
                     self->pending.model->info.name);
}

static void run_own(thal_own_runner *runner, thal_request *request)
{
    batcher *self = THAL_CONTAINER(runner, batcher, pending.own_runner);
    pthread_mutex_lock(&self->lock);
    thal_status refusal =
        self->stopped ? fail_stopped(self) : thal_model_check_health(self->pending.model);
    if (refusal) {
        pthread_mutex_unlock(&self->lock);
        thal_request_fail(request, refusal);
        return;
    }
    thal_list_insert(&self->pending.own_requests, &request->queue_link);
    unlock_and_kick(self);
}

static thal_status submit(thal_scheduler *scheduler, thal_request *request)
{
    batcher *self = THAL_CONTAINER(scheduler, batcher, scheduler);
    THAL_TRY(thal_pending_check_rows(&self->pending, &request->body));
    if (self->pending.model->config->is_padded)
        request->length = thal_padding_length_of(self->pending.model->config, request);
    thal_row_check_observe(self->pending.row_check, request);
    if (self->pending.rules.queue.preserve_ordering)
        THAL_TRY(thal_ordering_prepare(&self->ordering, request));
    pthread_mutex_lock(&self->lock);
    thal_status status = enqueue(self, request);
    unlock_and_kick(self);
    return status;
}

static void note_cancelled(thal_scheduler *scheduler, const thal_request *request)
{
    batcher *self = THAL_CONTAINER(scheduler, batcher, scheduler);
    pthread_mutex_lock(&self->lock);
    uint64_t now_ns = thal_request_cancelled_ns(request);
    thal_overload_note_loss(&self->pending.overload, &self->pending.run_times, request, now_ns);
    uint64_t waited_ns = thal_overload_patience_ns(&self->pending.overload, now_ns);
    /* With nothing queued the model is only slow, which more instances would not cure. */
    bool warns = waited_ns && self->pending.queue.count && now_ns >= self->next_warning_ns;
    if (warns)
        self->next_warning_ns = now_ns + 60 * THAL_NS_PER_S;
    pthread_mutex_unlock(&self->lock);
    if (warns)
        thal_log(THAL_LOG_WARNING,
                 "model '%s' is overloaded: its clients give up after about %" PRIu64 " ms, so "
                 "requests that can still be answered in time go first; add instances or servers, "
                 "or send less",
                 self->pending.model->info.name, waited_ns / THAL_NS_PER_MS);
}

static void flush(thal_scheduler *scheduler)
{
    batcher *self = THAL_CONTAINER(scheduler, batcher, scheduler);
    pthread_mutex_lock(&self->lock);
    self->pending.rules.batch.delay_us = 0;
    unlock_and_kick(self);
}

static void stop(thal_scheduler *scheduler)
{
    batcher *self = THAL_CONTAINER(scheduler, batcher, scheduler);
    thal_dropped out;
    thal_dropped_init(&out);
    out.reason = fail_stopped(self);
    pthread_mutex_lock(&self->lock);
    self->stopped = true;
    thal_row_check *row_check = self->pending.row_check;
    self->pending.row_check = NULL;
    thal_pending_drop_own(&self->pending, &out);
    pthread_mutex_unlock(&self->lock);
    thal_dropped_answer(self->pending.model, &out);
    thal_row_check_destroy(row_check);
}

static void destroy(thal_scheduler *scheduler)
{
    batcher *self = THAL_CONTAINER(scheduler, batcher, scheduler);
    thal_pins_drain(&self->kicks, THAL_NEVER);
    thal_timer_destroy(self->sweep_timer);
    /* The timer can still fire, so the permits are detached under the lock. */
    pthread_mutex_lock(&self->lock);
    thal_permits *permits = self->pending.permits;
    self->pending.permits = NULL;
    pthread_mutex_unlock(&self->lock);
    thal_permits_destroy(permits);
    thal_timer_destroy(self->timer);
    thal_ordering_deinit(&self->ordering);
    thal_pins_deinit(&self->kicks);
    thal_queue_deinit(&self->pending.queue);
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
        .scheduler = {.submit = submit,
                      .flush = flush,
                      .stop = stop,
                      .note_cancelled = note_cancelled,
                      .destroy = destroy},
        .feeder = {on_finish, on_health, model->config->is_padded ? thal_padding_fill : NULL},
        .pending = {.model = model, .own_runner.run = run_own},
        .timer = thal_timer_create(model->runtime->timers, on_timer, self),
        .sweep_timer = thal_timer_create(model->runtime->timers, on_sweep_timer, self),
        .kick.run = on_kick,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .timer_ns = THAL_NEVER,
    };
    thal_list_init(&self->pending.own_requests);
    thal_pins_init(&self->kicks);
    thal_ordering_init(&self->ordering);
    thal_status status = self->timer && self->sweep_timer
                             ? thal_batching_rules_read(model, &self->arena, &self->pending.rules)
                             : thal_fail_memory();
    if (!status)
        status = thal_permits_create(model, on_permit, self, &self->pending.permits);
    if (!status)
        status = thal_row_check_create(model, &self->pending.own_runner, &self->pending.row_check);
    if (status) {
        destroy(&self->scheduler);
        return status;
    }
    thal_pending_start(&self->pending);
    for (size_t i = 0; i < model->instance_count; i++)
        atomic_store(&model->instances[i].feeder, &self->feeder);
    thal_row_check_start(self->pending.row_check);
    *out_scheduler = &self->scheduler;
    return THAL_OK;
}
