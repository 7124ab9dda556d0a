/* Like the dynamic batcher, this has no thread: senders, instances and timers drive it. One lock
 * guards everything, and requests are answered and instances started only after it is dropped. */
#include "schedule/sequence/sequence.h"

#include "base/checked.h"
#include "base/clock.h"
#include "request/response.h"
#include "schedule/limiter.h"
#include "schedule/ordering.h"
#include "schedule/sequence/state.h"

#include <stdlib.h>

#define RETRY_NS (10 * THAL_NS_PER_MS) /* After memory was short. */

typedef struct sequencer {
    thal_scheduler scheduler;
    thal_feeder feeder;
    thal_arena arena;
    thal_timer *timer;
    thal_timer *idle_timer;
    thal_timer *review_timer;
    atomic_bool review_due;
    thal_task kick;
    thal_pins users; /* Calls that may still run after the version's last pin is gone. */
    thal_ordering ordering;
    thal_permits *permits;

    pthread_mutex_t lock; /* Guards what follows, and the instances' `busy`. */
    thal_slots slots;
    uint64_t timer_ns; /* Never later than the next thing that is due. */
    bool kick_pending;
} sequencer;

static void wake_by(sequencer *self, uint64_t deadline_ns)
{
    if (deadline_ns < self->timer_ns) {
        self->timer_ns = deadline_ns;
        thal_timer_set(self->timer, deadline_ns);
    }
}

static bool could_run(const thal_sequence_instance *instance)
{
    return instance->ready.count && !instance->base->busy &&
           atomic_load(&instance->base->health) == THAL_HEALTH_UP;
}

static void enter(sequencer *self)
{
    pthread_mutex_lock(&self->lock);
    self->slots.now_ns = thal_now_ns();
}

static void keep_idle_time(sequencer *self)
{
    thal_slots *slots = &self->slots;
    if (!thal_list_is_empty(&slots->idle) &&
        thal_idle_clock_run(&slots->idle_clock, slots->now_ns, thal_slots_idle_us(slots)))
        thal_timer_set(self->idle_timer, slots->idle_clock.next_ns);
}

/* Unlocks, and fails the requests that were dropped. */
static void leave(sequencer *self)
{
    thal_link dropped;
    thal_list_init(&dropped);
    if (!thal_list_is_empty(&self->slots.dropped)) {
        thal_list_insert(&self->slots.dropped, &dropped);
        thal_list_remove(&self->slots.dropped);
    }
    wake_by(self, thal_slots_next_deadline(&self->slots));
    keep_idle_time(self);
    pthread_mutex_unlock(&self->lock);
    THAL_LIST_EACH (link, &dropped) {
        thal_sequence_entry *entry = THAL_CONTAINER(link, thal_sequence_entry, link);
        thal_request_fail(entry->request, entry->error);
    }
}

/* The same, and schedules a dispatch for the end of this thread's turn if an instance could run. */
static void leave_and_kick(sequencer *self)
{
    thal_slots_update(&self->slots);
    bool kick = false;
    for (size_t i = 0; i < self->slots.instance_count && !kick && !self->kick_pending; i++)
        kick = could_run(&self->slots.instances[i]);
    if (kick) {
        self->kick_pending = true;
        thal_pins_add(&self->users);
    }
    leave(self);
    if (kick)
        thal_turn_defer(&self->kick);
}

/* Gives the instance a batch if one is due. Returns whether it did. */
static bool fill(sequencer *self, thal_sequence_instance *instance)
{
    if (!could_run(instance))
        return false;
    thal_slots *slots = &self->slots;
    thal_instance *base = instance->base;
    thal_decision decision = thal_slots_decide(slots, instance);
    /* Cancelled steps may have left slots free. */
    wake_by(self, thal_list_is_empty(&slots->dropped) ? decision.wait_ns : slots->now_ns);
    if (!decision.count || !thal_permits_take(self->permits, base))
        return false;
    thal_slots_fill(slots, instance, decision.count);
    base->busy = base->batch.count > 0;
    if (!base->busy) {
        thal_permits_return(self->permits, base, false);
        wake_by(self, slots->now_ns + RETRY_NS);
    }
    return base->busy;
}

/* Called with the lock, which it drops. */
static void leave_and_dispatch(sequencer *self)
{
    thal_slots_update(&self->slots);
    thal_sequence_instance *filled = NULL;
    for (size_t i = 0; i < self->slots.instance_count; i++) {
        thal_sequence_instance *instance = &self->slots.instances[i];
        if (fill(self, instance)) {
            instance->next_to_start = filled;
            filled = instance;
        }
    }
    leave(self);
    for (thal_sequence_instance *next; filled; filled = next) {
        next = filled->next_to_start;
        thal_instance_start(filled->base);
    }
}

