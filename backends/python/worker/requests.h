/* The requests that a worker has open: sending them, and passing on their responses.
 *
 * When executions are very short, the server prefetches: it hands over several queued requests as
 * one batch, which the process runs one at a time. That saves a round trip for each. */
#ifndef THAL_PYTHON_REQUESTS_H
#define THAL_PYTHON_REQUESTS_H

#include "connection.h"

#include "base/list.h"

typedef struct python_requests {
    python_connection *connection;
    thal_text message; /* Under `send_lock`. */

    /* Under the connection's lock. */
    thal_batch *batch;
    thal_request *const *unsent; /* The batch's requests, while they wait for a restart. */
    size_t unsent_count;
    thal_request *const *prefetched; /* The batch's requests, if the process runs them singly. */
    size_t prefetched_count;
    size_t executions_left;
    bool defer_reports;
    bool has_deadline; /* The supervising thread will wake by itself to check the time limit. */
    struct request_slot **slots;
    uint32_t slot_count;
    uint32_t open_count;
    thal_link open_slots; /* Oldest first. */
    thal_link free_slots;

    atomic_bool has_answered; /* Since the process last started. */

    /* Held while an execution's responses are passed on, so that the next one's, which another
     * thread may read, cannot overtake them. It is taken before the connection's locks. */
    pthread_mutex_t order_lock;
    uint64_t typical_ns; /* The recent duration of one execution. */
} python_requests;

void requests_init(python_requests *self, python_connection *connection);
void requests_deinit(python_requests *self);

/* From any thread. The batch is sent, kept until the process has restarted, or failed. */
void requests_execute(python_requests *self, thal_batch *batch, thal_request *const *requests,
                      size_t count);

/* From the thread that has read the report. */
void requests_on_respond(python_requests *self, wire_reader *reader);

/* The rest are for the supervising thread. */
/* After the worker's state has changed: sends or fails a batch that waited for a restart. */
void requests_resume(python_requests *self);
/* Fails the requests that a dead process had, with copies of `error`. */
void requests_fail_open(python_requests *self, thal_status error);

/* These need the lock held. */
/* After a process has died: keeps the prefetched requests that it never began, for the next one. */
void requests_keep_unstarted(python_requests *self);
/* When the oldest open request runs out of time, or THAL_NEVER. The caller must ask again by then;
 * after THAL_NEVER, it is woken when there is a deadline. */
uint64_t requests_deadline_ns(python_requests *self);
/* True once for each prefetched batch: its reports should be left unread for a moment, because
 * waking for every response would cost what prefetching saves. */
bool requests_take_deferral(python_requests *self);

#endif
