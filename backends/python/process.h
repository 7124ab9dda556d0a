/* One worker process, with the channels and the memory that it shares with the server. */
#ifndef THAL_PYTHON_PROCESS_H
#define THAL_PYTHON_PROCESS_H

#include "channel.h"
#include "environment/interpreter.h"
#include "memory.h"
#include "output.h"

#include "os/child.h"

typedef struct python_process {
    thal_child child;
    python_channel work;
    python_channel events;
    python_channel reports;
    python_channel answers;
    python_memory memory;
    python_output output; /* Only the supervising thread uses it. */
} python_process;

void process_init(python_process *process);

/* `label` shows in the process list. Returns 0 or an errno; close it either way. */
int process_start(python_process *process, const python_interpreter *interpreter,
                  const char *script, const char *label);

typedef struct process_ending {
    char text[128]; /* Such as "exited with status 3". */
} process_ending;

/* Kills the process and all that it started, if they still run, and waits for it. Passes on
 * its last output. */
process_ending process_end(python_process *process);

/* After it has ended. Leaves it as process_init does. */
void process_close(python_process *process);

#endif
