/* One inference request, on its way from a sender through a scheduler to a backend.
 *
 * Ownership: one party at a time may change the request, and the last completes it with exactly
 * one final response. Its memory is counted separately, so that a sender can keep a reference to
 * cancel it and to read `body.id` and `body.outputs`, which never change after submission. */
#ifndef THAL_REQUEST_REQUEST_H
#define THAL_REQUEST_REQUEST_H

#include "base/list.h"
#include "base/task.h"
#include "request/tensor.h"
#include "thalassa/backend.h"

#include <pthread.h>

#define THAL_MAX_TENSORS 4096

/* Limits on what a client may put in a request. */
typedef struct thal_request_limits {
    uint16_t tensor_count; /* Inputs, requested outputs and parameters, each. */
    uint16_t json_depth;   /* The deepest nesting; 0 for the parser's own limit. */
} thal_request_limits;

typedef struct thal_placement thal_placement;

typedef enum thal_cache_result {
    THAL_CACHE_UNUSED,
    THAL_CACHE_HIT,
    THAL_CACHE_MISS,
} thal_cache_result;

/* On the clock of thal_now_ns; 0 for a point that was not reached. */
typedef struct thal_timing {
    uint64_t received_ns;
    uint64_t queued_ns;
    uint64_t compute_start_ns;
    uint64_t input_end_ns;
    uint64_t output_start_ns;
    uint64_t compute_end_ns;
    uint64_t cache_ns; /* A length of time: looking up, and storing after a miss. */
    thal_cache_result cache_result;
} thal_timing;

/* For a request that runs in steps: it computes from the first one's start to the last one's end.
 */
static inline void thal_timing_extend(thal_timing *timing, const thal_timing *step)
{
    if (!timing->compute_start_ns)
        timing->compute_start_ns = step->compute_start_ns;
    if (!timing->input_end_ns)
        timing->input_end_ns = step->input_end_ns;
    timing->output_start_ns = step->output_start_ns;
    timing->compute_end_ns = step->compute_end_ns;
}

enum {
    THAL_CONGESTION_BYTES = 1 << 20
};

struct thal_request {
    thal_request_body body;
    thal_arena arena; /* Holds all that `body` points to, except tensor data. */

    /* Set by the sender. */
    thal_response_callback *on_response;
    void *context;
    thal_placement *placements; /* Its tensors in shared memory; see placement.h. */
    size_t placement_count;
    const struct thal_trace_origin *origin; /* Only while tracing is on. */
    /* Set if its JSON had values that only a tabular model accepts, such as null. It is the error
     * that any other model gives. */
    const char *refusal_unless_table;
    /* When its client will stop waiting, or 0 if the client did not say. The requests that it leads
     * to inherit this and the next. */
    uint64_t deadline_ns;
    bool may_hang_up; /* Its protocol has no deadlines, so a client just leaves. */

    /* Set by the service when it admits the request. */
    void (*deliver)(thal_request *request, thal_response *response, bool final);
    void *admission;
    struct thal_backlog *backlog; /* Only for a decoupled model. */
    struct thal_budget *budget;   /* For responses that wait on their way to `deliver`. */
    uint32_t rows; /* Its share of a batch: the first dimension, or 1 if the model has none. */
    atomic_bool decoupled; /* Not known until its model has been loaded. */
    thal_timing timing;
    struct thal_trace_record *trace;        /* NULL unless it is being traced. */
    void (*on_free)(thal_request *request); /* Optional. */

    /* For the scheduler that holds the request. */
    thal_link queue_link;
    thal_link expiry_link;
    uint64_t expiry_ns;
    uint64_t deferred_until_ns; /* See thal_queue_defer. */
    uint32_t length;            /* Of its padded dimensions, or 0 if it cannot be padded. */
    void *queue_level;
    void *order_entry;
    struct thal_sequence_state *sequence_state; /* As in thal_run. */
    bool is_prefetched;                         /* It went to its instance in a prefetched batch. */
    bool rescheduled;                           /* Its backend wants it again. */
    bool is_trial; /* The server made it to check the model, so no statistic counts it. */

