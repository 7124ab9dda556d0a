/* An ensemble and its requests, for the files that run them. Each uses only those below it.
 *   ensemble.c  the scheduler: creates a run for each request, and drives it
 *   run.c       one request: which steps start, what is answered, and how it ends
 *   flow.c      the tensors between its steps
 *   wakeup.c    how other threads wake a run, and each step's limit */
#ifndef THAL_SCHEDULE_ENSEMBLE_STATE_H
#define THAL_SCHEDULE_ENSEMBLE_STATE_H

#include "os/pins.h"
#include "request/response.h"
#include "schedule/ensemble/ensemble.h"
#include "schedule/ensemble/lineup.h"

/* One step's max_inflight_requests. */
typedef struct thal_ensemble_gate {
    uint32_t taken;
    thal_link waiting; /* Of stages, oldest first. */
} thal_ensemble_gate;

typedef struct thal_ensemble {
    thal_scheduler scheduler;
    const thal_host *host;
    thal_ensemble_plan plan;
    thal_lineup *lineup;
    thal_stats *stats;
    thal_pins runs;
    thal_timer *timer;

    pthread_mutex_t lock;  /* Taken last: it may be wanted under a request's. */
    thal_task_queue woken; /* Runs for the timer to drive. */
    thal_ensemble_gate gates[];
} thal_ensemble;

/* What one node gave once: the request's inputs, or one response of a step. */
typedef struct thal_ensemble_item {
    struct thal_ensemble_item *next;
    thal_response *response; /* NULL for the request's inputs. */
    bool ready;              /* False while it keeps the place of a response that is to come. */
    size_t unread;           /* The edges that have not taken it. */
    size_t references;
    const thal_tensor **sorted; /* Its tensors by name, once they are read, if there are many. */
} thal_ensemble_item;

typedef struct thal_ensemble_run thal_ensemble_run;

/* One node in one run. */
typedef struct thal_ensemble_stage {
    thal_ensemble_run *run;
    thal_ensemble_item *newest; /* Its last item, while that is unread. */
    size_t missing;             /* Its used edges that have no item ready. */
    thal_link fed_link;
    uint64_t taken;    /* How many sets of inputs it has had, */
    uint64_t given;    /* and how many items it has made. */
    size_t call_count; /* Its calls in flight, and the size of their inputs. */
    size_t call_bytes;
    bool at_gate; /* It has asked for a place, and has not used or returned it. */

    /* Under the ensemble's lock. */
    thal_link gate_link;
    bool admitted;
} thal_ensemble_stage;

/* One request. It has no thread: one thread at a time is its driver, and only that one touches
 * what is not marked otherwise. Others post events. */
struct thal_ensemble_run {
    thal_ensemble *ensemble;
    const thal_ensemble_plan *plan;
    thal_request *request; /* A reference. */
    thal_task drive;

    /* Under the ensemble's lock. */
    thal_task_queue events;
    bool driven;
    bool stale; /* Something has changed since the driver last looked. */

    thal_ensemble_stage *stages; /* One a node. */
    bool *used;                  /* One an edge, like `heads`. */
    thal_ensemble_item **heads;  /* The oldest item that the edge has not taken. */
    thal_link fed; /* The stages that are needed, and have an item ready on each used edge. */
    thal_link calls;
    size_t awaited; /* The calls whose results still matter. */
    bool answered;

    /* It keeps its place until it has called each step that is lined up, or has been answered. */
    thal_lineup_place place;
    size_t lined_up_calls;

    /* An error ends the stream of one level at one index. What came before is still answered. */
    thal_status error;
    size_t cut_level;
    uint64_t cut_index;

    uint64_t input_ns; /* Summed over the steps. */
    uint64_t infer_ns;
    uint64_t output_ns;
};

/* wakeup.c */

/* From any thread: has the driver run `event`, and then advance. */
void thal_ensemble_post(thal_ensemble_run *run, thal_task *event);
/* The watcher of a run's request. It is called under that request's lock, where the run cannot be
 * driven, so it leaves that to the ensemble's timer, whose callback is the second. */
thal_callback thal_ensemble_wake_later;
thal_callback thal_ensemble_drive_woken;
/* Takes a place among a step's calls, or queues for one: the run then advances when it has it. */
bool thal_ensemble_gate_enter(thal_ensemble_run *run, size_t node);
/* Gives back a place that was taken. */
void thal_ensemble_gate_leave(thal_ensemble_run *run, size_t node);
/* Stops queueing, if it was. */
void thal_ensemble_gate_withdraw(thal_ensemble_run *run, size_t node);

/* run.c */

/* Starts and answers whatever can be. */
void thal_ensemble_advance(thal_ensemble_run *run);

/* flow.c */

/* Puts an item that is not ready on the edges that leave a node. The caller gets no reference.
 * NULL when memory is short. */
thal_ensemble_item *thal_ensemble_give(thal_ensemble_run *run, size_t node);
/* Hands an item that the node gave to the nodes that read it. */
void thal_ensemble_make_ready(thal_ensemble_run *run, size_t node, thal_ensemble_item *item);
void thal_ensemble_item_release(thal_ensemble_item *item); /* Accepts NULL. */
/* Empties every edge. Nothing may be given afterwards. */
void thal_ensemble_drop_items(thal_ensemble_run *run);

/* Takes a step's inputs into `out_items`, even on failure, and makes a request of them that
 * borrows from those and from `arena`. */
THAL_MUST_USE thal_status thal_ensemble_take_request(thal_ensemble_run *run, size_t node,
                                                     thal_arena *arena,
                                                     thal_ensemble_item **out_items,
                                                     thal_request_body *out_body);
/* Takes the ensemble's outputs, and makes a response of them. */
THAL_MUST_USE thal_status thal_ensemble_take_response(thal_ensemble_run *run,
                                                      thal_response **out_response);

#endif
