#include "schedule/batch/check/row_check.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/log.h"
#include "schedule/batch/check/growth.h"
#include "schedule/batch/check/row_trial.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    /* A trial starts with fewer than THAL_TRIAL_ROWS examples after this many requests. */
    REQUESTS_TO_WAIT = 8,
    BACKOFF = 8,
    /* Quick, full batches before a limit is first measured again. */
    RUNS_TO_DOUBT = 8,
};

typedef enum phase {
    PHASE_OVER,       /* Or not begun. */
    PHASE_COLLECTING, /* Examples, from clients' requests. */
    PHASE_QUEUED,     /* Its trial waits for a thread, behind those of other models. */
    PHASE_RUNNING,
    PHASE_ABANDONED, /* Destroyed while queued. Its task must not touch the model, and frees it. */
} phase;

struct thal_row_check {
    const thal_model *model;
    thal_own_runner *runner;
    thal_task task;
    atomic_uint shown_rows;
    atomic_size_t shown_bytes;
    atomic_bool was_too_slow; /* See thal_row_outcome. */
    uint64_t quick_run_count;
    uint64_t doubting_run_count; /* The count at which the limit is next measured. */

    pthread_mutex_t lock; /* Guards changes of phase, and the rest while collecting. */
    pthread_cond_t trial_ended;
    _Atomic(phase) phase;
    thal_row_set examples;
    bool are_real;          /* The examples are clients' rows. */
    uint64_t request_count; /* Since the last trial. */
    uint64_t skip_count;    /* Requests to skip first, so that inconclusive trials back off. */
    bool has_logged_waiting;
};

static void log_unbatched(const thal_model *model, const char *until, const char *reason)
{
    if (model->config->batches_unasked)
        thal_log(THAL_LOG_INFO,
                 "model '%s' version %" PRId64 " runs each request alone%s, because %s",
                 model->info.name, model->info.version, until, reason);
}

static void log_waiting(thal_row_check *self, const char *reason)
{
    if (!self->has_logged_waiting && !atomic_load(&self->shown_rows))
        log_unbatched(self->model, " until clients' requests show that it keeps rows apart",
                      reason);
    self->has_logged_waiting = true;
}

static void report(thal_row_check *self, thal_row_outcome outcome)
{
    const thal_model *model = self->model;
    const thal_config *config = model->config;
    if (outcome.finding == THAL_ROWS_INTERACT)
        atomic_store(&self->shown_rows, 0);
    atomic_store(&self->was_too_slow, outcome.was_too_slow && config->measures_batch_limit);
    if (outcome.finding == THAL_ROWS_UNKNOWN) {
        log_waiting(self, outcome.reason);
    } else if (outcome.finding == THAL_ROWS_APART) {
        if (outcome.shown_rows <= atomic_load(&self->shown_rows))
            return;
        if (config->measures_batch_limit)
            atomic_store(&self->shown_bytes, outcome.shown_bytes);
        atomic_store(&self->shown_rows, outcome.shown_rows);
        if (config->batches_unasked)
            thal_log(THAL_LOG_INFO,
                     "model '%s' version %" PRId64 " joins requests into batches of up to %u rows, "
                     "because trial rows gave the same results together, reordered and alone",
                     config->name, model->info.version, outcome.shown_rows);
    } else if (config->batches_unasked) {
        log_unbatched(model, "", outcome.reason);
    } else if (thal_pb_has(config->message, "dynamic_batching")) {
        thal_log(THAL_LOG_WARNING,
                 "model '%s' version %" PRId64 " joins requests as its config asks, but %s. One "
                 "client's answer can then depend on another's request; remove dynamic_batching",
                 config->name, model->info.version, outcome.reason);
    }
}

typedef struct answer {
    thal_latch done;
    thal_response *early;
    thal_response *response;
} answer;

static void on_response(void *context, thal_response *response, bool final)
{
    answer *self = context;
    self->response = thal_own_response(&self->early, response, final);
    if (final)
        thal_latch_count_down(&self->done);
}

