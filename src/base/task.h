/* A unit of work that its owner embeds, so that queueing it cannot fail; and turns.
 *
 * A turn is a stretch of one thread's work, such as one pass of an event loop or the answering of
 * one batch. Wake-ups of other threads are deferred to its end, so that they are paid for once and
 * the woken thread finds all of the turn's work waiting. */
#ifndef THAL_TASK_H
#define THAL_TASK_H

#include <stddef.h>

typedef struct thal_task thal_task;
struct thal_task {
    void (*run)(thal_task *task); /* May free or queue the task again. */
    thal_task *next;
};

/* First in, first out. A zeroed queue is empty. Not thread-safe. */
typedef struct thal_task_queue {
    thal_task *first;
    thal_task *last;
} thal_task_queue;

static inline void thal_task_push(thal_task_queue *queue, thal_task *task)
{
    task->next = NULL;
    if (queue->first)
        queue->last->next = task;
    else
        queue->first = task;
    queue->last = task;
}

static inline thal_task *thal_task_pop(thal_task_queue *queue)
{
    thal_task *task = queue->first;
    if (task)
        queue->first = task->next;
    return task;
}

/* Turns nest; the end of the outermost runs what was deferred. Never block inside one. */
void thal_turn_begin(void);
void thal_turn_end(void);

/* Runs the task on this thread: when its turn ends, or at once if it is in none. */
void thal_turn_defer(thal_task *task);

#endif
