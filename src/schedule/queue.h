/* The requests that wait for one model: by priority, then oldest first.
 * It has no lock, thread or clock of its own. Requests that leave without running are moved to a
 * list, linked by `queue_link`, for the caller to answer once it has dropped its lock. */
#ifndef THAL_QUEUE_H
#define THAL_QUEUE_H

#include "request/request.h"

typedef struct thal_queue_policy {
    uint64_t priority;   /* The level that it is for. */
    uint32_t max_size;   /* 0 for no limit. */
    uint64_t timeout_us; /* 0 for none. */
    bool allow_timeout_override;
    bool delay_on_timeout; /* Move behind the requests that are on time, instead of failing. */
} thal_queue_policy;

typedef struct thal_queue_rules {
    uint64_t level_count; /* 0 if there are no priorities. */
    uint64_t default_priority;
    thal_queue_policy default_policy;
    const thal_queue_policy *policies; /* Borrowed. */
    size_t policy_count;
    bool preserve_ordering;
} thal_queue_rules;

typedef struct thal_queue {
    thal_queue_rules rules;
    thal_link levels;                      /* Those that hold requests, highest priority first. */
    thal_link expiring;                    /* Requests with a timeout, soonest first. */
    struct thal_queue_level *cached_level; /* The last that emptied, kept to save a malloc. */
    size_t count;
    uint64_t rows;
    size_t deferred_count;
} thal_queue;

typedef struct thal_queue_extent {
    size_t count;
    uint64_t rows;
} thal_queue_extent;

void thal_queue_init(thal_queue *queue, const thal_queue_rules *rules);
void thal_queue_deinit(thal_queue *queue); /* When it is empty. */

/* The limit that keeps `request` out of its level, or 0 if there is room. */
uint32_t thal_queue_limit_reached(const thal_queue *queue, const thal_request *request);

/* What would run before `request`, if it were pushed now. */
thal_queue_extent thal_queue_ahead_of(const thal_queue *queue, const thal_request *request);

/* The request's timeout counts from its `queued_ns`. Fails only when memory is short. */
THAL_MUST_USE thal_status thal_queue_push(thal_queue *queue, thal_request *request);

/* Walks the requests in the order they would run. NULL at the end. */
thal_request *thal_queue_first(const thal_queue *queue);
thal_request *thal_queue_next(const thal_queue *queue, const thal_request *request);

/* The same, but NULL also where the priority changes, or delayed or deferred requests begin. */
thal_request *thal_queue_next_peer(const thal_request *request);

void thal_queue_remove(thal_queue *queue, thal_request *request);

/* Moves the request behind the others of its level until `until_ns`, and then back to the front.
 * Returns false, and leaves it, if there is none to let past or the rules fix the order. */
bool thal_queue_defer(thal_queue *queue, thal_request *request, uint64_t until_ns);

/* When the next timeout is due, or THAL_NEVER. */
uint64_t thal_queue_next_expiry(const thal_queue *queue);

/* The request whose timeout is next. There must be one. */
thal_request *thal_queue_next_to_expire(const thal_queue *queue);

/* Delays or moves out the requests whose time is up, and brings back deferred ones. */
void thal_queue_expire(thal_queue *queue, uint64_t now_ns, thal_link *out_expired);

/* Moves out cancelled requests, from the front until `live_count` others have been passed. */
void thal_queue_sweep(thal_queue *queue, size_t live_count, thal_link *out_cancelled);

#endif
