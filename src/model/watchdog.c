/* A run costs a few atomic operations and no lock: it only shows that it is under way, and a timer
 * comes to look. The timer ticks from a model's first run until the model has been idle for a
 * while. It holds the lock as it looks, and marks the run as INSPECTED, which makes that run take
 * the lock at its end, before it lets go of its requests.
 *
 * Trimming holds the lock too. A run marks itself and then reads `is_ticking`, and the timer clears
 * that and then reads the marks, so either the timer sees the run or the run waits for the lock. */
#include "model/watchdog.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/log.h"
#include "model/model_settings.h"
#include "request/response.h"

#include <stdlib.h>

#define TIME_LIMIT "EXECUTION_TIME_LIMIT_SECONDS"
#define LONGEST_LIMIT_S 1e9

#define TICK_NS (100 * THAL_NS_PER_MS)
#define IDLE_NS (5 * THAL_NS_PER_S)
/* The row check replays clients' rows, with no client to hang up on them. */
#define LEAST_TRIAL_LIMIT_NS (5 * THAL_NS_PER_S)
/* How long a run may go on, past its time limit or after its clients have gone, until it is stuck.
 */
#define OVERDUE_GRACE_NS THAL_NS_PER_S
#define ABANDONED_GRACE_NS (10 * THAL_NS_PER_S)

typedef enum run_phase {
    RUN_NONE,
    RUN_UNDER_WAY,
    RUN_INSPECTED,
    RUN_ENDED, /* Since the last tick. */
} run_phase;

/* One instance's run. */
typedef struct watched {
    _Alignas(64) _Atomic(run_phase) phase;
    /* The run sets these before its phase. */
    thal_request *const *requests;
    size_t count;
    /* Under the lock. */
    uint64_t abandoned_ns; /* When it was found with no client, or 0. */
    bool is_overdue;
    bool is_stuck;
    bool is_given_up;
} watched;

struct thal_watchdog {
    thal_model *model;
    thal_timer *timer;
    uint64_t limit_ns; /* 0 for none. */
    bool has_sequences;
    watched *runs;
    thal_task trimming;
    thal_pins trims;
    atomic_bool is_ticking;
    atomic_bool has_run;
    _Atomic uint64_t longest_ns; /* Of the runs that succeeded. Changed under the lock. */

    pthread_mutex_t lock; /* Guards the rest, and changes of `is_ticking`. */
    uint64_t active_ns;   /* The last tick that found a run. */
    bool is_trim_due;
    bool is_closed;
};

/* Every model ticks at the same instants, so the timer thread wakes once for all of them. */
static void tick_again(thal_watchdog *self, uint64_t now_ns)
{
    thal_timer_set(self->timer, now_ns - now_ns % TICK_NS + TICK_NS);
}

/* A model's first run may take minutes, to build an engine, so a trial is bounded only after it. */
static uint64_t limit_of(const thal_watchdog *self, const thal_instance *instance)
{
    if (self->limit_ns || !instance->batch.is_trial || !self->model->backend.interrupt ||
        !atomic_load(&self->has_run))
        return self->limit_ns;
    return LEAST_TRIAL_LIMIT_NS + 4 * atomic_load(&self->longest_ns);
}

/* A request that no client is behind, such as a sequence batch's padding, keeps no run going. */
static bool is_abandoned(const watched *run)
{
    bool any_gone = false;
    for (size_t i = 0; i < run->count; i++) {
        const thal_request *request = run->requests[i];
        if (thal_request_is_cancelled(request))
            any_gone = true;
        else if (request->admission || request->parent)
            return false;
    }
    return any_gone;
}

static thal_status fail_overdue(const thal_watchdog *self, const thal_instance *instance)
{
    double limit_s = (double)limit_of(self, instance) / THAL_NS_PER_S;
    if (instance->batch.is_trial)
        return thal_fail(THAL_UNAVAILABLE, "a trial batch ran for more than %g s", limit_s);
    return thal_fail(THAL_INTERNAL,
                     "model '%s' ran past its " TIME_LIMIT " of %g; send less work, or raise that",
                     self->model->info.name, limit_s);
}

/* Answers the clients of a run that ignores its time limit, and takes the instance down so that
 * nobody queues for it. Not for sequences: they would end, and free state that the run is using. */
static void give_up(thal_watchdog *self, thal_instance *instance, watched *run)
{
    thal_batch *batch = &instance->batch;
    run->is_given_up = true;
    thal_instance_set_health(instance, THAL_HEALTH_DOWN,
                             "a run has gone past " TIME_LIMIT " and cannot be stopped; reload the "
                             "model, or restart the server");
    for (thal_request *const *each = run->requests; each < batch->requests + batch->count; each++) {
        thal_request_retain(*each);
        (*each)->timing.compute_start_ns = batch->timing.compute_start_ns;
        thal_request_fail(*each, fail_overdue(self, instance));
    }
}

