/* The server's connection to a worker: its current process, its state, and the locks. It outlives
 * restarts of the process. Every other part of the worker talks to the process through it.
 *
 * Locks, outermost first: `send_lock`; a request's own, which its watcher runs under; `lock`.
 * Neither of ours is held while calling the host to respond, finish, cancel or report health. */
#ifndef THAL_PYTHON_CONNECTION_H
#define THAL_PYTHON_CONNECTION_H

#include "python/model.h"
#include "python/process.h"
#include "python/wire.h"

typedef enum worker_state {
    WORKER_STARTING,
    WORKER_IMPORTED,
    WORKER_RUNNING,
    WORKER_DOWN,   /* Still restarting, but requests fail instead of waiting. */
    WORKER_FAILED, /* Its first start failed, and there will be no other. */
} worker_state;

typedef struct python_connection {
    const python_model *model;
    const thal_host *host;
    int waker; /* Wakes the supervising thread. */

    /* Held while a batch is written, and while the process is replaced. */
    pthread_mutex_t send_lock;

    /* Guards the fields below, and what the other parts' headers say it guards. */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    worker_state state;
    thal_status failure;     /* Why the process last failed to start or to stay up. */
    thal_instance *instance; /* NULL until an instance takes the worker. */
    const thal_instance_info *instance_info;
    python_process process;    /* The lock guards writing to its channels. */
    thal_watch *answers_watch; /* NULL while nothing reads the process's answers. */

    atomic_bool may_prefetch; /* The model is synchronous, and has never waited for the server. */
    thal_text event;          /* The message that the supervising thread is building. */
} python_connection;

/* Returns 0 or an errno. Deinit it either way. */
int connection_init(python_connection *connection, const python_model *model);
void connection_deinit(python_connection *connection);

void connection_wake(python_connection *connection);

/* With `lock` held. Never blocks: the supervising thread sends what the socket does not take. */
bool connection_send(python_connection *connection, python_channel *channel, thal_text *message);

/* The rest are for the supervising thread. */

/* Lets the process reuse the memory in which it sends large tensors. */
void connection_release_outbound(python_connection *connection);

/* Every handler of a report calls this after reading it, and acts only if it returns true.
 * False means that the report is malformed. */
bool connection_end_report(python_connection *connection, wire_reader *reader);

/* Answers the process's question with that number. Takes `error`. */
void connection_answer(python_connection *connection, uint64_t question, thal_status error,
                       double value);

#endif
