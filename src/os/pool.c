/* Idle threads form a stack, so light load keeps reusing one warm thread and the rest time out. */
#include "os/pool.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/list.h"
#include "os/thread.h"

#include <stdlib.h>

#define IDLE_LIMIT_NS (10 * THAL_NS_PER_S)

typedef struct worker {
    thal_link link; /* In the pool's idle stack, while waiting. */
    thal_pool *pool;
    pthread_t thread;
    pthread_cond_t wake;
    struct worker *next_finished;
} worker;

struct thal_pool {
    const char *name;
    size_t max_threads;
    void (*prepare)(void); /* May be NULL. */
    pthread_mutex_t lock;
    pthread_cond_t emptied;
    thal_task_queue tasks;
    thal_link idle;
    size_t thread_count;
    /* Workers are kept for reuse, so a wake-up that is sent without the lock stays harmless. */
    worker *finished;
    worker *unjoined; /* The last to finish. The next one to finish joins it. */
    bool closing;
};

thal_status thal_pool_create(const char *name, size_t max_threads, thal_pool **out_pool)
{
    thal_pool *pool = *out_pool = calloc(1, sizeof *pool);
    if (!pool)
        return thal_fail_memory();
    pool->name = name;
    pool->max_threads = max_threads;
    pthread_mutex_init(&pool->lock, NULL);
    thal_cond_init(&pool->emptied);
    thal_list_init(&pool->idle);
    return THAL_OK;
}

void thal_pool_set_preparation(thal_pool *pool, void (*prepare)(void))
{
    pool->prepare = prepare;
}

/* Returns false if the thread should leave. */
static bool wait_for_work(worker *self)
{
    thal_pool *pool = self->pool;
    uint64_t deadline_ns = thal_now_ns() + IDLE_LIMIT_NS;
    thal_list_insert(pool->idle.next, &self->link);
    while (!thal_list_is_empty(&self->link)) {
        if (pool->closing || !thal_cond_wait_until(&self->wake, &pool->lock, deadline_ns)) {
            thal_list_remove(&self->link);
            return pool->tasks.first != NULL;
        }
    }
    return true;
}

static void join_last_finished(thal_pool *pool)
{
    if (!pool->unjoined)
        return;
    pthread_join(pool->unjoined->thread, NULL);
    pool->unjoined->next_finished = pool->finished;
    pool->finished = pool->unjoined;
    pool->unjoined = NULL;
}

static void *work(void *context)
{
    worker *self = context;
    thal_pool *pool = self->pool;
    if (pool->prepare)
        pool->prepare();
    pthread_mutex_lock(&pool->lock);
    do {
        for (thal_task *task; (task = thal_task_pop(&pool->tasks));) {
            pthread_mutex_unlock(&pool->lock);
            task->run(task);
            pthread_mutex_lock(&pool->lock);
        }
    } while (wait_for_work(self));
    join_last_finished(pool);
    pool->unjoined = self;
    if (--pool->thread_count == 0)
        pthread_cond_signal(&pool->emptied);
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

static void start_worker(thal_pool *pool)
{
    if (!pool->finished) {
        pool->finished = calloc(1, sizeof *pool->finished);
        if (!pool->finished)
            return;
        pool->finished->pool = pool;
        thal_cond_init(&pool->finished->wake);
    }
    worker *fresh = pool->finished;
    thal_status status = thal_thread_start(pool->name, work, fresh, &fresh->thread);
    if (!status) {
        pool->finished = fresh->next_finished;
        pool->thread_count++;
    }
    thal_status_free(status);
}

bool thal_pool_try_submit(thal_pool *pool, thal_task *task)
{
    worker *sleeper = NULL;
    pthread_mutex_lock(&pool->lock);
    if (!thal_list_is_empty(&pool->idle)) {
        sleeper = THAL_CONTAINER(pool->idle.next, worker, link);
        thal_list_remove(&sleeper->link);
    } else if (pool->thread_count < pool->max_threads) {
        start_worker(pool);
    }
    bool queued = pool->thread_count > 0;
    if (queued)
        thal_task_push(&pool->tasks, task);
    pthread_mutex_unlock(&pool->lock);

    /* Signal after unlocking: on one core the woken thread would otherwise block on the lock at
     * once. */
    if (sleeper)
        pthread_cond_signal(&sleeper->wake);
    return queued;
}

void thal_pool_submit(thal_pool *pool, thal_task *task)
{
    if (!thal_pool_try_submit(pool, task))
        task->run(task);
}

void thal_pool_destroy(thal_pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    THAL_LIST_EACH (link, &pool->idle)
        pthread_cond_signal(&THAL_CONTAINER(link, worker, link)->wake);
    while (pool->thread_count)
        pthread_cond_wait(&pool->emptied, &pool->lock);
    join_last_finished(pool);
    pthread_mutex_unlock(&pool->lock);

    for (worker *each = pool->finished, *next; each; each = next) {
        next = each->next_finished;
        pthread_cond_destroy(&each->wake);
        free(each);
    }
    pthread_cond_destroy(&pool->emptied);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}
