/* Back-pressure: a step gets only so many of one request's calls at a time, and none while the
 * client is behind. A decoupled step's responses then stay unread, which pauses that step. Nothing
 * waits on what comes before it in the graph, so the pauses cannot form a circle.
 *
 * Order: a step that is not decoupled has the place of its response kept from the moment it is
 * called. A decoupled step's responses are passed on as they come; holding one call's back until
 * an earlier call ends would stall for ever a model that serves both from one thread. */
#include "schedule/ensemble/state.h"

#include "base/checked.h"
#include "base/clock.h"

#include <stdlib.h>

enum {
    WINDOW_CALLS = 64, /* Or two full batches, if that is more. */
    WINDOW_BYTES = 64 << 20,
    SCRATCH_BYTES = 1024,
};

typedef struct call {
    thal_ensemble_run *run;
    size_t node;
    uint64_t index; /* Among the calls of its stage. */
    size_t bytes;
    bool abandoned;
    thal_link link;
    thal_request *request;
    thal_ensemble_item *place; /* For its one response, unless the step is decoupled. */

    /* Written with its final response, before `ending` is posted. */
    thal_task ending;
    thal_response *last;
    uint64_t end_ns;

    thal_ensemble_item *inputs[]; /* Kept, so that they count against the byte budget. */
} call;

static bool is_cut(const thal_ensemble_run *run, size_t node, uint64_t index)
{
    size_t level = run->plan->nodes[node].level;
    return level < run->cut_level || (level == run->cut_level && index >= run->cut_index);
}

/* Ends the stream of `level` at `index`, and cancels the calls beyond that. Takes `error`. Only a
 * call that is not cut yet can fail, so each new cut is earlier in the stream than the last. */
static void cut(thal_ensemble_run *run, size_t level, uint64_t index, thal_status error)
{
    thal_status_free(run->error);
    run->error = error;
    run->cut_level = level;
    run->cut_index = index;
    THAL_LIST_EACH (link, &run->calls) {
        call *other = THAL_CONTAINER(link, call, link);
        if (other->abandoned || !is_cut(run, other->node, other->index))
            continue;
        other->abandoned = true;
        run->awaited--;
        run->ensemble->host->cancel(other->request);
    }
}

static void fail_step(thal_ensemble_run *run, size_t node, uint64_t index, thal_status error)
{
    const thal_ensemble_node *step = &run->plan->nodes[node];
    cut(run, step->level + step->decoupled, step->decoupled ? run->stages[node].given : index,
        thal_status_prefix(error, "in ensemble '%s', step %zu ('%s')", run->plan->name,
                           step->number, step->model_name));
}

/* Takes the response on success. */
static thal_status keep(call *self, thal_response *response)
{
    if (response->body.error)
        return thal_status_clone(response->body.error);
    if (self->place && !response->final)
        return thal_fail(THAL_UNAVAILABLE,
                         "the model has become decoupled; load the ensemble again");
    thal_ensemble_item *item =
        self->place ? self->place : thal_ensemble_give(self->run, self->node);
    if (!item)
        return thal_fail_memory();
    item->response = response;
    thal_ensemble_make_ready(self->run, self->node, item);
    /* A later step uses the same model, so back-pressure here could block the very calls that
     * consume its responses. */
    if (self->run->plan->nodes[self->node].model_recurs)
        thal_response_mark_read(response);
    return THAL_OK;
}

static void receive(call *self, thal_response *response)
{
    thal_status error = self->abandoned ? THAL_OK : keep(self, response);
    if (error || self->abandoned)
        thal_response_destroy(response);
    if (error)
        fail_step(self->run, self->node, self->index, error);
}

static void on_response_event(thal_task *task)
{
    thal_response *response = THAL_CONTAINER(task, thal_response, task);
    receive(response->request->context, response);
}

/* An `execute` backend may have recorded only the start of its computing. */
static void add_time(thal_ensemble_run *run, const thal_timing *timing, uint64_t end_ns)
{
    if (timing->compute_end_ns) {
        run->input_ns += timing->input_end_ns - timing->compute_start_ns;
        run->infer_ns += timing->output_start_ns - timing->input_end_ns;
        run->output_ns += timing->compute_end_ns - timing->output_start_ns;
    } else if (timing->compute_start_ns) {
        run->infer_ns += end_ns - timing->compute_start_ns;
    }
}

static void destroy_call(call *self)
{
    for (size_t i = 0; i < self->run->plan->nodes[self->node].input_count; i++)
        thal_ensemble_item_release(self->inputs[i]);
    thal_ensemble_item_release(self->place);
    thal_request_release(self->request);
    free(self);
}

static void on_ending_event(thal_task *task)
{
    call *self = THAL_CONTAINER(task, call, ending);
    thal_ensemble_run *run = self->run;
    thal_list_remove(&self->link);
    run->awaited -= !self->abandoned;
    run->stages[self->node].call_count--;
    run->stages[self->node].call_bytes -= self->bytes;
    add_time(run, &self->request->timing, self->end_ns);
    if (self->last)
        receive(self, self->last);
    else if (self->place && !self->abandoned)
        fail_step(run, self->node, self->index, thal_fail(THAL_INTERNAL, "it gave no answer"));
    thal_ensemble_gate_leave(run, self->node);
    destroy_call(self);
}

/* On any thread. */
static void on_response(void *context, thal_response *response, bool final)
{
    call *self = context;
    if (final) {
        self->last = response;
        self->end_ns = thal_now_ns();
    } else {
        response->task.run = on_response_event;
    }
    thal_ensemble_post(self->run, final ? &self->ending : &response->task);
}

