/* Asks a model's own `is_ready`. Checks that overlap share one question, so that questions do not
 * pile up when the model hangs in it. */
#ifndef THAL_PYTHON_PROBE_H
#define THAL_PYTHON_PROBE_H

#include "connection.h"

/* Under the connection's lock. */
typedef struct python_probe {
    python_connection *connection;
    bool is_defined; /* The model has an `is_ready`. */
    uint64_t sent;
    uint64_t answered;
    bool result;
} python_probe;

/* From any thread. Blocks for a few seconds at most. */
bool probe_is_ready(python_probe *probe);

void probe_on_answer(python_probe *probe, wire_reader *reader);

/* With the lock held: ends the checks that are waiting. */
void probe_finish(python_probe *probe, bool ready);

#endif
