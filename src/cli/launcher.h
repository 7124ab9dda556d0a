/* --launcher-fd: a socket to the program that started the server, such as `thalassa.serve`. */
#ifndef THAL_LAUNCHER_H
#define THAL_LAUNCHER_H

#include "cli/ports.h"

#include <pthread.h>

typedef struct thal_launcher {
    int fd; /* 0 if there is no launcher. */
    pthread_t thread;
    _Atomic bool closing;
} thal_launcher;

/* From now on the process gets SIGTERM when the other end of `fd` closes. With an `fd` of 0, none
 * of these functions does anything. The launcher must not move; deinit it even after a failure. */
THAL_MUST_USE thal_status thal_launcher_init(thal_launcher *launcher, int fd);

/* Sends a line "LABEL URL" for each open port, then an empty line. */
void thal_launcher_announce(thal_launcher *launcher, const thal_ports *ports);

void thal_launcher_deinit(thal_launcher *launcher);

#endif
