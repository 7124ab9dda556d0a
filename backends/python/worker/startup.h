/* How a worker's process starts: it imports the model, reports what it found, and is then told to
 * initialize it. For the supervising thread. */
#ifndef THAL_PYTHON_STARTUP_H
#define THAL_PYTHON_STARTUP_H

#include "connection.h"

/* What the first import reported. It does not change once the worker has left WORKER_STARTING. */
typedef struct python_import {
    thal_arena arena;           /* Holds the rest. */
    const char *amendment_json; /* The config fields to replace, or "". */
    thal_signature signature;
    bool has_signature;
    bool repeatable;
    const char *batching_obstacle;
    const char *gpu_obstacle; /* NULL if there is none; "" if it only ever runs on the CPU. */
} python_import;

/* Starts a process and has it import the model. `draft_json` is the config to complete, or NULL. */
thal_status startup_launch(python_connection *connection, const char *draft_json, bool is_restart);

/* Fills *out_import for the first import. The report of a restarted process is dropped. */
void startup_on_imported(python_connection *connection, wire_reader *reader,
                         python_import *out_import);

/* With the lock held, once there is an instance. */
bool startup_send_initialize(python_connection *connection, const char *config_json);

#endif