static void set_stuck(thal_watchdog *self, watched *run, bool is_stuck)
{
    thal_model *model = self->model;
    run->is_stuck = is_stuck;
    atomic_fetch_add(&model->stuck_count, is_stuck ? 1 : -1);
    if (model->stats)
        thal_stats_add_stuck(model->stats, is_stuck ? 1 : -1);
}

/* A slow model with impatient clients is only busy, so without a time limit to go by, a run must
 * also be far longer than any before it. */
static bool is_stuck(const thal_watchdog *self, const watched *run, uint64_t age_ns,
                     uint64_t now_ns)
{
    if (self->limit_ns)
        return age_ns >= self->limit_ns + OVERDUE_GRACE_NS;
    return run->abandoned_ns && now_ns - run->abandoned_ns >= ABANDONED_GRACE_NS &&
           age_ns / 2 > self->longest_ns;
}

static void inspect(thal_watchdog *self, thal_instance *instance, watched *run)
{
    thal_model *model = self->model;
    uint64_t now_ns = thal_now_ns();
    uint64_t age_ns = now_ns - instance->batch.timing.input_end_ns;
    uint64_t limit_ns = limit_of(self, instance);
    /* After a pause of the whole process, a run still gets its chance to stop. */
    bool was_asked = run->is_overdue || run->abandoned_ns;
    run->is_overdue = limit_ns && age_ns >= limit_ns;
    if (!run->abandoned_ns && !run->is_given_up && is_abandoned(run))
        run->abandoned_ns = now_ns;
    if ((run->is_overdue || run->abandoned_ns) && model->backend.interrupt)
        model->backend.interrupt(instance->state);
    if (run->is_stuck || !was_asked || !is_stuck(self, run, age_ns, now_ns))
        return;
    set_stuck(self, run, true);
    thal_log(THAL_LOG_ERROR,
             "%s is stuck: after %.1f s its run %s, and backend '%s' has not stopped it; model "
             "'%s' is not ready until the run ends or the model is reloaded",
             instance->info.name, (double)age_ns / THAL_NS_PER_S,
             run->is_overdue ? "is past " TIME_LIMIT : "has no client left", model->config->backend,
             model->info.name);
    if (run->is_overdue && !self->has_sequences)
        give_up(self, instance, run);
}

/* Returns whether any instance has run since the last time. */
static bool inspect_all(thal_watchdog *self)
{
    bool is_active = false;
    for (size_t i = 0; i < self->model->instance_count; i++) {
        watched *run = &self->runs[i];
        run_phase phase = atomic_load(&run->phase);
        is_active |= phase != RUN_NONE;
        if (phase == RUN_ENDED)
            atomic_compare_exchange_strong(&run->phase, &phase, RUN_NONE);
        if (phase == RUN_INSPECTED ||
            (phase == RUN_UNDER_WAY &&
             atomic_compare_exchange_strong(&run->phase, &phase, RUN_INSPECTED)))
            inspect(self, &self->model->instances[i], run);
    }
    return is_active;
}

/* It is repeated ever more rarely, since an answer that is still on its way holds some memory. */
static void trim(thal_task *task)
{
    thal_watchdog *self = THAL_CONTAINER(task, thal_watchdog, trimming);
    thal_model *model = self->model;
    pthread_mutex_lock(&self->lock);
    self->is_trim_due = false;
    if (!self->is_closed && !atomic_load(&self->is_ticking)) {
        for (size_t i = 0; i < model->instance_count && model->backend.trim; i++)
            model->backend.trim(model->instances[i].state);
        thal_heap_trimmer_ask(model->runtime->heap_trimmer);
        uint64_t now_ns = thal_now_ns();
        thal_timer_set(self->timer, thal_deadline(now_ns, 3, now_ns - self->active_ns));
    }
    pthread_mutex_unlock(&self->lock);
    thal_pins_remove(&self->trims);
}

static void on_timer(void *context)
{
    thal_watchdog *self = context;
    pthread_mutex_lock(&self->lock);
    uint64_t now_ns = thal_now_ns();
    if (now_ns - self->active_ns >= IDLE_NS)
        atomic_store(&self->is_ticking, false);
    if (!self->is_closed && inspect_all(self)) {
        self->active_ns = now_ns;
        atomic_store(&self->is_ticking, true);
    }
    bool is_ticking = atomic_load(&self->is_ticking);
    if (is_ticking && !self->is_closed)
        tick_again(self, now_ns);
    bool trims = !is_ticking && !self->is_closed && !self->is_trim_due;
    if (trims) {
        self->is_trim_due = true;
        thal_pins_add(&self->trims);
    }
    pthread_mutex_unlock(&self->lock);
    if (trims)
        thal_pool_submit(self->model->runtime->executors, &self->trimming);
}

static void start_ticking(thal_watchdog *self)
{
    pthread_mutex_lock(&self->lock);
    self->active_ns = thal_now_ns();
    atomic_store(&self->is_ticking, true);
    tick_again(self, self->active_ns);
    pthread_mutex_unlock(&self->lock);
}

