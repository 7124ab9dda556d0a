#include "os/watch.h"

#include "base/log.h"
#include "base/task.h"
#include "os/os.h"
#include "os/thread.h"

#include <stdlib.h>

struct thal_watch {
    thal_watches *watches;
    int fd;
    void (*callback)(void *context); /* NULL once destroyed. */
    void *context;
    thal_watch *next_destroyed;
};

struct thal_watches {
    pthread_mutex_t lock;
    pthread_cond_t returned;
    bool started;
    pthread_t thread;
    thal_os_poller *poller; /* Its alarm stops the thread. */
    const thal_watch *running;
    /* An event that was already fetched may name these, so they are freed after its pass. */
    thal_watch *destroyed;
};

static void free_destroyed(thal_watches *watches)
{
    for (thal_watch *watch; (watch = watches->destroyed); free(watch))
        watches->destroyed = watch->next_destroyed;
}

static void call(thal_watches *watches, thal_watch *watch)
{
    void (*callback)(void *context) = watch->callback;
    if (!callback)
        return;
    watches->running = watch;
    pthread_mutex_unlock(&watches->lock);
    thal_turn_begin();
    callback(watch->context);
    thal_turn_end();
    pthread_mutex_lock(&watches->lock);
    watches->running = NULL;
    pthread_cond_broadcast(&watches->returned);
}

static void *run(void *context)
{
    thal_watches *watches = context;
    for (bool stopped = false; !stopped;) {
        thal_os_event events[THAL_OS_MAX_EVENTS];
        size_t count = thal_os_poller_wait(watches->poller, events, -1);
        pthread_mutex_lock(&watches->lock);
        for (size_t i = 0; i < count; i++) {
            if (events[i].data)
                call(watches, events[i].data);
            else
                stopped = true;
        }
        free_destroyed(watches);
        pthread_mutex_unlock(&watches->lock);
    }
    return NULL;
}

static bool start(thal_watches *watches)
{
    if (watches->started)
        return true;
    watches->poller = thal_os_poller_create();
    if (watches->poller) {
        thal_status status = thal_thread_start("watches", run, watches, &watches->thread);
        watches->started = !status;
        thal_log_status(THAL_LOG_ERROR, status);
    }
    if (!watches->started)
        thal_os_poller_destroy(watches->poller);
    return watches->started;
}

thal_status thal_watches_create(thal_watches **out_watches)
{
    thal_watches *watches = *out_watches = calloc(1, sizeof *watches);
    if (!watches)
        return thal_fail_memory();
    pthread_mutex_init(&watches->lock, NULL);
    thal_cond_init(&watches->returned);
    return THAL_OK;
}

void thal_watches_destroy(thal_watches *watches)
{
    if (!watches)
        return;
    if (watches->started) {
        thal_os_poller_alarm(watches->poller, 0);
        pthread_join(watches->thread, NULL);
        thal_os_poller_destroy(watches->poller);
    }
    free_destroyed(watches);
    pthread_cond_destroy(&watches->returned);
    pthread_mutex_destroy(&watches->lock);
    free(watches);
}

thal_watch *thal_watch_create(thal_watches *watches, int fd, void (*callback)(void *context),
                              void *context)
{
    pthread_mutex_lock(&watches->lock);
    thal_watch *watch = start(watches) ? malloc(sizeof *watch) : NULL;
    if (watch) {
        *watch = (thal_watch){watches, fd, callback, context, NULL};
        if (thal_os_poller_add(watches->poller, fd, THAL_OS_READABLE, watch) != 0) {
            free(watch);
            watch = NULL;
        }
    }
    pthread_mutex_unlock(&watches->lock);
    return watch;
}

void thal_watch_writable(thal_watch *watch, bool wanted)
{
    uint32_t flags = THAL_OS_READABLE | (wanted ? THAL_OS_WRITABLE : 0);
    thal_os_poller_change(watch->watches->poller, watch->fd, flags, watch);
}

void thal_watch_destroy(thal_watch *watch)
{
    if (!watch)
        return;
    thal_watches *watches = watch->watches;
    pthread_mutex_lock(&watches->lock);
    thal_os_poller_remove(watches->poller, watch->fd);
    watch->callback = NULL;
    while (watches->running == watch && !pthread_equal(watches->thread, pthread_self()))
        pthread_cond_wait(&watches->returned, &watches->lock);
    watch->next_destroyed = watches->destroyed;
    watches->destroyed = watch;
    pthread_mutex_unlock(&watches->lock);
}
