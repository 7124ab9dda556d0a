/* The requests that wait in a batcher, and which of them an instance gets next. It has no lock,
 * thread or clock of its own: batcher.c supplies those. */
#ifndef THAL_SCHEDULE_BATCH_PENDING_H
#define THAL_SCHEDULE_BATCH_PENDING_H

#include "schedule/batch/check/row_check.h"
#include "schedule/batch/latency_target.h"
#include "schedule/batch/overload.h"
#include "schedule/batch/padding.h"
#include "schedule/batch/rules.h"
#include "schedule/limiter.h"

typedef struct thal_pending {
    thal_model *model;
    thal_batching_rules rules;
    thal_permits *permits;
    thal_row_check *row_check;
    thal_own_runner own_runner;
    thal_queue queue;
    thal_link own_requests; /* Trials and parts; see own_requests.h. */
    bool ran_own_last;
    thal_run_times run_times;
    thal_overload overload;
    thal_padding padding;
    thal_latency_target latency;
} thal_pending;

/* Requests that have left without running, to be answered once the lock is dropped. */
typedef struct thal_dropped {
    thal_link expired;
    thal_link late; /* They would have missed their deadlines. */
    thal_link cancelled;
    thal_link failed; /* These two fail with `reason`. */
    thal_link failed_own;
    thal_status reason;
} thal_dropped;

void thal_dropped_init(thal_dropped *out);
void thal_dropped_answer(const thal_model *model, thal_dropped *out);

/* Once the rules have been read. */
void thal_pending_start(thal_pending *self);

static inline bool thal_pending_has_work(const thal_pending *self)
{
    return self->queue.count || !thal_list_is_empty(&self->own_requests);
}

/* Refuses a request whose inputs disagree about the number of rows. Needs no lock. */
THAL_MUST_USE thal_status thal_pending_check_rows(const thal_pending *self,
                                                  const thal_request_body *body);

/* Refuses a request that would wait past its deadline. */
THAL_MUST_USE thal_status thal_pending_check_deadline(thal_pending *self,
                                                      const thal_request *request);

/* Learns from the batch that `instance` has just finished. */
void thal_pending_note_run(thal_pending *self, const thal_instance *instance);

/* Drops what may not run, then gives `instance` (which may be NULL) a batch if one is due, and
 * returns whether it did. *out_due_ns is when the next delay or timeout ends, or THAL_NEVER. */
bool thal_pending_fill(thal_pending *self, thal_instance *instance, uint64_t now_ns,
                       thal_dropped *out, uint64_t *out_due_ns);

/* Moves all of `own_requests` to `failed_own`. */
void thal_pending_drop_own(thal_pending *self, thal_dropped *out);

#endif
