/* Calls back when descriptors are ready. One thread, started for the first watch, runs all the
 * callbacks, each as a turn, so they must not block. Thread-safe. */
#ifndef THAL_OS_WATCH_H
#define THAL_OS_WATCH_H

#include "base/status.h"

typedef struct thal_watches thal_watches;
typedef struct thal_watch thal_watch;

THAL_MUST_USE thal_status thal_watches_create(thal_watches **out_watches);

/* After every watch has been destroyed. Accepts NULL. */
void thal_watches_destroy(thal_watches *watches);

/* Calls back for as long as `fd` is readable or closed. NULL when resources are short. */
thal_watch *thal_watch_create(thal_watches *watches, int fd, void (*callback)(void *context),
                              void *context);

/* Whether to call back while it is writable, too. */
void thal_watch_writable(thal_watch *watch, bool wanted);

/* Before closing the descriptor. Waits for the callback if it is running on another thread.
 * Accepts NULL. */
void thal_watch_destroy(thal_watch *watch);

#endif
