/* A bounded queue with a thread of its own, for output that must never hold up a request. What
 * does not fit is dropped, and the log says how much. Thread-safe. */
#ifndef THAL_SPOOL_H
#define THAL_SPOOL_H

#include "base/list.h"
#include "base/status.h"

typedef struct thal_spool thal_spool;

typedef struct thal_spool_item {
    thal_link link;
    size_t weight; /* In whatever unit its spool's limits have. */
} thal_spool_item;

typedef struct thal_spool_options {
    const char *thread_name; /* Also what its items are called, as in "traces". */
    const char *drop_notice; /* Follows "dropped 3 " in the log. A constant. */
    size_t capacity;         /* An empty spool takes even a heavier item. */
    size_t batch_weight;     /* A batch leaves when it is this heavy, */
    uint64_t delay_ms;       /* or when it has waited this long. */
    /* On the spool's thread. Takes the items of the list, and may block. */
    void (*consume)(void *context, thal_link *items);
    /* Optional. On that thread too, after the last batch. May block. */
    void (*finish)(void *context);
    void *context;
} thal_spool_options;

THAL_MUST_USE thal_status thal_spool_create(const thal_spool_options *options,
                                            thal_spool **out_spool);

/* Never blocks. Takes the item, or returns false and counts it as dropped. */
bool thal_spool_push(thal_spool *spool, thal_spool_item *item);

/* For `consume`: the spool is being destroyed and its time is up, so stop waiting for anything. */
bool thal_spool_is_overdue(const thal_spool *spool);

/* After the last push: gives `consume` a few seconds for what is queued. False if it is stuck, and
 * then its context must be left to the process's exit. Accepts NULL. */
THAL_MUST_USE bool thal_spool_destroy(thal_spool *spool);

#endif