/* Takes the request, and blocks. False if the model is being unloaded, or memory is short. */
static bool try_request(thal_row_check *self, thal_row_trial *trial, thal_request *request)
{
    answer got = {0};
    thal_latch_init(&got.done, 1);
    request->is_trial = true;
    request->on_response = on_response;
    request->context = &got;
    thal_request_retain(request);
    self->runner->run(self->runner, request);
    thal_latch_wait(&got.done, THAL_NEVER);
    thal_latch_deinit(&got.done);
    uint64_t start_ns = request->timing.compute_start_ns;
    uint64_t end_ns =
        request->timing.compute_end_ns ? request->timing.compute_end_ns : thal_now_ns();
    thal_request_release(request);

    thal_status error = got.response ? got.response->body.error : THAL_OK;
    if (!got.response || (error && thal_status_code(error) == THAL_CANCELLED)) {
        thal_response_destroy(got.response);
        return false;
    }
    thal_row_trial_judge(trial, got.response, start_ns ? thal_minus(end_ns, start_ns) : 0);
    return true;
}

static thal_row_finding run_trial(thal_row_check *self)
{
    const thal_config *config = self->model->config;
    thal_row_trial_options options = {
        .max_rows = config->measures_batch_limit ? THAL_MOST_MEASURED_ROWS : config->max_batch_size,
        .measures = config->measures_batch_limit,
        .output_count = config->output_count,
        .are_real = self->are_real,
        /* On a GPU, one index out of range can leave the device unusable. */
        .adds_one = !self->model->plan.uses_gpu,
        .only_warns = !config->batches_unasked && !config->takes_any_rows,
    };
    thal_row_trial *trial = thal_row_trial_create(&self->examples, &options);
    if (!trial)
        return THAL_ROWS_UNKNOWN;
    thal_request *request;
    while ((request = thal_row_trial_next(trial)) && try_request(self, trial, request))
        continue;
    thal_row_outcome outcome = thal_row_trial_outcome(trial);
    if (outcome.finding)
        report(self, outcome);
    thal_row_trial_destroy(trial);
    return outcome.finding;
}

