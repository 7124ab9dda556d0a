#include "model/placement/placement.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/offload.h"
#include "model/watchdog.h"
#include "net/loop.h"

/* Once a turn has spent this long on models, its other batches go to executors. So a thousand tiny
 * models, or a long ensemble of them, delay a loop's connections no more than a few do. */
#define TURN_BUDGET_NS (2 * THAL_QUICK_RUN_NS)

static _Thread_local struct {
    uint64_t number;
    uint64_t spent_ns;
} turn; // NOLINT(cppcoreguidelines-avoid-non-const-global-variables): each loop has its own.

static bool has_fixed_size(const thal_config_tensor *input)
{
    for (uint32_t i = 0; i < input->rank; i++) {
        if (input->dims[i] < 0)
            return false;
    }
    return input->datatype != THAL_TYPE_BYTES && !input->ragged;
}

thal_placement thal_placement_of(const thal_model *model, const thal_instance_info *info)
{
    const thal_config *config = model->config;
    /* A sequence's state is an input too, and may grow with each step. */
    bool is_possible = model->backend.run && model->backend.allow_event_loop &&
                       info->kind == THAL_KIND_CPU && !config->batch_input_count &&
                       !thal_pb_has(config->message, "sequence_batching");
    for (size_t i = 0; i < config->input_count && is_possible; i++)
        is_possible = has_fixed_size(&config->inputs[i]);
    return (thal_placement){.consent = is_possible ? THAL_LOOP_UNASKED : THAL_LOOP_REFUSED};
}

static bool has_equal_rows(const thal_request *request)
{
    for (size_t i = 0; i < request->body.input_count; i++) {
        if (request->body.inputs[i].shape[0] != request->rows)
            return false;
    }
    return true;
}

/* Trials are left out, so that a model which nobody calls prepares nothing. Inputs that differ in
 * their rows, which never share a batch, could cost as much as their product. A batch of no
 * rows is quick in any model, so it shows nothing. */
static uint32_t sized_rows_of(const thal_instance *instance)
{
    const thal_batch *batch = &instance->batch;
    const thal_model *model = instance->model;
    if (batch->is_trial || !model->stats ||
        (model->config->takes_any_rows && !has_equal_rows(batch->requests[0])))
        return 0;
    return batch->rows;
}

bool thal_placement_prefers_loop(thal_instance *instance)
{
    thal_placement *self = &instance->placement;
    if (self->consent != THAL_LOOP_GRANTED || !thal_loop_current())
        return false;
    self->sized_rows = sized_rows_of(instance);
    return self->sized_rows && thal_pace_allows(&self->pace, self->sized_rows) &&
           !thal_batch_is_slow_to_answer(&instance->batch);
}

bool thal_placement_enter_loop(thal_instance *instance)
{
    thal_placement *self = &instance->placement;
    const thal_loop *loop = thal_loop_current();
    uint64_t number = thal_loop_turn_number(loop);
    if (turn.number != number) {
        turn.number = number;
        turn.spent_ns = 0;
    }
    self->is_on_loop = turn.spent_ns < TURN_BUDGET_NS &&
                       (self->loop != loop || self->turn_number != number) &&
                       thal_watchdog_keep_awake(instance);
    self->loop = loop;
    self->turn_number = number;
    return self->is_on_loop;
}

void thal_placement_enter_executor(thal_instance *instance)
{
    thal_placement *self = &instance->placement;
    self->is_on_loop = false;
    if (self->consent == THAL_LOOP_UNASKED && thal_pace_allows(&self->pace, 1)) {
        bool is_allowed = instance->model->backend.allow_event_loop(instance->state);
        self->consent = is_allowed ? THAL_LOOP_GRANTED : THAL_LOOP_REFUSED;
        thal_log(THAL_LOG_VERBOSE, "%s is quick, and its backend %s it to run on event loops",
                 instance->info.name, is_allowed ? "allows" : "does not allow");
    }
    self->sized_rows = self->consent == THAL_LOOP_REFUSED ? 0 : sized_rows_of(instance);
}

/* The thread that answers also copies and caches them. */
static bool has_large_outputs(const thal_batch *batch)
{
    size_t size = 0;
    for (size_t i = 0; i < batch->output_count; i++)
        size += batch->outputs[i].tensor.size;
    return thal_should_offload(THAL_WORK_BYTES, size);
}

void thal_placement_note_run(thal_instance *instance, bool has_failed)
{
    thal_placement *self = &instance->placement;
    const thal_batch *batch = &instance->batch;
    if (!self->sized_rows)
        return;
    uint64_t end_ns = has_failed ? thal_now_ns() : batch->timing.compute_end_ns;
    uint64_t run_ns = end_ns - batch->timing.compute_start_ns;
    if (self->is_on_loop)
        turn.spent_ns += run_ns;
    if (has_large_outputs(batch))
        run_ns = UINT64_MAX;
    /* A run may fail long before it would have ended. */
    if (!has_failed || run_ns > THAL_SLOW_RUN_NS)
        thal_pace_note(&self->pace, self->sized_rows, run_ns, self->is_on_loop);
}
