#include "model/instance.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/offload.h"
#include "model/gather.h"
#include "model/scatter.h"
#include "model/watchdog.h"

thal_status thal_instance_init(thal_instance *instance, thal_model *model,
                               const thal_instance_info *info)
{
    *instance = (thal_instance){
        .model = model,
        .info = *info,
        .state = model->state,
        .placement = thal_placement_of(model, info),
        .reason_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    return thal_batch_init(&instance->batch);
}

void thal_instance_deinit(thal_instance *instance)
{
    thal_batch_deinit(&instance->batch);
    thal_status_free(instance->down_reason);
    pthread_mutex_destroy(&instance->reason_lock);
}

static bool refill(thal_instance *instance)
{
    thal_batch_clear(&instance->batch);
    thal_feeder *feeder = atomic_load(&instance->feeder);
    return feeder->on_finish(feeder, instance);
}

static void prepare(thal_instance *instance)
{
    const thal_feeder *feeder = atomic_load(&instance->feeder);
    for (size_t i = 0; feeder->prepare && i < instance->batch.count; i++)
        feeder->prepare(instance->batch.requests[i]);
}

/* NULL for a batch that is not counted. */
static thal_stats *stats_of(const thal_instance *instance)
{
    return instance->batch.is_trial ? NULL : instance->model->stats;
}

/* A framework's message often quotes the value that it failed on, which may be another client's.
 * A repeatable model needs none of this, since its requests are run again one by one. */
static thal_status hide_shared_error(const thal_model *model, size_t count, thal_status error)
{
    if (!error || count == 1 || thal_model_is_repeatable(model))
        return error;
    thal_log(THAL_LOG_ERROR, "model '%s' failed a batch of %zu requests: %s", model->info.name,
             count, thal_status_message(error));
    thal_status_free(error);
    return thal_fail(THAL_INTERNAL,
                     "model '%s' failed a batch of %zu requests, and any of them may be the cause; "
                     "the server's log has the error",
                     model->info.name, count);
}

/* Runs `requests` as one batch, leaving the outputs in `instance->batch`. */
static thal_status run_joined(thal_instance *instance, thal_request *const *requests, size_t count)
{
    thal_model *model = instance->model;
    thal_batch *batch = &instance->batch;
    thal_timing *timing = &batch->timing;
    thal_batch_drop_tensors(batch);

    thal_run run;
    timing->compute_start_ns = thal_now_ns();
    THAL_TRY(thal_gather(model->config, batch, requests, count, &run));
    run.is_on_event_loop = instance->placement.is_on_loop;
    timing->input_end_ns = thal_now_ns();
    bool was_cut_short;
    thal_status status = thal_watchdog_run(instance, requests, count, &run, &was_cut_short);
    THAL_TRY(was_cut_short ? status : hide_shared_error(model, count, status));
    timing->output_start_ns = thal_now_ns();
    THAL_TRY(thal_scatter_check(model->config, batch, requests, count));
    timing->compute_end_ns = thal_now_ns();

    /* Recorded before any answer leaves, so that a client's next statistics call includes it. */
    if (stats_of(instance)) {
        uint32_t rows = 0;
        for (size_t i = 0; i < count; i++)
            rows += requests[i]->rows;
        thal_stats_record_execution(model->stats, rows);
        thal_stats_record_batch(model->stats, rows, timing);
        if (run.is_on_event_loop)
            thal_stats_record_loop_execution(model->stats);
    }
    return THAL_OK;
}

/* Takes `status`. */
static void answer(thal_instance *instance, thal_request *const *requests, size_t count,
                   thal_status status)
{
    const thal_timing *timing = &instance->batch.timing;
    thal_tensors_release(instance->batch.inputs, instance->batch.input_count);
    for (size_t i = 0; i < count; i++) {
        thal_request *request = requests[i];
        if (instance->batch.is_answered) {
            thal_request_release(request);
            continue;
        }
        request->timing.compute_start_ns = timing->compute_start_ns;
        if (status) {
            thal_request_fail(request, thal_status_clone(status));
            continue;
        }
        request->timing.input_end_ns = timing->input_end_ns;
        request->timing.output_start_ns = timing->output_start_ns;
        request->timing.compute_end_ns = timing->compute_end_ns;
        thal_response *response =
            thal_scatter_next(instance->model->config, &instance->batch, request, count == 1);
        thal_request_respond(request, response, true);
    }
    thal_status_free(status);
}

/* Runs each request of a failed batch alone, except those that have been cancelled meanwhile. */
static void run_singly(thal_instance *instance)
{
    thal_batch *batch = &instance->batch;
    for (size_t i = 0; i < batch->count; i++) {
        thal_request *const *request = &batch->requests[i];
        answer(instance, request, 1,
               batch->is_answered || thal_request_is_cancelled(*request)
                   ? thal_fail(THAL_CANCELLED, "the request was cancelled before model '%s' ran it",
                               instance->model->info.name)
                   : run_joined(instance, request, 1));
    }
}

static thal_status run_whole(thal_instance *instance)
{
    prepare(instance);
    thal_status status = run_joined(instance, instance->batch.requests, instance->batch.count);
    thal_placement_note_run(instance, status != THAL_OK);
    return status;
}

static bool must_run_singly(const thal_instance *instance, thal_status status)
{
    return status && instance->batch.count > 1 && thal_model_is_repeatable(instance->model);
}

static void run_batches(thal_task *task)
{
    thal_instance *instance = THAL_CONTAINER(task, thal_instance, task);
    thal_model *model = instance->model;
    thal_batch *batch = &instance->batch;
    for (bool more = true; more;) {
        thal_placement_enter_executor(instance);
        thal_status status = run_whole(instance);
        bool singly = must_run_singly(instance, status);
        if (singly) {
            thal_status_free(status);
            run_singly(instance);
        }
        /* Answering and refilling share a turn, so each event loop wakes once, and finds the
         * instance ready for more. */
        thal_turn_begin();
        if (!singly)
            answer(instance, batch->requests, batch->count, status);
        more = refill(instance);
        thal_turn_end();
    }
    thal_pins_remove(&model->activity);
}

/* Runs the batch on this loop, if the turn has room for it. Returns whether the instance has a
 * batch left to run: this one, or the next. */
static bool try_on_loop(thal_instance *instance)
{
    if (!thal_placement_enter_loop(instance))
        return true;
    thal_status status = run_whole(instance);
    if (must_run_singly(instance, status) && !instance->batch.is_answered) {
        thal_status_free(status);
        return true;
    }
    answer(instance, instance->batch.requests, instance->batch.count, status);
    return refill(instance);
}

/* A backlog goes to an executor, which does not make each batch wait for a turn of this loop. */
static void run_on_loop(thal_task *task)
{
    thal_instance *instance = THAL_CONTAINER(task, thal_instance, task);
    thal_model *model = instance->model;
    if (try_on_loop(instance)) {
        task->run = run_batches;
        thal_pool_submit(model->runtime->executors, task);
    } else {
        thal_pins_remove(&model->activity);
    }
}

static void execute_batch(thal_task *task)
{
    thal_instance *instance = THAL_CONTAINER(task, thal_instance, task);
    thal_model *model = instance->model;
    thal_batch *batch = &instance->batch;
    prepare(instance);
    uint64_t now_ns = thal_now_ns();
    batch->timing.compute_start_ns = batch->timing.input_end_ns = now_ns;
    atomic_store_explicit(&instance->executing_since_ns, now_ns, memory_order_relaxed);
    for (size_t i = 0; i < batch->count; i++) {
        thal_request *request = batch->requests[i];
        request->timing.compute_start_ns = now_ns;
        request->is_prefetched = batch->is_prefetched;
        if (model->backlogs)
            thal_backlog_start(request, (size_t)(instance - model->instances));
        if (batch->is_prefetched)
            thal_stats_record_execution(model->stats, request->rows);
    }
    if (stats_of(instance) && !batch->is_prefetched)
        thal_stats_record_execution(model->stats, batch->rows);

    /* The batch's own pin goes when it is finished, which may be before this call returns. */
    thal_pins_add(&model->activity);
    model->backend.execute(instance->state, batch, batch->requests, batch->count);
    thal_pins_remove(&model->activity);
}

void thal_batch_finish(thal_batch *batch)
{
    thal_instance *instance = THAL_CONTAINER(batch, thal_instance, batch);
    thal_model *model = instance->model;
    atomic_store_explicit(&instance->executing_since_ns, 0, memory_order_relaxed);
    size_t executions = batch->is_prefetched ? batch->count : 1;
    thal_timing *timing = &batch->timing;
    timing->output_start_ns = timing->compute_end_ns =
        timing->input_end_ns + (thal_now_ns() - timing->input_end_ns) / executions;
    for (size_t i = 0; i < executions && stats_of(instance); i++)
        thal_stats_record_batch(model->stats, batch->rows / (uint32_t)executions, timing);
    if (refill(instance))
        thal_instance_start(instance);
    thal_pins_remove(&model->activity);
}

void thal_instance_start(thal_instance *instance)
{
    thal_model *model = instance->model;
    const thal_backend *backend = &model->backend;
    thal_pins_add(&model->activity);
    bool stays = backend->run ? thal_placement_prefers_loop(instance)
                              : (backend->flags & THAL_BACKEND_NONBLOCKING) &&
                                    !thal_should_offload(THAL_WORK_BYTES,
                                                         thal_batch_input_size(&instance->batch));
    instance->task.run = !backend->run ? execute_batch : stays ? run_on_loop : run_batches;
    if (stays)
        thal_turn_defer(&instance->task);
    else
        thal_pool_submit(model->runtime->executors, &instance->task);
}