static void free_check(thal_row_check *self)
{
    thal_row_set_clear(&self->examples);
    pthread_cond_destroy(&self->trial_ended);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static void end_trial(thal_row_check *self, thal_row_finding finding)
{
    thal_row_set_clear(&self->examples);
    pthread_mutex_lock(&self->lock);
    self->skip_count = self->are_real ? THAL_MIN(self->request_count * BACKOFF, UINT32_MAX) : 0;
    self->request_count = 0;
    self->are_real = true;
    self->phase = finding == THAL_ROWS_UNKNOWN ? PHASE_COLLECTING : PHASE_OVER;
    pthread_cond_broadcast(&self->trial_ended);
    pthread_mutex_unlock(&self->lock);
}

static void run_task(thal_task *task)
{
    thal_row_check *self = THAL_CONTAINER(task, thal_row_check, task);
    pthread_mutex_lock(&self->lock);
    bool is_abandoned = self->phase == PHASE_ABANDONED;
    self->phase = PHASE_RUNNING;
    pthread_mutex_unlock(&self->lock);
    if (is_abandoned)
        free_check(self);
    else
        end_trial(self, run_trial(self));
}

/* A trial blocks, so it must not run on this thread. If the pool has none, it is put off. */
static void queue_trial(thal_row_check *self)
{
    if (!thal_pool_try_submit(self->model->runtime->row_checks, &self->task))
        end_trial(self, THAL_ROWS_UNKNOWN);
}

void thal_row_check_start(thal_row_check *check)
{
    if (!check)
        return;
    thal_status lack = thal_row_set_add_blank(&check->examples, check->model->config);
    check->are_real = lack != THAL_OK;
    check->phase = lack ? PHASE_COLLECTING : PHASE_QUEUED;
    if (lack)
        log_waiting(check, thal_status_message(lack));
    else if (check->model->runtime->waits_for_row_checks)
        end_trial(check, run_trial(check));
    else
        queue_trial(check);
    thal_status_free(lack);
}

void thal_row_check_observe(thal_row_check *check, const thal_request *request)
{
    if (!check || check->phase != PHASE_COLLECTING)
        return;
    pthread_mutex_lock(&check->lock);
    bool starts = false;
    if (check->phase == PHASE_COLLECTING && ++check->request_count > check->skip_count) {
        thal_row_set_collect(&check->examples, check->model->config, request);
        bool has_waited = check->request_count - check->skip_count >= REQUESTS_TO_WAIT;
        starts = check->examples.count >= (has_waited ? 1 : THAL_TRIAL_ROWS);
    }
    if (starts)
        check->phase = PHASE_QUEUED;
    pthread_mutex_unlock(&check->lock);
    if (starts)
        queue_trial(check);
}

uint32_t thal_row_check_shown_rows(const thal_row_check *check)
{
    return check ? atomic_load_explicit(&check->shown_rows, memory_order_relaxed) : 0;
}

size_t thal_row_check_shown_bytes(const thal_row_check *check)
{
    return check ? atomic_load_explicit(&check->shown_bytes, memory_order_relaxed) : SIZE_MAX;
}

/* The machine may have been busy throughout the trial, as it often is while models load. */
void thal_row_check_note_run(thal_row_check *check, uint32_t rows, uint64_t run_ns)
{
    if (!check || !atomic_load_explicit(&check->was_too_slow, memory_order_relaxed) ||
        2 * (uint64_t)rows <= thal_row_check_shown_rows(check) ||
        run_ns > THAL_SHORT_BATCH_NS / 4 || ++check->quick_run_count < check->doubting_run_count)
        return;
    pthread_mutex_lock(&check->lock);
    if (check->phase == PHASE_OVER) {
        check->phase = PHASE_COLLECTING;
        check->doubting_run_count = check->quick_run_count * BACKOFF;
    }
    pthread_mutex_unlock(&check->lock);
}

void thal_row_check_destroy(thal_row_check *check)
{
    if (!check)
        return;
    pthread_mutex_lock(&check->lock);
    while (check->phase == PHASE_RUNNING)
        pthread_cond_wait(&check->trial_ended, &check->lock);
    bool is_queued = check->phase == PHASE_QUEUED;
    check->phase = PHASE_ABANDONED;
    pthread_mutex_unlock(&check->lock);
    if (!is_queued)
        free_check(check);
}

/* Why trial rows cannot show anything, or NULL. */
static const char *find_obstacle(const thal_model *model)
{
    if (!model->has_signature || model->config->decoupled || !thal_model_is_repeatable(model))
        return "it may keep state or have side effects, so trial rows cannot be run";
    if (thal_config_has_ragged_batches(model->config))
        return "ragged batches cannot be tried; write dynamic_batching {} to ask for them";
    return model->config->batches_unasked ? model->batching_obstacle : NULL;
}

thal_status thal_row_check_create(const thal_model *model, thal_own_runner *runner,
                                  thal_row_check **out_check)
{
    *out_check = NULL;
    const thal_config *config = model->config;
    if (config->max_batch_size < 2 || !thal_pb_has(config->message, "dynamic_batching"))
        return THAL_OK;
    const char *obstacle = find_obstacle(model);
    if (obstacle) {
        log_unbatched(model, "", obstacle);
        return THAL_OK;
    }
    thal_row_check *self = malloc(sizeof *self);
    if (!self)
        return thal_fail_memory();
    *self = (thal_row_check){.model = model,
                             .runner = runner,
                             .task.run = run_task,
                             .shown_bytes = SIZE_MAX,
                             .doubting_run_count = RUNS_TO_DOUBT,
                             .lock = PTHREAD_MUTEX_INITIALIZER};
    thal_cond_init(&self->trial_ended);
    *out_check = self;
    return THAL_OK;
}
