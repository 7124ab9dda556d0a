/* Calls back when descriptors are ready. One thread, started for the first watch, runs the
 * callbacks, unless a watch has been moved to an event loop. Each is a turn, so they must not
 * block. Thread-safe. */
#ifndef THAL_OS_WATCH_H
#define THAL_OS_WATCH_H

#include "base/status.h"
#include "os/os.h"

typedef struct thal_watches thal_watches;
typedef struct thal_watch thal_watch;

THAL_MUST_USE thal_status thal_watches_create(thal_watches **out_watches);

/* After every watch has been destroyed, and every runner has left. Accepts NULL. */
void thal_watches_destroy(thal_watches *watches);

/* Calls back for as long as `fd` is readable or closed. NULL when resources are short. */
thal_watch *thal_watch_create(thal_watches *watches, int fd, void (*callback)(void *context),
                              void *context);

/* Whether to call back while it is writable, too. */
void thal_watch_writable(thal_watch *watch, bool wanted);

/* If this thread is a runner, the callback runs here from now on, which saves waking another thread
 * for what this one waits for. Does nothing while the callback is running. */
void thal_watch_move_here(thal_watch *watch);

/* Before closing the descriptor. Waits for the callback if it is running on another thread.
 * Accepts NULL. */
void thal_watch_destroy(thal_watch *watch);

/* A thread that waits for descriptors of its own, and can run watches too. Set only `listen`. */
typedef struct thal_watch_runner {
    /* Asks the thread to call thal_watch_runner_run whenever `fd` is readable. False on failure. */
    bool (*listen)(struct thal_watch_runner *runner, int fd);
    thal_watches *watches;
    thal_os_poller *poller;
} thal_watch_runner;

/* On the runner's thread. Leaving hands its watches back. */
void thal_watch_runner_enter(thal_watch_runner *runner);
void thal_watch_runner_run(thal_watch_runner *runner);
void thal_watch_runner_leave(thal_watch_runner *runner);

/* Closes the descriptor that `listen` was given. */
void thal_watch_runner_deinit(thal_watch_runner *runner);

#endif
