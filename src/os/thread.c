#include "os/thread.h"

#include "base/clock.h"
#include "os/os.h"

#include <errno.h>
#include <signal.h>

thal_status thal_thread_start(const char *name, void *(*run)(void *context), void *context,
                              pthread_t *out_thread)
{
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGFPE);
    sigdelset(&blocked, SIGILL);
    sigdelset(&blocked, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int error = pthread_create(out_thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        return thal_fail_errno(error, "cannot start a thread; raise the limit on processes");
    thal_os_name_thread(*out_thread, name);
    return THAL_OK;
}

void thal_cond_init(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

bool thal_cond_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline_ns)
{
    if (deadline_ns == THAL_NEVER) {
        pthread_cond_wait(condition, lock);
        return true;
    }
    struct timespec deadline = {(time_t)(deadline_ns / THAL_NS_PER_S),
                                (long)(deadline_ns % THAL_NS_PER_S)};
    return pthread_cond_timedwait(condition, lock, &deadline) != ETIMEDOUT;
}

void thal_latch_init(thal_latch *latch, size_t count)
{
    pthread_mutex_init(&latch->lock, NULL);
    thal_cond_init(&latch->zero);
    latch->count = count;
}

void thal_latch_count_down(thal_latch *latch)
{
    pthread_mutex_lock(&latch->lock);
    if (--latch->count == 0)
        pthread_cond_broadcast(&latch->zero);
    pthread_mutex_unlock(&latch->lock);
}

bool thal_latch_wait(thal_latch *latch, uint64_t deadline_ns)
{
    pthread_mutex_lock(&latch->lock);
    while (latch->count && thal_cond_wait_until(&latch->zero, &latch->lock, deadline_ns))
        continue;
    bool reached = latch->count == 0;
    pthread_mutex_unlock(&latch->lock);
    return reached;
}

void thal_latch_deinit(thal_latch *latch)
{
    pthread_cond_destroy(&latch->zero);
    pthread_mutex_destroy(&latch->lock);
}
