#include "os/pool.h"

#include "base/checked.h"
#include "base/clock.h"
#include "expect.h"
#include "os/thread.h"

#include <stdatomic.h>

typedef struct chain {
    thal_task task;
    thal_pool *pool;
    int left;
} chain;

static void run_link(thal_task *task)
{
    chain *self = THAL_CONTAINER(task, chain, task);
    if (--self->left)
        thal_pool_submit(self->pool, task);
}

static void destroying_waits_for_tasks_that_tasks_submit(void **state)
{
    (void)state;
    thal_pool *pool;
    expect_ok(thal_pool_create("test", 3, &pool));
    chain chains[8];
    for (size_t i = 0; i < THAL_COUNT(chains); i++) {
        chains[i] = (chain){.task.run = run_link, .pool = pool, .left = 500};
        thal_pool_submit(pool, &chains[i].task);
    }
    thal_pool_destroy(pool);
    for (size_t i = 0; i < THAL_COUNT(chains); i++)
        assert_int_equal(chains[i].left, 0);
}

typedef struct blocker {
    thal_task task;
    thal_latch *started;
    thal_latch *gate;
    pthread_t thread;
} blocker;

static void block(thal_task *task)
{
    blocker *self = THAL_CONTAINER(task, blocker, task);
    self->thread = pthread_self();
    if (self->started)
        thal_latch_count_down(self->started);
    thal_latch_wait(self->gate, THAL_NEVER);
}

static void blocked_tasks_get_threads_up_to_the_limit(void **state)
{
    (void)state;
    thal_pool *pool;
    expect_ok(thal_pool_create("test", 2, &pool));
    thal_latch started;
    thal_latch gate;
    thal_latch_init(&started, 2);
    thal_latch_init(&gate, 1);
    blocker blockers[10];
    for (size_t i = 0; i < THAL_COUNT(blockers); i++) {
        blockers[i] =
            (blocker){.task.run = block, .started = i < 2 ? &started : NULL, .gate = &gate};
        thal_pool_submit(pool, &blockers[i].task);
    }
    assert_true(thal_latch_wait(&started, thal_now_ns() + 30 * THAL_NS_PER_S));
    thal_latch_count_down(&gate);
    thal_pool_destroy(pool);
    for (size_t i = 2; i < THAL_COUNT(blockers); i++)
        assert_true(pthread_equal(blockers[i].thread, blockers[0].thread) ||
                    pthread_equal(blockers[i].thread, blockers[1].thread));
    thal_latch_deinit(&started);
    thal_latch_deinit(&gate);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(destroying_waits_for_tasks_that_tasks_submit),
        cmocka_unit_test(blocked_tasks_get_threads_up_to_the_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
