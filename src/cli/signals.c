#include "cli/signals.h"

#include "base/clock.h"
#include "cli/reloader.h"
#include "observe/server_log.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

enum {
    KILLED_STATUS = 128,
};

static sigset_t watched_signals(const thal_signals *signals)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGINT);
    sigaddset(&set, SIGTERM);
    if (signals->reloader)
        sigaddset(&set, SIGHUP);
    return set;
}

static bool has_terminal(void)
{
    int fd = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd >= 0)
        close(fd);
    return fd >= 0;
}

/* A closing terminal's SIGHUP comes from the kernel, or from a shell that passes it on. A server
 * that was disowned gets neither, and must still reload for whoever signals it later. */
static bool is_from_closed_terminal(const thal_signals *signals, const siginfo_t *info)
{
    if (!signals->ends_with_terminal)
        return false;
    if (info->si_code > 0)
        return true;
    pid_t sender = info->si_pid;
    pid_t session = getsid(0);
    bool is_shell = sender == signals->parent || sender == session || getsid(sender) == session;
    return sender && is_shell && !has_terminal();
}

static void stop(thal_signals *signals, int number, const char *cause)
{
    if (!atomic_exchange(&signals->graceful, false)) {
        thal_log(THAL_LOG_WARNING, "%s; exiting at once", cause);
        thal_server_log_exit(KILLED_STATUS + number);
    }
    thal_log(THAL_LOG_INFO, "%s; finishing the requests in hand%s", cause,
             number == SIGHUP ? "" : ". Repeat it to exit at once");
    signals->stopping = true;
    thal_latch_count_down(&signals->stop_asked);
}

static void *watch(void *context)
{
    thal_signals *signals = context;
    sigset_t set = watched_signals(signals);
    for (;;) {
        siginfo_t info;
        int number = sigwaitinfo(&set, &info);
        if (signals->closing)
            return NULL;
        if (number == SIGINT || number == SIGTERM)
            stop(signals, number, number == SIGINT ? "Got SIGINT" : "Got SIGTERM");
        else if (number == SIGHUP && !is_from_closed_terminal(signals, &info))
            thal_reloader_ask(signals->reloader);
        else if (number == SIGHUP && !signals->stopping) /* One closing may send several. */
            stop(signals, number, "The terminal has closed");
    }
}

static thal_status start(thal_signals *signals)
{
    thal_latch_init(&signals->stop_asked, 1);
    /* If SIGCHLD were inherited as ignored, no child's exit status could be read. */
    signal(SIGCHLD, SIG_DFL);
    sigset_t set = watched_signals(signals);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    thal_status status = thal_thread_start("signals", watch, signals, &signals->thread);
    if (status)
        thal_latch_deinit(&signals->stop_asked);
    return status;
}

thal_status thal_signals_init(thal_signals *signals)
{
    *signals = (thal_signals){0};
    return start(signals);
}

thal_status thal_signals_init_for_server(thal_signals *signals, thal_reloader *reloader)
{
    /* Ignored for the sake of the programs that the server runs in its process group, which inherit
     * that. Once blocked, the signal reaches sigwaitinfo even so. */
    bool is_under_nohup = signal(SIGHUP, SIG_IGN) == SIG_IGN;
    *signals = (thal_signals){.reloader = reloader,
                              .ends_with_terminal = !is_under_nohup && has_terminal(),
                              .parent = getppid()};
    return start(signals);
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
