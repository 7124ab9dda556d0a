/* Timers and descriptor watches. */
#include "os/timer.h"

#include "base/clock.h"
#include "os/thread.h"
#include "os/watch.h"

#include <cmocka.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    TIMER_COUNT = 50
};

typedef struct alarm_clock {
    thal_timer *timer;
    uint64_t due_ns;
    uint64_t rang_ns;
    thal_latch *latch;
} alarm_clock;

static void ring(void *context)
{
    alarm_clock *self = context;
    self->rang_ns = thal_now_ns();
    thal_latch_count_down(self->latch);
}

static void timers_fire_once_and_never_early(void **state)
{
    (void)state;
    thal_timers *timers;
    assert_null(thal_timers_create(&timers));
    thal_latch latch;
    thal_latch_init(&latch, TIMER_COUNT / 2);
    alarm_clock clocks[TIMER_COUNT];
    for (size_t i = 0; i < TIMER_COUNT; i++) {
        clocks[i] = (alarm_clock){thal_timer_create(timers, ring, &clocks[i]), 0, 0, &latch};
        thal_timer_set(clocks[i].timer, thal_now_ns() + 3600 * THAL_NS_PER_S);
    }
    for (size_t i = 0; i < TIMER_COUNT; i += 2) {
        clocks[i].due_ns = thal_now_ns() + i * 37 % TIMER_COUNT * 40 * THAL_NS_PER_US;
        thal_timer_set(clocks[i].timer, clocks[i].due_ns);
        thal_timer_destroy(clocks[i + 1].timer);
    }
    assert_true(thal_latch_wait(&latch, THAL_NEVER));
    for (size_t i = 0; i < TIMER_COUNT; i += 2) {
        thal_timer_destroy(clocks[i].timer);
        assert_true(clocks[i].rang_ns >= clocks[i].due_ns);
        assert_int_equal(clocks[i + 1].rang_ns, 0);
    }
    thal_timers_destroy(timers);
    thal_latch_deinit(&latch);
}

typedef struct reader {
    _Atomic(thal_watch *) watch;
    int fd;
    size_t received;
    thal_latch ended;
} reader;

static void on_readable(void *context)
{
    reader *self = context;
    char byte;
    ssize_t count = read(self->fd, &byte, 1);
    self->received += count > 0;
    if (count == 0) {
        thal_watch_destroy(self->watch);
        thal_latch_count_down(&self->ended);
    }
}

static void a_watch_repeats_while_readable_and_may_destroy_itself(void **state)
{
    (void)state;
    int fds[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds), 0);
    thal_watches *watches;
    assert_null(thal_watches_create(&watches));
    reader self = {.fd = fds[0]};
    thal_latch_init(&self.ended, 1);
    self.watch = thal_watch_create(watches, fds[0], on_readable, &self);
    assert_int_equal(write(fds[1], "abc", 3), 3);
    close(fds[1]);
    assert_true(thal_latch_wait(&self.ended, THAL_NEVER));
    thal_watches_destroy(watches);
    assert_int_equal(self.received, 3);
    thal_latch_deinit(&self.ended);
    close(fds[0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(timers_fire_once_and_never_early),
        cmocka_unit_test(a_watch_repeats_while_readable_and_may_destroy_itself),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
