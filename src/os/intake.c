#include "os/intake.h"

#include "base/checked.h"
#include "base/clock.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

typedef struct probe {
    thal_task task;
    thal_intake_post *post;
    void *queue;
    atomic_bool is_posted;
    _Atomic(uint64_t) ran_ns;
    struct probe *next;
} probe;

struct thal_intake {
    pthread_mutex_t lock; /* Held while posting, so that closing waits for that. */
    probe *probes;
    bool is_closed;
};

thal_status thal_intake_create(thal_intake **out_intake)
{
    *out_intake = calloc(1, sizeof **out_intake);
    if (!*out_intake)
        return thal_fail_memory();
    pthread_mutex_init(&(*out_intake)->lock, NULL);
    return THAL_OK;
}

void thal_intake_destroy(thal_intake *intake)
{
    if (!intake)
        return;
    for (probe *each = intake->probes, *next; each; each = next) {
        next = each->next;
        free(each);
    }
    pthread_mutex_destroy(&intake->lock);
    free(intake);
}

static void run_probe(thal_task *task)
{
    probe *self = THAL_CONTAINER(task, probe, task);
    atomic_store(&self->ran_ns, thal_now_ns());
    atomic_store(&self->is_posted, false);
}

thal_status thal_intake_add(thal_intake *intake, thal_intake_post *post, void *queue)
{
    probe *added = malloc(sizeof *added);
    if (!added)
        return thal_fail_memory();
    pthread_mutex_lock(&intake->lock);
    *added = (probe){.task.run = run_probe, .post = post, .queue = queue, .next = intake->probes};
    intake->probes = added;
    pthread_mutex_unlock(&intake->lock);
    return THAL_OK;
}

void thal_intake_close(thal_intake *intake)
{
    if (!intake)
        return;
    pthread_mutex_lock(&intake->lock);
    intake->is_closed = true;
    pthread_mutex_unlock(&intake->lock);
}

uint64_t thal_intake_probe(thal_intake *intake)
{
    uint64_t least_ns = THAL_NEVER;
    pthread_mutex_lock(&intake->lock);
    for (probe *each = intake->probes; each && !intake->is_closed; each = each->next) {
        uint64_t ran_ns = atomic_load(&each->ran_ns);
        least_ns = THAL_MIN(least_ns, ran_ns);
        if (!atomic_exchange(&each->is_posted, true))
            each->post(each->queue, &each->task);
    }
    pthread_mutex_unlock(&intake->lock);
    return least_ns;
}