static void on_kick(thal_task *task)
{
    sequencer *self = THAL_CONTAINER(task, sequencer, kick);
    enter(self);
    self->kick_pending = false;
    leave_and_dispatch(self);
    thal_pins_remove(&self->users);
}

static void on_timer(void *context)
{
    sequencer *self = context;
    enter(self);
    self->timer_ns = THAL_NEVER;
    leave_and_dispatch(self);
}

/* The clock runs on while any sequence lives, so that a step need not start it again. */
static void on_idle_timer(void *context)
{
    sequencer *self = context;
    thal_slots *slots = &self->slots;
    enter(self);
    if (slots->table.count && slots->idle_clock.period_ns) {
        uint64_t probed_ns = thal_intake_probe(slots->model->runtime->intake);
        thal_idle_clock_tick(&slots->idle_clock, slots->now_ns, probed_ns);
        thal_timer_set(self->idle_timer, slots->idle_clock.next_ns);
    } else {
        thal_idle_clock_stop(&slots->idle_clock);
    }
    leave_and_dispatch(self);
}

static void on_permit(void *context)
{
    enter(context);
    leave_and_dispatch(context);
}

/* A request was cancelled, or its reader has caught up. This runs under that request's lock, which
 * is taken inside ours, so it can only set a timer. */
static void on_request_change(void *context)
{
    sequencer *self = context;
    if (!atomic_exchange(&self->review_due, true))
        thal_timer_set(self->review_timer, thal_now_ns() + THAL_NS_PER_MS);
}

static void on_review_timer(void *context)
{
    sequencer *self = context;
    atomic_store(&self->review_due, false);
    enter(self);
    thal_slots_review_all(&self->slots);
    leave_and_dispatch(self);
}

static void on_health(thal_feeder *feeder)
{
    sequencer *self = THAL_CONTAINER(feeder, sequencer, feeder);
    enter(self);
    thal_slots_check_health(&self->slots);
    leave_and_dispatch(self);
}

static bool on_finish(thal_feeder *feeder, thal_instance *base)
{
    sequencer *self = THAL_CONTAINER(feeder, sequencer, feeder);
    thal_slots *slots = &self->slots;
    thal_sequence_instance *instance = slots->instances;
    while (instance->base != base)
        instance++;
    enter(self);
    base->busy = false;
    if (slots->rules.advances_at_finish) {
        THAL_LIST_EACH (link, &instance->running)
            thal_slots_finish_step(slots, THAL_CONTAINER(link, thal_sequence, activity_link), NULL,
                                   false);
    }
    thal_slots_update(slots);
    /* Answers that follow in this turn will make more steps ready, so wait to batch them too. */
    bool awaits_answers = !thal_list_is_empty(&instance->running);
    thal_permits_return(self->permits, base, instance->ready.count > 0);
    bool filled = !awaits_answers && fill(self, instance);
    leave_and_kick(self);
    return filled;
}

/* The step holds a reference to the request, and with it to the entry, until this returns. */
static void on_step_response(void *context, thal_response *response, bool final)
{
    thal_sequence_entry *entry = context;
    thal_request *request = entry->request;
    thal_sequence *sequence = entry->sequence;
    sequencer *self = THAL_CONTAINER(entry->slots, sequencer, slots);
    thal_timing_extend(&request->timing, &entry->step->timing);
    if (sequence && response && !response->body.error) {
        thal_status status =
            thal_states_update(&self->slots.model->sequence, &response->body, sequence->states);
        if (status)
            thal_response_set_error(response, status);
    }
    if (!final || !sequence) {
        thal_request_respond(request, response, final);
        return;
    }
    bool again = self->slots.rules.is_iterative && entry->step->rescheduled &&
                 !(response && response->body.error);
    bool was_cancelled = thal_request_is_cancelled(request);
    /* The answer goes first, so that the next step's cannot overtake it. */
    if (response || !again)
        thal_request_respond(request, response, !again);
    thal_pins_add(&self->users);
    enter(self);
    entry->step = NULL;
    thal_slots_finish_step(&self->slots, sequence, again ? entry : NULL, was_cancelled);
    leave_and_kick(self);
    thal_pins_remove(&self->users);
}

static thal_status submit(thal_scheduler *scheduler, thal_request *request)
{
    sequencer *self = THAL_CONTAINER(scheduler, sequencer, scheduler);
    if (request->rows != 1)
        return thal_fail(THAL_INVALID_ARG,
                         "inference request to model '%s' must specify batch-size 1 due to "
                         "requirements of sequence batcher, but it has %u rows; send each row as "
                         "a request of its own",
                         self->slots.model->info.name, request->rows);
    thal_sequence_entry *entry = THAL_ARENA_NEW(&request->arena, thal_sequence_entry, 1);
    if (!entry)
        return thal_fail_memory();
    *entry = (thal_sequence_entry){.request = request, .slots = &self->slots};
    if (self->slots.rules.preserve_ordering)
        THAL_TRY(thal_ordering_prepare(&self->ordering, request));
    enter(self);
    thal_slots_update(&self->slots);
    thal_status status = thal_slots_accept(&self->slots, entry);
    if (!status)
        thal_request_watch(request, on_request_change, self);
    leave_and_kick(self);
    return status;
}