    /* A front end may replace them before it decodes. They start as THAL_MAX_TENSORS and 0. */
    thal_request_limits limits;

    /* Private. */
    atomic_uint references;
    _Atomic uint64_t cancelled_ns;
    atomic_size_t unread_bytes;
    atomic_size_t allowance;
    atomic_uint read_count;
    pthread_mutex_t lock; /* Guards the watcher and the children. Taken parent first. */
    thal_callback *watcher;
    void *watcher_context;
    thal_request *parent;
    thal_link children;
    thal_link sibling_link;
    const struct thal_output_index *output_index; /* NULL if it names few outputs. */
    atomic_uint stateful_runs;                    /* See retry.h. */
};

/* An empty request for the latest version, with one reference. NULL when memory is short. */
thal_request *thal_request_create(void);

/* A copy of `body` that shares its tensor data. `parent` may be NULL. */
THAL_MUST_USE thal_status thal_request_create_from(const thal_request_body *body,
                                                   thal_request *parent,
                                                   thal_request **out_request);

void thal_request_retain(thal_request *request);
void thal_request_release(thal_request *request); /* Accepts NULL. */

/* Each appends a zeroed item with a copy of `name`, valid until the next one is added. The request
 * releases whatever buffer is put in an input; the shape belongs in its arena. */
THAL_MUST_USE thal_status thal_request_add_input(thal_request *request, const char *name,
                                                 size_t name_size, thal_tensor **out_input);
THAL_MUST_USE thal_status thal_request_add_output(thal_request *request, const char *name,
                                                  size_t name_size,
                                                  thal_wanted_output **out_output);

/* Copies a parameter as a client sent it. `priority`, `timeout` and `sequence_*` are checked and
 * go to their fields; other names that start with "triton_" are refused. */
THAL_MUST_USE thal_status thal_request_add_parameter(thal_request *request,
                                                     const thal_parameter *parameter);

/* Makes finding an output take constant time. Call it only once the names are known to be a
 * config's; see name_map.h. Outputs that are added later are still found. */
THAL_MUST_USE thal_status thal_request_index_outputs(thal_request *request);

/* For the owner. Takes `response`, which may be NULL only if `final`. The final call gives up
 * ownership and the owner's reference. The receiver runs on this thread, so hold no lock. */
void thal_request_respond(thal_request *request, thal_response *response, bool final);

/* The rest may be called from any thread by anyone who holds a reference. */

/* The request's entry for an output, or NULL if it does not name that one. */
const thal_wanted_output *thal_request_find_output(const thal_request *request, const char *name);

/* Whether it names that output, or names none and so wants all. */
bool thal_request_wants(const thal_request *request, const char *name);

/* Flags the request and its descendants. The owner still completes it. */
void thal_request_cancel(thal_request *request);
bool thal_request_is_cancelled(const thal_request *request);

/* When it or an ancestor was cancelled, or 0. */
uint64_t thal_request_cancelled_ns(const thal_request *request);

/* True while the responses of this request or of an ancestor pile up undestroyed. */
bool thal_request_is_congested(const thal_request *request);

/* See request_watch in backend.h. */
void thal_request_watch(thal_request *request, thal_callback *callback, void *context);

/* Track the bytes of delivered responses that are not destroyed yet, for congestion. */
void thal_request_add_unread(thal_request *request, size_t size);
void thal_request_remove_unread(thal_request *request, size_t size);

/* Records that its client is reading, though perhaps the responses of other requests. */
void thal_request_note_reading(thal_request *request);

/* Lets `size` more bytes than usual be unread before it or a descendant is congested. Its watchers
 * are called if it is not congested now, but not when reading later takes it under this limit. */
void thal_request_allow_unread(thal_request *request, size_t size);

#endif
