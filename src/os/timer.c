/* A binary heap holds every timer, stopped ones at the bottom, so setting one cannot fail. */
#include "os/timer.h"

#include "base/clock.h"
#include "base/task.h"
#include "os/os.h"
#include "os/thread.h"

#include <stdlib.h>

struct thal_timer {
    thal_timers *timers;
    void (*callback)(void *context);
    void *context;
    uint64_t deadline_ns;
    size_t index;
};

struct thal_timers {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_cond_t returned;
    thal_timer **heap;
    size_t count;
    size_t capacity;
    uint64_t sleeping_until_ns; /* 0 while the thread is awake. */
    const thal_timer *running;
    bool closing;
};

static void place(thal_timers *timers, thal_timer *timer, size_t index)
{
    timers->heap[index] = timer;
    timer->index = index;
}

static void settle(thal_timers *timers, thal_timer *timer)
{
    thal_timer **heap = timers->heap;
    size_t index = timer->index;
    while (index > 0 && heap[(index - 1) / 2]->deadline_ns > timer->deadline_ns) {
        place(timers, heap[(index - 1) / 2], index);
        index = (index - 1) / 2;
    }
    for (size_t child; (child = 2 * index + 1) < timers->count; index = child) {
        if (child + 1 < timers->count && heap[child + 1]->deadline_ns < heap[child]->deadline_ns)
            child++;
        if (heap[child]->deadline_ns >= timer->deadline_ns)
            break;
        place(timers, heap[child], index);
    }
    place(timers, timer, index);
}

static void fire(thal_timers *timers, thal_timer *timer)
{
    timer->deadline_ns = THAL_NEVER;
    settle(timers, timer);
    timers->running = timer;
    pthread_mutex_unlock(&timers->lock);
    thal_turn_begin();
    timer->callback(timer->context);
    thal_turn_end();
    pthread_mutex_lock(&timers->lock);
    timers->running = NULL;
    pthread_cond_broadcast(&timers->returned);
}

static void *run(void *context)
{
    thal_timers *timers = context;
    thal_os_sharpen_timers();
    pthread_mutex_lock(&timers->lock);
    while (!timers->closing) {
        uint64_t deadline_ns = timers->count ? timers->heap[0]->deadline_ns : THAL_NEVER;
        if (deadline_ns <= thal_now_ns()) {
            fire(timers, timers->heap[0]);
            continue;
        }
        timers->sleeping_until_ns = deadline_ns;
        thal_cond_wait_until(&timers->changed, &timers->lock, deadline_ns);
        timers->sleeping_until_ns = 0;
    }
    pthread_mutex_unlock(&timers->lock);
    return NULL;
}

static void free_timers(thal_timers *timers)
{
    pthread_cond_destroy(&timers->returned);
    pthread_cond_destroy(&timers->changed);
    pthread_mutex_destroy(&timers->lock);
    free(timers->heap);
    free(timers);
}

thal_status thal_timers_create(thal_timers **out_timers)
{
    *out_timers = NULL;
    thal_timers *timers = calloc(1, sizeof *timers);
    if (!timers)
        return thal_fail_memory();
    pthread_mutex_init(&timers->lock, NULL);
    thal_cond_init(&timers->changed);
    thal_cond_init(&timers->returned);
    thal_status status = thal_thread_start("timers", run, timers, &timers->thread);
    if (status)
        free_timers(timers);
    else
        *out_timers = timers;
    return status;
}

void thal_timers_destroy(thal_timers *timers)
{
    if (!timers)
        return;
    pthread_mutex_lock(&timers->lock);
    timers->closing = true;
    pthread_cond_signal(&timers->changed);
    pthread_mutex_unlock(&timers->lock);
    pthread_join(timers->thread, NULL);
    free_timers(timers);
}

static bool make_room(thal_timers *timers)
{
    if (timers->count < timers->capacity)
        return true;
    size_t capacity = timers->capacity ? timers->capacity * 2 : 16;
    thal_timer **heap = reallocarray(timers->heap, capacity, sizeof(thal_timer *));
    if (!heap)
        return false;
    timers->heap = heap;
    timers->capacity = capacity;
    return true;
}

thal_timer *thal_timer_create(thal_timers *timers, void (*callback)(void *context), void *context)
{
    pthread_mutex_lock(&timers->lock);
    thal_timer *timer = make_room(timers) ? malloc(sizeof *timer) : NULL;
    if (timer) {
        *timer = (thal_timer){timers, callback, context, THAL_NEVER, 0};
        place(timers, timer, timers->count++);
    }
    pthread_mutex_unlock(&timers->lock);
    return timer;
}

void thal_timer_set(thal_timer *timer, uint64_t deadline_ns)
{
    thal_timers *timers = timer->timers;
    pthread_mutex_lock(&timers->lock);
    timer->deadline_ns = deadline_ns;
    settle(timers, timer);
    bool wake = deadline_ns < timers->sleeping_until_ns;
    if (wake)
        timers->sleeping_until_ns = 0;
    pthread_mutex_unlock(&timers->lock);
    if (wake)
        pthread_cond_signal(&timers->changed);
}

void thal_timer_destroy(thal_timer *timer)
{
    if (!timer)
        return;
    thal_timers *timers = timer->timers;
    pthread_mutex_lock(&timers->lock);
    while (timers->running == timer && !pthread_equal(timers->thread, pthread_self()))
        pthread_cond_wait(&timers->returned, &timers->lock);
    thal_timer *last = timers->heap[--timers->count];
    if (last != timer) {
        place(timers, last, timer->index);
        settle(timers, last);
    }
    pthread_mutex_unlock(&timers->lock);
    free(timer);
}
