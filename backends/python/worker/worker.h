/* One instance of a Python model, as the server sees it: a connection to a process of the user's
 * interpreter, and the parts that each keep one kind of state about that process.
 *
 * Batches are written to the process by whichever thread has them, and small answers are read by
 * an event loop (answers.h). Everything else happens on the supervising thread (supervisor.h),
 * which reads the process's reports and restarts it. */
#ifndef THAL_PYTHON_WORKER_H
#define THAL_PYTHON_WORKER_H

#include "answers.h"
#include "calls.h"
#include "connection.h"
#include "metrics.h"
#include "probe.h"
#include "requests.h"
#include "startup.h"

typedef struct python_worker {
    python_connection connection;
    python_import import;
    python_requests requests;
    python_answers answers;
    python_calls calls;
    python_probe probe;
    python_metrics metrics;
    thal_status exit_reason; /* Why the process says it is about to exit. */
} python_worker;

/* Starts no process. Returns 0 or an errno; deinit it either way. It must not move afterwards. */
int worker_init(python_worker *worker, const python_model *model);
void worker_deinit(python_worker *worker);

/* Hands each report that has arrived to the part that it is for. False if one is malformed. */
bool worker_read_reports(python_worker *worker);

#endif
