/* What a model asks of other models: inference, readiness, loading and unloading.
 *
 * Results arrive on any thread, wait in their call, and are sent by the supervising thread.
 * A streamed response is kept until the model has read it, which is the callee's back-pressure. */
#ifndef THAL_PYTHON_CALLS_H
#define THAL_PYTHON_CALLS_H

#include "connection.h"

#include "base/list.h"

typedef struct python_calls {
    python_connection *connection;
    thal_link open;    /* Only the supervising thread uses it. */
    thal_link pending; /* Those with a result to deliver. Under the connection's lock. */
} python_calls;

void calls_init(python_calls *calls, python_connection *connection);

/* The rest are for the supervising thread. */
void calls_on_call(python_calls *calls, wire_reader *reader);
void calls_on_read(python_calls *calls, wire_reader *reader);
void calls_on_cancel(python_calls *calls, wire_reader *reader);
void calls_on_abandon(python_calls *calls, wire_reader *reader);
/* `question` is REPORT_IS_READY, REPORT_LOAD or REPORT_UNLOAD. */
void calls_on_question(python_calls *calls, wire_reader *reader, int question);

/* Sends the process the results that have arrived. */
void calls_deliver(python_calls *calls);
/* Cancels every call of a process that has gone. Each stays in `open` until it ends. */
void calls_cancel_all(python_calls *calls);

#endif
