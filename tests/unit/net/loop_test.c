#include "net/loop.h"

#include "base/checked.h"
#include "base/clock.h"
#include "os/thread.h"
#include "os/watch.h"

#include <setjmp.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

enum {
    POSTERS = 4,
    TASKS_EACH = 5000,
};

typedef struct fixture {
    thal_loops *loops;
    thal_loop *loop;
    thal_latch finished;
    thal_task first;
    thal_task second;
    uv_timer_t timer;
    bool timer_fired;
    int runs;
} fixture;

static int set_up(void **state)
{
    fixture *test = *state = calloc(1, sizeof *test);
    assert_null(thal_loops_create(2, &test->loops));
    test->loop = thal_loops_at(test->loops, 1);
    thal_latch_init(&test->finished, 1);
    return 0;
}

static int tear_down(void **state)
{
    fixture *test = *state;
    thal_loops_destroy(test->loops);
    thal_latch_deinit(&test->finished);
    free(test);
    return 0;
}

static void wait_for(thal_latch *latch)
{
    assert_true(thal_latch_wait(latch, thal_now_ns() + 30 * THAL_NS_PER_S));
}

static void finish(thal_task *task)
{
    thal_latch_count_down(&THAL_CONTAINER(task, fixture, second)->finished);
}

typedef struct poster {
    thal_loop *loop;
    size_t in_order;
    struct numbered_task {
        thal_task task;
        struct poster *poster;
    } tasks[TASKS_EACH];
} poster;

static void count_if_in_order(thal_task *task)
{
    struct numbered_task *numbered = THAL_CONTAINER(task, struct numbered_task, task);
    poster *owner = numbered->poster;
    owner->in_order += numbered == &owner->tasks[owner->in_order];
}

static void *post_all(void *context)
{
    poster *self = context;
    for (size_t i = 0; i < TASKS_EACH; i++) {
        self->tasks[i] = (struct numbered_task){{.run = count_if_in_order}, self};
        thal_loop_post(self->loop, &self->tasks[i].task);
    }
    return NULL;
}

static void each_threads_tasks_run_in_order_before_destroy_returns(void **state)
{
    fixture *test = *state;
    poster *posters = calloc(POSTERS, sizeof *posters);
    pthread_t threads[POSTERS];
    for (size_t i = 0; i < POSTERS; i++) {
        posters[i].loop = test->loop;
        assert_null(thal_thread_start("poster", post_all, &posters[i], &threads[i]));
    }
    for (size_t i = 0; i < POSTERS; i++)
        pthread_join(threads[i], NULL);
    thal_loops_destroy(test->loops);
    test->loops = NULL;
    for (size_t i = 0; i < POSTERS; i++)
        assert_int_equal(posters[i].in_order, TASKS_EACH);
    free(posters);
}

static void defer_from_timer(uv_timer_t *timer)
{
    fixture *test = THAL_CONTAINER(timer, fixture, timer);
    test->second.run = finish;
    thal_turn_defer(&test->second);
}

static void start_deferring_timer(thal_task *task)
{
    fixture *test = THAL_CONTAINER(task, fixture, first);
    uv_timer_init(thal_loop_uv(test->loop), &test->timer);
    uv_timer_start(&test->timer, defer_from_timer, 1, 0);
}

static void what_a_timer_defers_runs_before_the_loop_sleeps(void **state)
{
    fixture *test = *state;
    test->first.run = start_deferring_timer;
    thal_loop_post(test->loop, &test->first);
    wait_for(&test->finished);
}

static void note_timer(uv_timer_t *timer)
{
    THAL_CONTAINER(timer, fixture, timer)->timer_fired = true;
}

static void repost_until_timer_fires(thal_task *task)
{
    fixture *test = THAL_CONTAINER(task, fixture, first);
    if (test->runs++ == 0) {
        uv_timer_init(thal_loop_uv(test->loop), &test->timer);
        uv_timer_start(&test->timer, note_timer, 1, 0);
    }
    test->second.run = finish;
    thal_loop_post(test->loop, test->timer_fired ? &test->second : task);
}

static void posts_from_the_loop_neither_stall_nor_starve_it(void **state)
{
    fixture *test = *state;
    test->first.run = repost_until_timer_fires;
    thal_loop_post(test->loop, &test->first);
    wait_for(&test->finished);
}

typedef struct late_waker {
    fixture *test;
    thal_latch posted;
} late_waker;