static void flush(thal_scheduler *scheduler)
{
    sequencer *self = THAL_CONTAINER(scheduler, sequencer, scheduler);
    enter(self);
    self->slots.rules.batch.delay_us = 0;
    leave_and_kick(self);
}

static bool continues(thal_scheduler *scheduler, const thal_request_body *body)
{
    sequencer *self = THAL_CONTAINER(scheduler, sequencer, scheduler);
    pthread_mutex_lock(&self->lock);
    const thal_sequence *sequence = thal_sequence_table_find(&self->slots.table, body);
    bool is_live = sequence && sequence->is_open;
    pthread_mutex_unlock(&self->lock);
    return is_live;
}

/* Drops the lock, and leaves whatever follows to the timer. */
static void leave_to_timer(sequencer *self)
{
    wake_by(self, self->slots.now_ns);
    pthread_mutex_unlock(&self->lock);
}

static void end_sequence(thal_scheduler *scheduler, const thal_request_body *body)
{
    sequencer *self = THAL_CONTAINER(scheduler, sequencer, scheduler);
    enter(self);
    thal_slots_end(&self->slots, thal_sequence_table_find(&self->slots.table, body));
    leave_to_timer(self);
}

static void hurry_sequences(thal_scheduler *scheduler)
{
    sequencer *self = THAL_CONTAINER(scheduler, sequencer, scheduler);
    enter(self);
    self->slots.is_hurried = true;
    leave_to_timer(self);
}

static void end_sequences(thal_scheduler *scheduler)
{
    sequencer *self = THAL_CONTAINER(scheduler, sequencer, scheduler);
    thal_pins_add(&self->users);
    enter(self);
    self->slots.rules.batch.delay_us = 0;
    thal_slots_close(&self->slots);
    leave_and_kick(self);
    thal_pins_remove(&self->users);
}

static void destroy(thal_scheduler *scheduler)
{
    sequencer *self = THAL_CONTAINER(scheduler, sequencer, scheduler);
    thal_pins_drain(&self->users, THAL_NEVER);
    thal_timer_destroy(self->review_timer);
    thal_timer_destroy(self->idle_timer);
    thal_permits_destroy(self->permits);
    thal_timer_destroy(self->timer);
    thal_ordering_deinit(&self->ordering);
    thal_pins_deinit(&self->users);
    thal_slots_deinit(&self->slots);
    pthread_mutex_destroy(&self->lock);
    thal_arena_deinit(&self->arena);
    free(self);
}

static thal_status init(sequencer *self, thal_model *model)
{
    thal_slots *slots = &self->slots;
    thal_pins_init(&self->users);
    thal_ordering_init(&self->ordering);
    THAL_TRY(thal_slots_init(slots, &self->arena, thal_now_ns() ^ (uintptr_t)self));
    if (!self->timer || !self->idle_timer || !self->review_timer)
        return thal_fail_memory();
    THAL_TRY(thal_sequence_rules_read(model, &self->arena, &slots->rules));
    return thal_permits_create(model, on_permit, self, &self->permits);
}

thal_status thal_sequence_batcher_create(thal_model *model, thal_pins *pins,
                                         thal_scheduler **out_scheduler)
{
    *out_scheduler = NULL;
    sequencer *self = malloc(sizeof *self);
    if (!self)
        return thal_fail_memory();
    *self = (sequencer){
        .scheduler = {.submit = submit,
                      .flush = flush,
                      .destroy = destroy,
                      .continues = continues,
                      .end_sequences = end_sequences,
                      .end_sequence = end_sequence,
                      .hurry_sequences = hurry_sequences},
        .feeder = {on_finish, on_health},
        .timer = thal_timer_create(model->runtime->timers, on_timer, self),
        .idle_timer = thal_timer_create(model->runtime->timers, on_idle_timer, self),
        .review_timer = thal_timer_create(model->runtime->timers, on_review_timer, self),
        .kick.run = on_kick,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .slots = {.model = model, .pins = pins, .on_step_response = on_step_response},
        .timer_ns = THAL_NEVER,
    };
    thal_status status = init(self, model);
    if (status) {
        destroy(&self->scheduler);
        return status;
    }
    for (size_t i = 0; i < model->instance_count; i++)
        atomic_store(&model->instances[i].feeder, &self->feeder);
    *out_scheduler = &self->scheduler;
    return THAL_OK;
}
