#include "model/heap_trimmer.h"

#include "base/checked.h"
#include "base/clock.h"
#include "os/os.h"
#include "os/pins.h"

#include <stdlib.h>

#define LEAST_INTERVAL_NS (5 * THAL_NS_PER_S)

struct thal_heap_trimmer {
    thal_pool *pool;
    thal_timer *timer;
    thal_task task;
    thal_pins tasks;
    atomic_bool is_due;
    _Atomic uint64_t earliest_ns;
};

static void trim(thal_task *task)
{
    thal_heap_trimmer *self = THAL_CONTAINER(task, thal_heap_trimmer, task);
    atomic_store(&self->earliest_ns, thal_now_ns() + LEAST_INTERVAL_NS);
    atomic_store(&self->is_due, false);
    thal_os_trim_heap();
    thal_pins_remove(&self->tasks);
}

static void on_timer(void *context)
{
    thal_heap_trimmer *self = context;
    thal_pins_add(&self->tasks);
    thal_pool_submit(self->pool, &self->task);
}

void thal_heap_trimmer_ask(thal_heap_trimmer *trimmer)
{
    if (!atomic_exchange(&trimmer->is_due, true))
        thal_timer_set(trimmer->timer, atomic_load(&trimmer->earliest_ns));
}

thal_status thal_heap_trimmer_create(thal_timers *timers, thal_pool *pool,
                                     thal_heap_trimmer **out_trimmer)
{
    *out_trimmer = NULL;
    thal_heap_trimmer *self = malloc(sizeof *self);
    thal_timer *timer = self ? thal_timer_create(timers, on_timer, self) : NULL;
    if (!timer) {
        free(self);
        return thal_fail_memory();
    }
    *self = (thal_heap_trimmer){.pool = pool, .timer = timer, .task.run = trim};
    thal_pins_init(&self->tasks);
    *out_trimmer = self;
    return THAL_OK;
}

void thal_heap_trimmer_destroy(thal_heap_trimmer *trimmer)
{
    if (!trimmer)
        return;
    thal_timer_destroy(trimmer->timer);
    thal_pins_drain(&trimmer->tasks, THAL_NEVER);
    thal_pins_deinit(&trimmer->tasks);
    free(trimmer);
}
