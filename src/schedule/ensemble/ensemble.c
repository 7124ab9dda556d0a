/* A run is driven by the thread that last brought it news, at the end of that thread's turn. So a
 * step's successor starts with no change of thread, the runs of one batch reach the next step as
 * one batch, and no length of chain or stream deepens the stack. */
#include "schedule/ensemble/state.h"

#include "base/checked.h"
#include "base/clock.h"

#include <stdlib.h>

/* With the lock held. Returns whether the caller must have the run driven. */
static bool claim(thal_ensemble_run *run)
{
    bool was_idle = !run->driven;
    run->driven = run->stale = true;
    return was_idle;
}

void thal_ensemble_post(thal_ensemble_run *run, thal_task *event)
{
    thal_ensemble *self = run->ensemble;
    pthread_mutex_lock(&self->lock);
    thal_task_push(&run->events, event);
    bool claimed = claim(run);
    pthread_mutex_unlock(&self->lock);
    if (claimed)
        thal_turn_defer(&run->drive);
}

/* Cancelled, or no longer congested. This runs under the request's lock, where no run can be
 * driven. */
static void on_change(void *context)
{
    thal_ensemble_run *run = context;
    thal_ensemble *self = run->ensemble;
    pthread_mutex_lock(&self->lock);
    if (claim(run)) {
        thal_task_push(&self->woken, &run->drive);
        thal_timer_set(self->timer, thal_now_ns());
    }
    pthread_mutex_unlock(&self->lock);
}

static void on_timer(void *context)
{
    thal_ensemble *self = context;
    pthread_mutex_lock(&self->lock);
    thal_task_queue woken = self->woken;
    self->woken = (thal_task_queue){0};
    pthread_mutex_unlock(&self->lock);
    for (thal_task *task; (task = thal_task_pop(&woken));)
        thal_turn_defer(task);
}

bool thal_ensemble_gate_enter(thal_ensemble_run *run, size_t node)
{
    if (!run->plan->max_inflight)
        return true;
    thal_ensemble_gate *gate = &run->ensemble->gates[node];
    thal_ensemble_stage *stage = &run->stages[node];
    pthread_mutex_lock(&run->ensemble->lock);
    bool entered = stage->at_gate ? stage->admitted : gate->taken < run->plan->max_inflight;
    if (!stage->at_gate && entered)
        gate->taken++;
    else if (!stage->at_gate)
        thal_list_insert(&gate->waiting, &stage->gate_link);
    stage->admitted = false;
    pthread_mutex_unlock(&run->ensemble->lock);
    stage->at_gate = !entered;
    return entered;
}

/* The place goes straight to the oldest in the queue, so that no stream can keep it to itself. */
void thal_ensemble_gate_leave(thal_ensemble_run *run, size_t node)
{
    if (!run->plan->max_inflight)
        return;
    thal_ensemble_gate *gate = &run->ensemble->gates[node];
    thal_ensemble_run *claimed = NULL;
    pthread_mutex_lock(&run->ensemble->lock);
    if (thal_list_is_empty(&gate->waiting)) {
        gate->taken--;
    } else {
        thal_ensemble_stage *next =
            THAL_CONTAINER(gate->waiting.next, thal_ensemble_stage, gate_link);
        thal_list_remove(&next->gate_link);
        next->admitted = true;
        claimed = claim(next->run) ? next->run : NULL;
    }
    pthread_mutex_unlock(&run->ensemble->lock);
    if (claimed)
        thal_turn_defer(&claimed->drive);
}

void thal_ensemble_gate_withdraw(thal_ensemble_run *run, size_t node)
{
    thal_ensemble_stage *stage = &run->stages[node];
    if (!stage->at_gate)
        return;
    pthread_mutex_lock(&run->ensemble->lock);
    bool admitted = stage->admitted;
    stage->admitted = stage->at_gate = false;
    thal_list_remove(&stage->gate_link);
    pthread_mutex_unlock(&run->ensemble->lock);
    if (admitted)
        thal_ensemble_gate_leave(run, node);
}

