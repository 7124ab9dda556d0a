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
    const thal_instance *instance; /* The one that is being asked, or NULL, and since when. */
    uint64_t instance_asked_ns;
    uint64_t failed_ns; /* When it has had its time. */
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

/* A check may have to wait for the batch that it met, as for Python's GIL. */
static bool is_behind_a_batch(const thal_probe *self)
{
    uint64_t since_ns = self->instance ? atomic_load(&self->instance->executing_since_ns) : 0;
    return since_ns && since_ns < self->instance_asked_ns + LATE_NS;
}

static void on_timer(void *context)
{
    thal_probe *self = context;
    pthread_mutex_lock(&self->lock);
    uint64_t now_ns = thal_now_ns();
    bool is_open = self->question != QUESTION_NONE;
    if (is_open && is_behind_a_batch(self))
        self->failed_ns = now_ns + FAILED_NS;
    if (is_open && now_ns >= self->failed_ns) {
        self->question = QUESTION_FAILED;
        self->has_answer = true;
        atomic_store(&self->passes, false);
    } else if (is_open && now_ns - self->asked_ns >= LATE_NS) {
        self->question = QUESTION_LATE;
        thal_timer_set(self->timer, now_ns + LATE_NS);
    }
    release_waiters(self);
}

static bool ask_instance(thal_probe *self, const thal_instance *instance)
{
    pthread_mutex_lock(&self->lock);
    self->instance = instance;
    uint64_t asked_ns = self->instance_asked_ns = thal_now_ns();
    self->failed_ns = asked_ns + FAILED_NS;
    pthread_mutex_unlock(&self->lock);
    while (!self->model->backend.is_ready(instance->state)) {
        /* A backend may give up waiting by itself, which is no answer. */
        uint64_t now_ns = thal_now_ns();
        if (now_ns - asked_ns < FAILED_NS || !is_behind_a_batch(self))
            return false;
        asked_ns = now_ns;
    }
    return true;
}

static void ask_backend(thal_task *task)
{
    thal_probe *self = THAL_CONTAINER(task, thal_probe, task);
    thal_model *model = self->model;
    bool passes = true;
    for (size_t i = 0; i < model->instance_count && passes; i++) {
        thal_instance *instance = &model->instances[i];
        passes = atomic_load(&instance->health) != THAL_HEALTH_UP || ask_instance(self, instance);
    }
    pthread_mutex_lock(&self->lock);
    atomic_store(&self->passes, passes && self->question != QUESTION_FAILED);
    self->has_answer = true;
    self->question = QUESTION_NONE;
    self->instance = NULL;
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
