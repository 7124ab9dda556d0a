#include "cli/exit_timer.h"

#include "base/clock.h"
#include "observe/server_log.h"

#include <stdlib.h>
#include <unistd.h>

static void *run(void *context)
{
    thal_exit_timer *timer = context;
    thal_latch_wait(&timer->started, THAL_NEVER);
    thal_latch never;
    thal_latch_init(&never, 1);
    thal_latch_wait(&never, timer->deadline_ns);
    thal_exit_timer_expire(timer);
}

thal_status thal_exit_timer_init(thal_exit_timer *timer, int timeout_s)
{
    *timer = (thal_exit_timer){.timeout_s = timeout_s, .stage = "clients were still being served"};
    thal_latch_init(&timer->started, 1);
    pthread_t thread;
    THAL_TRY(thal_thread_start("exit-timer", run, timer, &thread));
    pthread_detach(thread);
    return THAL_OK;
}

void thal_exit_timer_start(thal_exit_timer *timer, unsigned grace_s)
{
    timer->deadline_ns =
        thal_deadline(thal_now_ns(), grace_s + (uint64_t)timer->timeout_s, THAL_NS_PER_S);
    thal_latch_count_down(&timer->started);
}

void thal_exit_timer_set_stage(thal_exit_timer *timer, const char *stage)
{
    timer->stage = stage;
}

void thal_exit_timer_expire(thal_exit_timer *timer)
{
    /* The timer's thread and the main one may both get here. */
    if (atomic_exchange(&timer->expired, true)) {
        for (;;)
            pause();
    }
    thal_log(THAL_LOG_ERROR,
             "Exit timeout expired: %s after %d s; raise --exit-timeout-secs to wait longer",
             timer->stage, timer->timeout_s);
    thal_server_log_exit(EXIT_FAILURE);
}