/* Keeps its turn open until destroying the loops has made the task run. */
static void *post_and_dawdle(void *context)
{
    late_waker *self = context;
    thal_turn_begin();
    self->test->second.run = finish;
    thal_loop_post(self->test->loop, &self->test->second);
    thal_latch_count_down(&self->posted);
    thal_latch_wait(&self->test->finished, THAL_NEVER);
    uv_sleep(20);
    self->test->runs = 1;
    thal_turn_end();
    return NULL;
}

static void destroy_waits_for_a_deferred_wake_up(void **state)
{
    late_waker waker = {.test = *state};
    thal_latch_init(&waker.posted, 1);
    pthread_t thread;
    assert_null(thal_thread_start("waker", post_and_dawdle, &waker, &thread));
    wait_for(&waker.posted);
    thal_loops_destroy(waker.test->loops);
    waker.test->loops = NULL;
    assert_int_equal(waker.test->runs, 1);
    pthread_join(thread, NULL);
    thal_latch_deinit(&waker.posted);
}

typedef struct watched {
    thal_task move;
    thal_watch *watch;
    int ends[2];
    pthread_t thread; /* That last moved the watch, or ran its callback. */
    thal_latch done;
} watched;

static void move_watch(thal_task *task)
{
    watched *self = THAL_CONTAINER(task, watched, move);
    thal_watch_move_here(self->watch);
    self->thread = pthread_self();
    thal_latch_count_down(&self->done);
}

static void read_byte(void *context)
{
    watched *self = context;
    char byte;
    if (read(self->ends[0], &byte, 1) != 1)
        return;
    self->thread = pthread_self();
    thal_latch_count_down(&self->done);
}

/* Moves the watch to `loop`, or else makes it readable. Returns the thread that then ran. */
static pthread_t drive(watched *self, thal_loop *loop)
{
    thal_latch_init(&self->done, 1);
    if (loop)
        thal_loop_post(loop, &self->move);
    else
        assert_int_equal(write(self->ends[1], "!", 1), 1);
    wait_for(&self->done);
    thal_latch_deinit(&self->done);
    return self->thread;
}

static void a_watch_runs_on_the_loop_that_took_it_and_outlives_that_loop(void **state)
{
    fixture *test = *state;
    thal_watches *watches;
    assert_null(thal_watches_create(&watches));
    watched self = {.move.run = move_watch};
    assert_int_equal(pipe(self.ends), 0);
    self.watch = thal_watch_create(watches, self.ends[0], read_byte, &self);
    drive(&self, test->loop);
    drive(&self, thal_loops_at(test->loops, 0));
    pthread_t loop = drive(&self, test->loop);
    assert_true(pthread_equal(drive(&self, NULL), loop));

    thal_loops_destroy(test->loops);
    test->loops = NULL;
    drive(&self, NULL);
    thal_watch_destroy(self.watch);
    thal_watches_destroy(watches);
    close(self.ends[0]);
    close(self.ends[1]);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

static void count_run(thal_task *task)
{
    THAL_CONTAINER(task, fixture, second)->runs++;
}

static void *post_second(void *context)
{
    fixture *test = context;
    thal_loop_post(test->loop, &test->second);
    return NULL;
}

static void note_many_events(thal_task *task)
{
    fixture *test = THAL_CONTAINER(task, fixture, first);
    test->second.run = count_run;
    post_second(test);
    for (int i = 0; i < 64; i++)
        thal_loop_note_event(test->loop);
    assert_int_equal(test->runs, 1);

    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, post_second, test), 0);
    pthread_join(thread, NULL);
    for (int i = 0; i < 64; i++)
        thal_loop_note_event(test->loop);
    assert_int_equal(test->runs, 1);
    thal_latch_count_down(&test->finished);
}

static void many_events_end_a_turn_for_the_loops_own_tasks_only(void **state)
{
    fixture *test = *state;
    test->first.run = note_many_events;
    thal_loop_post(test->loop, &test->first);
    wait_for(&test->finished);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(many_events_end_a_turn_for_the_loops_own_tasks_only, set_up,
                                        tear_down),
        TEST(each_threads_tasks_run_in_order_before_destroy_returns),
        TEST(what_a_timer_defers_runs_before_the_loop_sleeps),
        TEST(posts_from_the_loop_neither_stall_nor_starve_it),
        TEST(destroy_waits_for_a_deferred_wake_up),
        TEST(a_watch_runs_on_the_loop_that_took_it_and_outlives_that_loop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
