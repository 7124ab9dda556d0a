#include "cli/signals.h"

#include "base/clock.h"
#include "base/log.h"

#include <signal.h>
#include <unistd.h>

enum {
    KILLED_STATUS = 128,
};

static sigset_t stop_signals(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGINT);
    sigaddset(&set, SIGTERM);
    return set;
}

static void *watch(void *context)
{
    thal_signals *signals = context;
    sigset_t set = stop_signals();
    for (int number; sigwait(&set, &number) == 0 && !signals->closing;) {
        const char *name = number == SIGINT ? "SIGINT" : "SIGTERM";
        if (!atomic_exchange(&signals->graceful, false)) {
            thal_log(THAL_LOG_WARNING, "Got %s; exiting at once", name);
            _exit(KILLED_STATUS + number);
        }
        thal_log(THAL_LOG_INFO, "Got %s; finishing the requests in hand. Repeat it to exit at once",
                 name);
        signals->stopping = true;
        thal_latch_count_down(&signals->stop_asked);
    }
    return NULL;
}

thal_status thal_signals_init(thal_signals *signals)
{
    *signals = (thal_signals){0};
    thal_latch_init(&signals->stop_asked, 1);
    /* If SIGCHLD were inherited as ignored, no child's exit status could be read. */
    signal(SIGCHLD, SIG_DFL);
    sigset_t set = stop_signals();
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    thal_status status = thal_thread_start("signals", watch, signals, &signals->thread);
    if (status)
        thal_latch_deinit(&signals->stop_asked);
    return status;
}

void thal_signals_expect(thal_signals *signals)
{
    signals->graceful = true;
}

void thal_signals_wait(thal_signals *signals)
{
    thal_latch_wait(&signals->stop_asked, THAL_NEVER);
}

void thal_signals_deinit(thal_signals *signals)
{
    signals->closing = true;
    pthread_kill(signals->thread, SIGINT);
    pthread_join(signals->thread, NULL);
    thal_latch_deinit(&signals->stop_asked);
}
