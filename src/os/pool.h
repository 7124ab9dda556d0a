/* Threads for work that may block. They are started when needed and leave when idle. */
#ifndef THAL_OS_POOL_H
#define THAL_OS_POOL_H

#include "base/status.h"
#include "base/task.h"

typedef struct thal_pool thal_pool;

/* `name` labels the threads and must outlive the pool. */
THAL_MUST_USE thal_status thal_pool_create(const char *name, size_t max_threads,
                                           thal_pool **out_pool);

/* Each thread will first call `prepare`. Set it before any task is submitted. */
void thal_pool_set_preparation(thal_pool *pool, void (*prepare)(void));

/* From any thread; never blocks on other tasks. If no thread exists and the system refuses to
 * start one, the task runs on the caller's thread rather than never, so hold no lock. */
void thal_pool_submit(thal_pool *pool, thal_task *task);

/* The same, but in that case returns false and leaves the task with the caller. */
bool thal_pool_try_submit(thal_pool *pool, thal_task *task);

/* Waits until every task has run, those that tasks submit included. Accepts NULL. */
void thal_pool_destroy(thal_pool *pool);

#endif
