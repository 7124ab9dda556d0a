/* What SIGHUP asks of a server: to reopen its log files, and read its keys and certificates again.
 * That has a thread of its own, since a file may stall. */
#ifndef THAL_RELOADER_H
#define THAL_RELOADER_H

#include "cli/protection.h"

#include <pthread.h>

typedef struct thal_reloader {
    const thal_protection *protection; /* NULL until it has started. */
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool asked;
    bool stopping;
} thal_reloader;

/* It must not move, and lasts until the process exits. */
void thal_reloader_init(thal_reloader *reloader);

/* From any thread, at any time; never blocks. Before the start it is kept for then. */
void thal_reloader_ask(thal_reloader *reloader);

THAL_MUST_USE thal_status thal_reloader_start(thal_reloader *reloader,
                                              const thal_protection *protection);

/* Waits for a reload that is under way. The protection is not used afterwards. */
void thal_reloader_stop(thal_reloader *reloader);

#endif