static thal_status send_call(call *self, thal_arena *scratch)
{
    thal_ensemble_run *run = self->run;
    thal_request_body body;
    THAL_TRY(thal_ensemble_take_request(run, self->node, scratch, self->inputs, &body));
    self->bytes = thal_tensors_size(body.inputs, body.input_count);
    if (!run->plan->nodes[self->node].decoupled) {
        self->place = thal_ensemble_give(run, self->node);
        if (!self->place)
            return thal_fail_memory();
        self->place->references++;
    }
    const thal_host *host = run->ensemble->host;
    return host->infer(host, &body, run->request, on_response, self, &self->request);
}

static thal_status start_call(thal_ensemble_run *run, size_t node, uint64_t index)
{
    size_t input_count = run->plan->nodes[node].input_count;
    call *self = calloc(1, sizeof *self + input_count * sizeof(thal_ensemble_item *));
    if (!self)
        return thal_fail_memory();
    *self = (call){.run = run, .node = node, .index = index, .ending.run = on_ending_event};
    _Alignas(max_align_t) char storage[SCRATCH_BYTES];
    thal_arena scratch;
    thal_arena_init(&scratch, storage, sizeof storage);
    thal_status status = send_call(self, &scratch);
    thal_arena_deinit(&scratch);
    if (status) {
        destroy_call(self);
        return status;
    }
    thal_list_insert(&run->calls, &self->link);
    run->awaited++;
    run->stages[node].call_count++;
    run->stages[node].call_bytes += self->bytes;
    return THAL_OK;
}

static size_t node_at(const thal_ensemble_run *run, thal_link *fed_link)
{
    return (size_t)(THAL_CONTAINER(fed_link, thal_ensemble_stage, fed_link) - run->stages);
}

static bool is_due(const thal_ensemble_run *run, size_t node)
{
    const thal_ensemble_stage *stage = &run->stages[node];
    return !thal_list_is_empty(&stage->fed_link) && !is_cut(run, node, stage->taken);
}

static bool has_room(const thal_ensemble_run *run, size_t node)
{
    const thal_ensemble_node *step = &run->plan->nodes[node];
    const thal_ensemble_stage *stage = &run->stages[node];
    size_t window = run->plan->max_inflight
                        ? run->plan->max_inflight
                        : THAL_MAX(WINDOW_CALLS, 2 * (size_t)step->max_batch_size);
    return !step->level || (stage->call_count < window && stage->call_bytes < WINDOW_BYTES &&
                            !thal_request_is_congested(run->request));
}

static void start_calls(thal_ensemble_run *run, size_t node)
{
    bool is_lined_up = run->plan->nodes[node].is_lined_up;
    if (is_lined_up && atomic_load(&run->place.is_behind))
        return;
    while (is_due(run, node) && has_room(run, node)) {
        if (!thal_ensemble_gate_enter(run, node))
            return;
        uint64_t index = run->stages[node].taken++;
        thal_status error = start_call(run, node, index);
        if (error) {
            thal_ensemble_gate_leave(run, node);
            fail_step(run, node, index, error);
        }
        if (is_lined_up && ++run->lined_up_calls == run->plan->lined_up_count)
            thal_lineup_leave(run->ensemble->lineup, &run->place);
    }
    thal_ensemble_gate_withdraw(run, node);
}

static bool is_over(const thal_ensemble_run *run)
{
    if (run->awaited)
        return false;
    THAL_LIST_EACH (link, &run->fed) {
        if (is_due(run, node_at(run, link)))
            return false;
    }
    return true;
}

/* As in Triton, an ensemble's compute times are the sums of its steps', and it has executed only
 * if it has succeeded. */
static void record_success(thal_ensemble_run *run)
{
    thal_timing *timing = &run->request->timing;
    timing->input_end_ns = timing->compute_start_ns + run->input_ns;
    timing->output_start_ns = timing->input_end_ns + run->infer_ns;
    timing->compute_end_ns = timing->output_start_ns + run->output_ns;
    thal_stats_record_execution(run->ensemble->stats, run->request->rows);
    thal_stats_record_batch(run->ensemble->stats, run->request->rows, timing);
}

/* Does not wait for abandoned calls: the run outlives its answer until they end. */
static void finish(thal_ensemble_run *run, thal_response *last)
{
    run->answered = true;
    thal_lineup_leave(run->ensemble->lineup, &run->place);
    for (size_t node = 1; node < run->plan->node_count; node++)
        thal_ensemble_gate_withdraw(run, node);
    thal_ensemble_drop_items(run);
    if (run->error) {
        run->request->timing.compute_start_ns = 0; /* The step has counted a backend's failure. */
        thal_request_fail(run->request, run->error);
    } else {
        record_success(run);
        thal_request_respond(run->request, last, true);
    }
}

static void answer(thal_ensemble_run *run)
{
    size_t end = run->plan->node_count - 1;
    while (is_due(run, end)) {
        uint64_t index = run->stages[end].taken++;
        thal_response *response;
        thal_status error = thal_ensemble_take_response(run, &response);
        if (error) {
            cut(run, run->plan->nodes[end].level, index,
                thal_status_prefix(error, "in ensemble '%s'", run->plan->name));
        } else if (!run->error && is_over(run)) {
            finish(run, response);
            return;
        } else {
            thal_request_respond(run->request, response, false);
        }
    }
    if (is_over(run))
        finish(run, NULL);
}

void thal_ensemble_advance(thal_ensemble_run *run)
{
    if (run->answered)
        return;
    if (thal_request_is_cancelled(run->request))
        cut(run, SIZE_MAX, 0,
            thal_fail(THAL_CANCELLED, "in ensemble '%s', the request was cancelled",
                      run->plan->name));
    THAL_LIST_EACH (link, &run->fed) {
        size_t node = node_at(run, link);
        if (run->plan->nodes[node].number)
            start_calls(run, node);
    }
    answer(run);
}
