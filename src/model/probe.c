#include "model/probe.h"

#include "base/checked.h"
#include "base/clock.h"
#include "model/instance.h"

#include <stdlib.h>

/* Half of the time that a Kubernetes probe allows by default. */
#define LATE_NS (500 * THAL_NS_PER_MS)
#define FAILED_NS (5 * THAL_NS_PER_S)

typedef enum question {
    QUESTION_NONE,
    QUESTION_FRESH,
    QUESTION_LATE,
    QUESTION_FAILED,
} question;

struct thal_probe {
    thal_model *model;
    thal_timer *timer;
    thal_task task;
    atomic_bool passes;

    pthread_mutex_t lock; /* Guards the rest. */
    question question;
    uint64_t asked_ns;
    uint64_t failed_ns; /* When the instance that is being asked has had its time. */
    bool has_answer;
    thal_task_queue waiters;
    thal_task_queue patient_waiters;
};

/* Unlocks, and runs those who need wait no longer. */
static void release_waiters(thal_probe *self)
{
    thal_task_queue due[2] = {0};
    if (self->question != QUESTION_FRESH) {
        due[0] = self->waiters;
        self->waiters = (thal_task_queue){0};
    }
    if (self->has_answer) {
        due[1] = self->patient_waiters;
        self->patient_waiters = (thal_task_queue){0};
    }
    pthread_mutex_unlock(&self->lock);
    for (size_t i = 0; i < THAL_COUNT(due); i++) {
        for (thal_task *waiter; (waiter = thal_task_pop(&due[i]));)
            waiter->run(waiter);
    }
}

static void on_timer(void *context)
{
    thal_probe *self = context;
    pthread_mutex_lock(&self->lock);
    uint64_t now_ns = thal_now_ns();
    bool is_open = self->question != QUESTION_NONE;
    if (is_open && now_ns >= self->failed_ns) {
        self->question = QUESTION_FAILED;
        self->has_answer = true;
        atomic_store(&self->passes, false);
    } else if (is_open && now_ns - self->asked_ns >= LATE_NS) {
        self->question = QUESTION_LATE;
        thal_timer_set(self->timer, self->failed_ns);
    }
    release_waiters(self);
}

static void ask_backend(thal_task *task)
{
    thal_probe *self = THAL_CONTAINER(task, thal_probe, task);
    thal_model *model = self->model;
    bool passes = true;
    for (size_t i = 0; i < model->instance_count && passes; i++) {
        thal_instance *instance = &model->instances[i];
        pthread_mutex_lock(&self->lock);
        self->failed_ns = thal_now_ns() + FAILED_NS;
        pthread_mutex_unlock(&self->lock);
        passes = atomic_load(&instance->health) != THAL_HEALTH_UP ||
                 model->backend.is_ready(instance->state);
    }
    pthread_mutex_lock(&self->lock);
    atomic_store(&self->passes, passes && self->question != QUESTION_FAILED);
    self->has_answer = true;
    self->question = QUESTION_NONE;
    thal_timer_set(self->timer, THAL_NEVER);
    release_waiters(self);
    thal_pins_remove(&model->activity);
}

void thal_probe_ask(thal_probe *probe, thal_task *waiter, bool patient)
{
    thal_model *model = probe->model;
    pthread_mutex_lock(&probe->lock);
    thal_task_push(patient && !probe->has_answer ? &probe->patient_waiters : &probe->waiters,
                   waiter);
    if (probe->question != QUESTION_NONE) {
        release_waiters(probe);
        return;
    }
    probe->question = QUESTION_FRESH;
    probe->asked_ns = thal_now_ns();
    probe->failed_ns = probe->asked_ns + FAILED_NS;
    thal_timer_set(probe->timer, probe->asked_ns + LATE_NS);
    thal_pins_add(&model->activity);
    pthread_mutex_unlock(&probe->lock);
    thal_pool_submit(model->runtime->executors, &probe->task);
}

bool thal_probe_passes(thal_probe *probe)
{
    return atomic_load(&probe->passes);
}

thal_status thal_probe_create(thal_model *model, thal_probe **out_probe)
{
    *out_probe = NULL;
    const thal_backend *backend = &model->backend;
    if (!backend->is_ready ||
        (backend->has_readiness_check && !backend->has_readiness_check(model->instances[0].state)))
        return THAL_OK;
    thal_probe *self = malloc(sizeof *self);
    if (!self)
        return thal_fail_memory();
    *self = (thal_probe){
        .model = model,
        .timer = thal_timer_create(model->runtime->timers, on_timer, self),
        .task.run = ask_backend,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    if (!self->timer) {
        thal_probe_destroy(self);
        return thal_fail_memory();
    }
    *out_probe = self;
    return THAL_OK;
}

void thal_probe_destroy(thal_probe *probe)
{
    if (!probe)
        return;
    thal_timer_destroy(probe->timer);
    pthread_mutex_destroy(&probe->lock);
    free(probe);
}