static void drive(thal_task *task)
{
    thal_ensemble_run *run = THAL_CONTAINER(task, thal_ensemble_run, drive);
    thal_ensemble *self = run->ensemble;
    pthread_mutex_lock(&self->lock);
    thal_task_queue events = run->events;
    run->events = (thal_task_queue){0};
    run->stale = false;
    pthread_mutex_unlock(&self->lock);

    for (thal_task *event; (event = thal_task_pop(&events));)
        event->run(event);
    thal_ensemble_advance(run);
    if (run->answered && thal_list_is_empty(&run->calls)) {
        thal_request_release(run->request); /* The run is in its arena. */
        thal_pins_remove(&self->runs);
        return;
    }

    pthread_mutex_lock(&self->lock);
    bool again = run->driven = run->stale;
    pthread_mutex_unlock(&self->lock);
    if (again)
        thal_turn_defer(task);
}

static thal_ensemble_run *create_run(thal_ensemble *self, thal_request *request)
{
    const thal_ensemble_plan *plan = &self->plan;
    thal_arena *arena = &request->arena;
    thal_ensemble_run *run = THAL_ARENA_NEW(arena, thal_ensemble_run, 1);
    if (!run)
        return NULL;
    *run = (thal_ensemble_run){
        .ensemble = self,
        .plan = plan,
        .request = request,
        .drive.run = drive,
        .driven = true,
        .stages = THAL_ARENA_NEW(arena, thal_ensemble_stage, plan->node_count),
        .used = THAL_ARENA_NEW(arena, bool, plan->edge_count),
        .heads = THAL_ARENA_NEW(arena, thal_ensemble_item *, plan->edge_count),
        .cut_index = UINT64_MAX,
    };
    if (!run->stages || !run->used || !run->heads)
        return NULL;
    thal_list_init(&run->calls);
    for (size_t i = 0; i < plan->node_count; i++) {
        run->stages[i].run = run;
        thal_list_init(&run->stages[i].gate_link);
    }
    thal_ensemble_plan_select(plan, request, run->used);
    return run;
}

static thal_status submit(thal_scheduler *scheduler, thal_request *request)
{
    thal_ensemble *self = THAL_CONTAINER(scheduler, thal_ensemble, scheduler);
    thal_ensemble_run *run = create_run(self, request);
    thal_ensemble_item *inputs = run ? thal_ensemble_give(run, 0) : NULL;
    if (!inputs)
        return thal_fail_memory();
    inputs->ready = true;
    request->timing.compute_start_ns = thal_now_ns();
    thal_pins_add(&self->runs);
    thal_request_retain(request);
    thal_request_watch(request, on_change, run);
    thal_turn_defer(&run->drive);
    return THAL_OK;
}

/* Only the steps wait for fuller batches, and they are flushed themselves. */
static void flush(thal_scheduler *scheduler)
{
    (void)scheduler;
}

static void destroy(thal_scheduler *scheduler)
{
    thal_ensemble *self = THAL_CONTAINER(scheduler, thal_ensemble, scheduler);
    thal_pins_drain(&self->runs, THAL_NEVER);
    thal_timer_destroy(self->timer);
    thal_pins_deinit(&self->runs);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

thal_status thal_ensemble_create(const thal_runtime *runtime, const thal_ensemble_plan *plan,
                                 thal_stats *stats, thal_scheduler **out_scheduler)
{
    *out_scheduler = NULL;
    thal_ensemble *self = calloc(1, sizeof *self + plan->node_count * sizeof *self->gates);
    if (!self)
        return thal_fail_memory();
    self->scheduler = (thal_scheduler){.submit = submit, .flush = flush, .destroy = destroy};
    self->host = &runtime->host;
    self->plan = *plan;
    self->stats = stats;
    thal_pins_init(&self->runs);
    pthread_mutex_init(&self->lock, NULL);
    for (size_t i = 0; i < plan->node_count; i++)
        thal_list_init(&self->gates[i].waiting);
    self->timer = thal_timer_create(runtime->timers, on_timer, self);
    if (!self->timer) {
        destroy(&self->scheduler);
        return thal_fail_memory();
    }
    *out_scheduler = &self->scheduler;
    return THAL_OK;
}
