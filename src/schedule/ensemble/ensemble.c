/* A run is driven by the thread that last woke it, at the end of that thread's turn. So a step's
 * successor starts with no change of thread, the runs of one batch reach the next step as one
 * batch, and no length of chain or stream deepens the stack. */
#include "schedule/ensemble/state.h"

#include "base/checked.h"
#include "base/clock.h"

#include <stdlib.h>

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
        .place = {.body = &request->body, .wake = thal_ensemble_wake_later, .context = run},
        .stages = THAL_ARENA_NEW(arena, thal_ensemble_stage, plan->node_count),
        .used = THAL_ARENA_NEW(arena, bool, plan->edge_count),
        .heads = THAL_ARENA_NEW(arena, thal_ensemble_item *, plan->edge_count),
        .cut_index = UINT64_MAX,
    };
    if (!run->stages || !run->used || !run->heads)
        return NULL;
    thal_list_init(&run->fed);
    thal_list_init(&run->calls);
    for (size_t i = 0; i < plan->node_count; i++) {
        run->stages[i].run = run;
        thal_list_init(&run->stages[i].gate_link);
        thal_list_init(&run->stages[i].fed_link);
    }
    thal_ensemble_plan_select(plan, request, run->used);
    for (size_t i = 0; i < plan->edge_count; i++)
        run->stages[plan->edges[i].to].missing += run->used[i];
    return run;
}

static thal_status submit(thal_scheduler *scheduler, thal_request *request)
{
    thal_ensemble *self = THAL_CONTAINER(scheduler, thal_ensemble, scheduler);
    thal_ensemble_run *run = create_run(self, request);
    thal_ensemble_item *inputs = run ? thal_ensemble_give(run, 0) : NULL;
    if (!inputs)
        return thal_fail_memory();
    thal_ensemble_make_ready(run, 0, inputs);
    request->timing.compute_start_ns = thal_now_ns();
    thal_pins_add(&self->runs);
    thal_request_retain(request);
    if (self->plan.lined_up_count)
        thal_lineup_join(self->lineup, &run->place);
    thal_request_watch(request, thal_ensemble_wake_later, run);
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
    self->lineup = runtime->lineup;
    self->stats = stats;
    thal_pins_init(&self->runs);
    pthread_mutex_init(&self->lock, NULL);
    for (size_t i = 0; i < plan->node_count; i++)
        thal_list_init(&self->gates[i].waiting);
    self->timer = thal_timer_create(runtime->timers, thal_ensemble_drive_woken, self);
    if (!self->timer) {
        destroy(&self->scheduler);
        return thal_fail_memory();
    }
    *out_scheduler = &self->scheduler;
    return THAL_OK;
}
