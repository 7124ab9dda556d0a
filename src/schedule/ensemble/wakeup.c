/* How other threads wake a run: with an event, with a change in its request, or by handing it a
 * place among a step's max_inflight_requests. */
#include "schedule/ensemble/state.h"

#include "base/checked.h"
#include "base/clock.h"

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

void thal_ensemble_wake_later(void *context)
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

void thal_ensemble_drive_woken(void *context)
{
    thal_ensemble *self = context;
    pthread_mutex_lock(&self->lock);
    thal_task_queue woken = self->woken;
    self->woken = (thal_task_queue){0};
    pthread_mutex_unlock(&self->lock);
    for (thal_task *task; (task = thal_task_pop(&woken));)
        thal_turn_defer(task);
}

/* At a gate, a sequence's requests could pass each other. Sequences that wait for a slot could also
 * take every place, and so shut out those that would free one. */
static bool has_gate(const thal_ensemble_plan *plan, size_t node)
{
    return plan->max_inflight && !plan->nodes[node].leads_to_sequence;
}

bool thal_ensemble_gate_enter(thal_ensemble_run *run, size_t node)
{
    if (!has_gate(run->plan, node))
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

/* The place goes straight to the stage that has waited longest, so that no stream can keep it. */
void thal_ensemble_gate_leave(thal_ensemble_run *run, size_t node)
{
    if (!has_gate(run->plan, node))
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
