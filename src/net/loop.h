/* Event loops, each on a thread of its own. A pass of a loop is one turn (base/task.h), or several
 * if many sockets are ready. */
#ifndef THAL_LOOP_H
#define THAL_LOOP_H

#include "base/status.h"
#include "base/task.h"

#include <uv.h>

typedef struct thal_loop thal_loop;
typedef struct thal_loops thal_loops;

THAL_MUST_USE thal_status thal_loops_create(size_t count, thal_loops **out_loops);

/* Runs what has been posted, then stops and joins the loops. Every listener must have been
 * destroyed, and nothing may post any more. Accepts NULL. */
void thal_loops_destroy(thal_loops *loops);

size_t thal_loops_count(const thal_loops *loops);
thal_loop *thal_loops_at(thal_loops *loops, size_t index);

/* From any thread, the loop's own included: runs the task on the loop, later, in the order posted.
 * The wake-up is deferred to the end of the calling thread's turn. */
void thal_loop_post(thal_loop *loop, thal_task *task);

/* The loop that this thread runs, or NULL. */
thal_loop *thal_loop_current(void);

/* After a socket's event has been handled. May end the turn, and so run tasks. */
void thal_loop_note_event(thal_loop *loop);

/* Grows with each turn. Only on the loop's thread. */
uint64_t thal_loop_turn_number(const thal_loop *loop);

/* For timers. Only on the loop's thread. */
uv_loop_t *thal_loop_uv(thal_loop *loop);

#endif
