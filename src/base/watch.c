#include "base/watch.h"

#include "base/log.h"
#include "base/task.h"
#include "base/thread.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    EVENTS_A_PASS = 32
};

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
    int epoll_fd;
    int stop_fd;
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
        struct epoll_event events[EVENTS_A_PASS];
        int count = epoll_wait(watches->epoll_fd, events, EVENTS_A_PASS, -1);
        pthread_mutex_lock(&watches->lock);
        for (int i = 0; i < count; i++) {
            if (events[i].data.ptr)
                call(watches, events[i].data.ptr);
            else
                stopped = true;
        }
        free_destroyed(watches);
        pthread_mutex_unlock(&watches->lock);
    }
    return NULL;
}

static void close_descriptors(thal_watches *watches)
{
    if (watches->epoll_fd >= 0)
        close(watches->epoll_fd);
    if (watches->stop_fd >= 0)
        close(watches->stop_fd);
}

static bool start(thal_watches *watches)
{
    if (watches->started)
        return true;
    watches->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    watches->stop_fd = eventfd(0, EFD_CLOEXEC);
    struct epoll_event stop = {.events = EPOLLIN};
    if (epoll_ctl(watches->epoll_fd, EPOLL_CTL_ADD, watches->stop_fd, &stop) == 0) {
        thal_status status = thal_thread_start("watches", run, watches, &watches->thread);
        watches->started = !status;
        thal_log_status(THAL_LOG_ERROR, status);
    }
    if (!watches->started)
        close_descriptors(watches);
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
        eventfd_write(watches->stop_fd, 1);
        pthread_join(watches->thread, NULL);
        close_descriptors(watches);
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
        struct epoll_event event = {.events = EPOLLIN, .data.ptr = watch};
        if (epoll_ctl(watches->epoll_fd, EPOLL_CTL_ADD, fd, &event) != 0) {
            free(watch);
            watch = NULL;
        }
    }
    pthread_mutex_unlock(&watches->lock);
    return watch;
}

void thal_watch_writable(thal_watch *watch, bool wanted)
{
    struct epoll_event event = {.events = wanted ? EPOLLIN | EPOLLOUT : EPOLLIN, .data.ptr = watch};
    epoll_ctl(watch->watches->epoll_fd, EPOLL_CTL_MOD, watch->fd, &event);
}

void thal_watch_destroy(thal_watch *watch)
{
    if (!watch)
        return;
    thal_watches *watches = watch->watches;
    pthread_mutex_lock(&watches->lock);
    epoll_ctl(watches->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
    watch->callback = NULL;
    while (watches->running == watch && !pthread_equal(watches->thread, pthread_self()))
        pthread_cond_wait(&watches->returned, &watches->lock);
    watch->next_destroyed = watches->destroyed;
    watches->destroyed = watch;
    pthread_mutex_unlock(&watches->lock);
}
