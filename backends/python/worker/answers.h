/* Reads a worker's small answers on the event loop that sent the batch, so that a request wakes no
 * thread but the worker's.
 *
 * They have a channel of their own, and the worker picks it (Link.answer in link.py): only for the
 * report that ends a batch, when that is small, nothing was reported before it, and the batch is
 * not slow to answer. So whatever may take long or block still reaches the supervising thread, and
 * in order. */
#ifndef THAL_PYTHON_ANSWERS_H
#define THAL_PYTHON_ANSWERS_H

#include "requests.h"

typedef struct python_answers {
    python_requests *requests;
    atomic_bool is_malformed; /* Set before the process's reports are shut off. */
} python_answers;

/* For the supervising thread: after a process has started, and after it has ended. Stopping passes
 * on what the process had still answered. Hold no lock. */
thal_status answers_start(python_answers *self);
void answers_stop(python_answers *self);

#endif
