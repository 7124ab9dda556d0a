/* `oldest` batches an instance's steps as the dynamic batcher would. `direct` keeps each sequence
 * in its own row, and pads the rows below the last busy one. */
#include "schedule/sequence/state.h"

#include "base/checked.h"
#include "base/log.h"
#include "request/response.h"
#include "schedule/ordering.h"

#include <inttypes.h>

static thal_status read_oldest(thal_pb oldest, thal_arena *arena, thal_sequence_rules *rules)
{
    size_t count = thal_pb_count(oldest, "preferred_batch_size");
    uint32_t *preferred = THAL_ARENA_NEW(arena, uint32_t, count);
    if (!preferred)
        return thal_fail_memory();
    for (size_t i = 0; i < count; i++)
        preferred[i] = (uint32_t)thal_pb_int_at(oldest, "preferred_batch_size", i);
    rules->batch.preferred_rows = preferred;
    rules->batch.preferred_count = count;
    rules->batch.delay_us = (uint64_t)thal_pb_int(oldest, "max_queue_delay_microseconds");
    rules->preserve_ordering = thal_pb_int(oldest, "preserve_ordering");
    if (thal_pb_int(oldest, "max_candidate_sequences") > 0)
        rules->slot_count = (uint32_t)thal_pb_int(oldest, "max_candidate_sequences");
    return THAL_OK;
}

static void read_direct(thal_pb direct, thal_sequence_rules *rules)
{
    /* Rounds up, allowing for the field being a float: there 0.3 is a little over three tenths. */
    double rows = thal_pb_double(direct, "minimum_slot_utilization") * rules->slot_count * 0.999999;
    rules->least_rows = (uint32_t)rows + 1;
    rules->batch.delay_us = (uint64_t)thal_pb_int(direct, "max_queue_delay_microseconds");
}

thal_status thal_sequence_rules_read(const thal_model *model, thal_arena *arena,
                                     thal_sequence_rules *out_rules)
{
    const thal_config *config = model->config;
    thal_pb batching = thal_pb_child(config->message, "sequence_batching");
    bool is_iterative = thal_pb_int(batching, "iterative_sequence");
    uint32_t rows = THAL_MAX(config->max_batch_size, 1);
    *out_rules = (thal_sequence_rules){
        .is_direct = !thal_pb_has(batching, "oldest"),
        .is_iterative = is_iterative,
        .advances_at_finish = config->decoupled && !is_iterative && !model->sequence.state_count,
        .slot_count = rows,
        .max_waiting = model->runtime->default_max_queue_size,
        .idle_us = (uint64_t)thal_pb_int(batching, "max_sequence_idle_microseconds"),
        .batch = {.max_rows = rows, .config = config},
    };
    if (out_rules->is_direct)
        read_direct(thal_pb_child(batching, "direct"), out_rules);
    else
        THAL_TRY(read_oldest(thal_pb_child(batching, "oldest"), arena, out_rules));
    const thal_backend *backend = &model->backend;
    out_rules->backend_keeps_state =
        backend->run && backend->keeps_state && backend->keeps_state(model->state);
    /* Automatic batching needs a row check, which sequence models do not get. One with side effects
     * may keep its state by row, so it is batched all the same. */
    bool is_unchecked = config->batches_unasked && thal_model_is_repeatable(model);
    if (is_unchecked)
        thal_log(THAL_LOG_INFO,
                 "model '%s' version %" PRId64 " runs each request alone, because the rows of a "
                 "sequence model are not checked; if they stay apart, write its max_batch_size",
                 config->name, model->info.version);
    if (out_rules->backend_keeps_state || is_unchecked) {
        out_rules->is_direct = false;
        out_rules->batch = (thal_batch_policy){.max_rows = 1, .config = config};
    }
    return THAL_OK;
}

static thal_sequence *sequence_of(const thal_request *step)
{
    return ((const thal_sequence_entry *)step->context)->sequence;
}

thal_decision thal_slots_decide(thal_slots *slots, thal_sequence_instance *instance)
{
    const thal_sequence_rules *rules = &slots->rules;
    thal_request *step = thal_queue_first(&instance->ready);
    for (uint32_t live_count = 0; step && live_count < rules->batch.max_rows;) {
        thal_request *next = thal_queue_next(&instance->ready, step);
        if (thal_request_is_cancelled(step))
            thal_slots_review(slots, sequence_of(step));
        else
            live_count++;
        step = next;
    }
    if (rules->is_direct)
        return thal_policy_decide_rows(&rules->batch, rules->least_rows, &instance->ready,
                                       slots->now_ns);
    return thal_policy_decide(&rules->batch, &instance->ready, slots->now_ns, NULL);
}

static void add_step(thal_slots *slots, thal_sequence *sequence, thal_batch *batch)
{
    const thal_sequence_entry *entry = sequence->step->context;
    if (slots->rules.preserve_ordering && !entry->has_run)
        thal_ordering_enter(entry->request);
    thal_batch_add(batch, thal_slots_take_step(slots, sequence));
}

static void discard(void *context, thal_response *response, bool final)
{
    (void)context;
    (void) final;
    thal_response_destroy(response);
}

static bool add_padding(const thal_slots *slots, const thal_request *like, thal_batch *batch)
{
    thal_request *padding = thal_request_create();
    thal_status status = padding ? thal_sequence_inputs_pad(&slots->model->sequence, like, padding)
                                 : thal_fail_memory();
    if (status || !padding) {
        thal_status_free(status);
        thal_request_release(padding);
        return false;
    }
    padding->on_response = discard;
    thal_batch_add(batch, padding);
    return true;
}

/* Fills a `direct` batch. The oldest step decides the shapes, so a step of another shape waits only
 * for older ones. */
static void fill_rows(thal_slots *slots, thal_sequence_instance *instance, thal_batch *batch)
{
    const thal_request *oldest = thal_queue_first(&instance->ready);
    const thal_sequence *last =
        THAL_CONTAINER(instance->sequences.previous, thal_sequence, place_link);
    size_t room = thal_batch_reserve(batch, (size_t)last->row + 1);
    THAL_LIST_EACH (link, &instance->sequences) {
        thal_sequence *sequence = THAL_CONTAINER(link, thal_sequence, place_link);
        if (!sequence->step || sequence->row >= room ||
            (sequence->step != oldest &&
             !thal_policy_can_join(slots->model->config, oldest, sequence->step)))
            continue;
        while (batch->count < sequence->row) {
            if (!add_padding(slots, oldest, batch))
                return;
        }
        add_step(slots, sequence, batch);
    }
}

void thal_slots_fill(thal_slots *slots, thal_sequence_instance *instance, size_t count)
{
    thal_batch *batch = &instance->base->batch;
    if (slots->rules.is_direct) {
        fill_rows(slots, instance, batch);
        return;
    }
    for (size_t left = thal_batch_reserve(batch, count); left; left--)
        add_step(slots, sequence_of(thal_queue_first(&instance->ready)), batch);
}
