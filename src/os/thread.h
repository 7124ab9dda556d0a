#ifndef THAL_OS_THREAD_H
#define THAL_OS_THREAD_H

#include "base/status.h"

#include <pthread.h>

/* A joinable thread with every asynchronous signal blocked. `name` has at most 15 bytes. */
THAL_MUST_USE thal_status thal_thread_start(const char *name, void *(*run)(void *context),
                                            void *context, pthread_t *out_thread);

/* A condition whose deadlines are on the clock of thal_now_ns. */
void thal_cond_init(pthread_cond_t *condition);

/* Returns false once the deadline, which may be THAL_NEVER, has passed. */
bool thal_cond_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline_ns);

/* Lets a thread wait until a count of outstanding things reaches zero. */
typedef struct thal_latch {
    pthread_mutex_t lock;
    pthread_cond_t zero;
    size_t count;
} thal_latch;

void thal_latch_init(thal_latch *latch, size_t count);
void thal_latch_count_down(thal_latch *latch);
/* Returns false if the deadline passed first. */
bool thal_latch_wait(thal_latch *latch, uint64_t deadline_ns);
void thal_latch_deinit(thal_latch *latch);

#endif
