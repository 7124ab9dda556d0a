/* The sequence batcher's parts, for its own files.
 *
 * A sequence waits in the backlog until it gets a sequence slot on an instance. There its oldest
 * request becomes a step: a child request that also has the control inputs and the state. Steps are
 * what gets batched and what a backend sees, so an iterative request can be run many times.
 *
 *   sequence.c  The scheduler: the lock, timers, and answering.
 *   batch.c     Forms batches by the `direct` or the `oldest` strategy.
 *   slots.c     Assigns slots, and ends sequences. No lock, thread or clock of its own.
 *   table.c     Finds a sequence by its id. */
#ifndef THAL_SCHEDULE_SEQUENCE_STATE_H
#define THAL_SCHEDULE_SEQUENCE_STATE_H

#include "model/instance.h"
#include "schedule/policy.h"
#include "schedule/sequence/idle_clock.h"

/* An instance, with the sequences that hold its slots. */
typedef struct thal_sequence_instance {
    thal_instance *base;
    thal_link sequences; /* Sorted by row, under the direct strategy. */
    uint32_t used_slot_count;
    thal_queue ready;  /* Their steps, oldest first. */
    thal_link running; /* The sequences whose steps the instance has. */
    struct thal_sequence_instance *next_to_start;
} thal_sequence_instance;

/* The requests and state of one sequence id. A START that comes before the last END has run queues
 * behind it. */
typedef struct thal_sequence {
    uint64_t id;
    const char *name;
    struct thal_sequence *next_in_bucket;
    thal_link place_link;    /* In the backlog, or in its instance's `sequences`. */
    thal_link activity_link; /* In `idle`, or in its instance's `running`. */
    thal_sequence_instance *instance;
    uint32_t row;
    thal_link entries; /* Its requests that wait, oldest first. */
    size_t entry_count;
    thal_request *step;     /* The first entry's, while it is in the instance's `ready`. */
    uint64_t idle_since_ns; /* On the idle clock. */
    thal_sequence_state backend_state;
    bool is_open;    /* It takes requests that are not a START. */
    bool is_running; /* Only the step may then touch `states` and `backend_state`. */
    bool has_ended;  /* Its latest step was an END. */
    thal_state states[];
} thal_sequence;

/* One accepted request. It lives in that request's arena. */
typedef struct thal_sequence_entry {
    thal_link link;
    thal_request *request;
    struct thal_slots *slots;
    thal_sequence *sequence; /* NULL once it runs, under `advances_at_finish`. */
    thal_request *step;      /* The latest. */
    bool has_run;
    bool is_timed;     /* It is in the `timed` queue. */
    thal_status error; /* Why it was dropped. */
} thal_sequence_entry;

typedef struct thal_sequence_table {
    thal_sequence **buckets;
    size_t bucket_count; /* A power of two. */
    size_t count;
    uint64_t seed;
} thal_sequence_table;

typedef struct thal_sequence_rules {
    bool is_direct;
    bool is_iterative;
    bool backend_keeps_state; /* Each step then runs alone. */
    bool preserve_ordering;
    /* A sequence's next step runs as soon as the batch is finished, without waiting for the last
     * answer, because a decoupled model may keep one stream open across requests. */
    bool advances_at_finish;
    uint32_t slot_count; /* In each instance. */
    uint32_t max_waiting;
    uint64_t idle_us;
    thal_batch_policy batch;
    uint32_t least_rows; /* For the direct strategy. */
} thal_sequence_rules;

typedef struct thal_slots {
    thal_model *model;
    thal_pins *pins;
    thal_response_callback *on_step_response; /* Its context is the entry. */
    thal_sequence_rules rules;
    thal_sequence_instance *instances;
    size_t instance_count;

    thal_sequence_table table;
    thal_queue timed; /* The backlog's requests that have a timeout. */
    thal_link backlog;
    size_t backlog_entry_count;
    thal_link idle; /* The longest idle first. */
    thal_idle_clock idle_clock;
    uint64_t last_generated_id;
    bool is_closing;
    bool is_hurried; /* While there is a backlog, a sequence may idle only briefly. */

    /* Whoever takes the lock sets the time, and takes the dropped entries away to answer them. */
    uint64_t now_ns;
    thal_link dropped;
} thal_slots;

/* table.c */
THAL_MUST_USE thal_status thal_sequence_table_init(thal_sequence_table *table, uint64_t seed);
void thal_sequence_table_deinit(thal_sequence_table *table);
thal_sequence *thal_sequence_table_find(const thal_sequence_table *table,
                                        const thal_request_body *body);
void thal_sequence_table_add(thal_sequence_table *table, thal_sequence *sequence);
void thal_sequence_table_remove(thal_sequence_table *table, thal_sequence *sequence);

/* slots.c */
/* Once `model` is set. `seed` is for the table. It needs deinit even after a failure. */
THAL_MUST_USE thal_status thal_slots_init(thal_slots *slots, thal_arena *arena, uint64_t seed);
void thal_slots_deinit(thal_slots *slots);
/* Queues the entry's request in its sequence, or refuses it. */
THAL_MUST_USE thal_status thal_slots_accept(thal_slots *slots, thal_sequence_entry *entry);
/* Acts on timeouts, and gives free slots to the backlog. */
void thal_slots_update(thal_slots *slots);
/* When the next request times out, or THAL_NEVER. */
uint64_t thal_slots_next_deadline(const thal_slots *slots);
/* How long a sequence may now idle. */
uint64_t thal_slots_idle_us(const thal_slots *slots);
/* Takes the sequence's step from the ready ones, to be run. */
thal_request *thal_slots_take_step(thal_slots *slots, thal_sequence *sequence);
/* The step is over. `again` (optional) is its entry, to be run once more. */
void thal_slots_finish_step(thal_slots *slots, thal_sequence *sequence, thal_sequence_entry *again,
                            bool was_cancelled);
/* Drops its cancelled requests and resumes a paused one. The sequence may be freed. */
void thal_slots_review(thal_slots *slots, thal_sequence *sequence);
void thal_slots_review_all(thal_slots *slots);
/* Ends the sequences that cannot go on because of their instance's health. */
void thal_slots_check_health(thal_slots *slots);
/* Ends the sequence once it has nothing queued, so it may be freed at once. Accepts NULL. */
void thal_slots_end(thal_slots *slots, thal_sequence *sequence);
/* From now on a sequence ends once it has nothing queued. */
void thal_slots_close(thal_slots *slots);

/* batch.c */
THAL_MUST_USE thal_status thal_sequence_rules_read(const thal_model *model, thal_arena *arena,
                                                   thal_sequence_rules *out_rules);
/* Drops the cancelled steps that would be next, and decides on the rest. */
thal_decision thal_slots_decide(thal_slots *slots, thal_sequence_instance *instance);
/* Fills the instance's batch with `count` steps. It stays empty only when memory is short. */
void thal_slots_fill(thal_slots *slots, thal_sequence_instance *instance, size_t count);

#endif
