/* SIGINT, SIGTERM and a server's SIGHUP, taken by a thread of their own. They stay blocked in every
 * other thread, those that a framework starts included, so no handler ever interrupts anyone. */
#ifndef THAL_SIGNALS_H
#define THAL_SIGNALS_H

#include "os/thread.h"

#include <stdatomic.h>

struct thal_reloader;

typedef struct thal_signals {
    pthread_t thread;
    atomic_bool graceful;
    atomic_bool closing;
    atomic_bool stopping; /* The expected signal has come. For work that polls. */
    thal_latch stop_asked;
    struct thal_reloader *reloader; /* NULL if SIGHUP is left alone. */
    bool ends_with_terminal;
    pid_t parent; /* At the start. */
} thal_signals;

/* Call before any other thread exists. From here a signal ends the process at once, with the
 * status that a shell would report. */
THAL_MUST_USE thal_status thal_signals_init(thal_signals *signals);

/* The same, and SIGHUP goes to the reloader, unless it tells that the server's terminal has closed:
 * that stops the server as a first SIGTERM does, except under nohup. No deinit follows, so both
 * structs must last until the process exits. */
THAL_MUST_USE thal_status thal_signals_init_for_server(thal_signals *signals,
                                                       struct thal_reloader *reloader);

/* Keeps the next signal for thal_signals_wait. The one after it ends the process again. */
void thal_signals_expect(thal_signals *signals);
void thal_signals_wait(thal_signals *signals);

/* The signals stay blocked: the process is about to end anyway. */
void thal_signals_deinit(thal_signals *signals);

#endif