/* Returns whether the run's clients had gone. */
static bool end_inspected(thal_watchdog *self, thal_instance *instance, watched *run, bool failed)
{
    uint64_t age_ns = thal_now_ns() - instance->batch.timing.input_end_ns;
    pthread_mutex_lock(&self->lock);
    bool was_stuck = run->is_stuck;
    bool was_given_up = run->is_given_up;
    bool was_abandoned = run->abandoned_ns != 0;
    if (was_stuck)
        set_stuck(self, run, false);
    if (!failed)
        atomic_store(&self->longest_ns, THAL_MAX(atomic_load(&self->longest_ns), age_ns));
    run->abandoned_ns = 0;
    run->is_overdue = run->is_given_up = false;
    atomic_store(&run->phase, RUN_ENDED);
    pthread_mutex_unlock(&self->lock);

    if (was_stuck)
        thal_log(THAL_LOG_INFO, "%s is no longer stuck: its run ended after %.1f s",
                 instance->info.name, (double)age_ns / THAL_NS_PER_S);
    instance->batch.is_answered = was_given_up;
    if (was_given_up)
        thal_instance_set_health(instance, THAL_HEALTH_UP, NULL);
    return was_abandoned;
}

bool thal_watchdog_keep_awake(thal_instance *instance)
{
    thal_watchdog *self = instance->model->watchdog;
    atomic_store(&self->runs[instance - instance->model->instances].phase, RUN_ENDED);
    return atomic_load(&self->is_ticking);
}

thal_status thal_watchdog_run(thal_instance *instance, thal_request *const *requests, size_t count,
                              thal_run *run, bool *out_was_cut_short)
{
    thal_model *model = instance->model;
    thal_watchdog *self = model->watchdog;
    watched *mine = &self->runs[instance - model->instances];
    mine->requests = requests;
    mine->count = count;
    atomic_store(&mine->phase, RUN_UNDER_WAY);
    if (!atomic_load(&self->is_ticking))
        start_ticking(self);

    run->time_limit_ns = self->limit_ns;
    thal_status status = model->backend.run(instance->state, &instance->batch, run);

    run_phase phase = RUN_UNDER_WAY;
    bool was_abandoned = !atomic_compare_exchange_strong(&mine->phase, &phase, RUN_ENDED) &&
                         end_inspected(self, instance, mine, status != THAL_OK);
    uint64_t limit_ns = status ? limit_of(self, instance) : 0;
    if (!atomic_load(&self->has_run))
        atomic_store(&self->has_run, true);
    bool is_overdue = instance->batch.is_answered ||
                      (limit_ns && thal_now_ns() - instance->batch.timing.input_end_ns >= limit_ns);
    *out_was_cut_short = is_overdue || (status && was_abandoned);
    if (!*out_was_cut_short)
        return status;
    thal_status_free(status);
    return was_abandoned
               ? thal_fail(THAL_CANCELLED, "the request was cancelled while model '%s' ran it",
                           model->info.name)
               : fail_overdue(self, instance);
}

static thal_status read_limit(thal_model *model, uint64_t *out_limit_ns)
{
    const char *text = thal_model_parameter(model, TIME_LIMIT);
    if (!text)
        text = thal_model_backend_setting(model, TIME_LIMIT);
    char *end = NULL;
    double limit_s = text ? strtod(text, &end) : 0;
    if (text && (end == text || *end || !(limit_s >= 0 && limit_s <= LONGEST_LIMIT_S)))
        return thal_fail(THAL_INVALID_ARG,
                         "parameter " TIME_LIMIT " is '%s'; give a number, 0 or more", text);
    *out_limit_ns = (uint64_t)(limit_s * THAL_NS_PER_S);
    return THAL_OK;
}

thal_status thal_watchdog_create(thal_model *model, thal_watchdog **out_watchdog)
{
    *out_watchdog = NULL;
    uint64_t limit_ns = 0;
    THAL_TRY(read_limit(model, &limit_ns));
    thal_watchdog *self = malloc(sizeof *self);
    if (!self)
        return thal_fail_memory();
    size_t size = model->instance_count * sizeof(watched);
    *self = (thal_watchdog){
        .model = model,
        .timer = thal_timer_create(model->runtime->timers, on_timer, self),
        .limit_ns = limit_ns,
        .has_sequences = thal_pb_has(model->config->message, "sequence_batching"),
        .runs = aligned_alloc(_Alignof(watched), size),
        .trimming.run = trim,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    thal_pins_init(&self->trims);
    if (!self->timer || !self->runs) {
        thal_watchdog_destroy(self);
        return thal_fail_memory();
    }
    memset(self->runs, 0, size);
    *out_watchdog = self;
    return THAL_OK;
}

void thal_watchdog_destroy(thal_watchdog *watchdog)
{
    if (!watchdog)
        return;
    pthread_mutex_lock(&watchdog->lock);
    watchdog->is_closed = true;
    pthread_mutex_unlock(&watchdog->lock);
    thal_timer_destroy(watchdog->timer);
    thal_pins_drain(&watchdog->trims, THAL_NEVER);
    thal_pins_deinit(&watchdog->trims);
    pthread_mutex_destroy(&watchdog->lock);
    free(watchdog->runs);
    free(watchdog);
}
