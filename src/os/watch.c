#include "os/watch.h"

#include "base/checked.h"
#include "base/list.h"
#include "base/log.h"
#include "base/task.h"
#include "os/thread.h"

#include <stdatomic.h>
#include <stdlib.h>

/* Only `runner` is read without the lock. */
struct thal_watch {
    thal_link link;
    thal_watches *watches;
    int fd;
    uint32_t flags;
    void (*callback)(void *context);
    void *context;
    _Atomic(thal_watch_runner *) runner; /* NULL once destroyed. */
    thal_watch_runner *running_on;
};

struct thal_watches {
    pthread_mutex_t lock;
    pthread_cond_t returned;
    bool started;
    pthread_t thread;
    thal_watch_runner own; /* The thread's. Its poller's alarm stops the thread. */
    thal_link live;
    /* An event that was already fetched may name these, so they are reused and not freed. */
    thal_link destroyed;
};

// NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables): each thread has its own.
static _Thread_local thal_watch_runner *this_runner;

static void call(thal_watch_runner *runner, thal_watch *watch)
{
    thal_watches *watches = runner->watches;
    pthread_mutex_lock(&watches->lock);
    if (watch->runner == runner) {
        watch->running_on = runner;
        pthread_mutex_unlock(&watches->lock);
        thal_turn_begin();
        watch->callback(watch->context);
        thal_turn_end();
        pthread_mutex_lock(&watches->lock);
        watch->running_on = NULL;
        pthread_cond_broadcast(&watches->returned);
    }
    pthread_mutex_unlock(&watches->lock);
}

/* False once the alarm has gone off. */
static bool call_ready(thal_watch_runner *runner, int timeout_ms)
{
    thal_os_event events[THAL_OS_MAX_EVENTS];
    size_t count = thal_os_poller_wait(runner->poller, events, timeout_ms);
    for (size_t i = 0; i < count; i++) {
        if (!events[i].data)
            return false;
        call(runner, events[i].data);
    }
    return true;
}

static void *run(void *context)
{
    this_runner = context;
    while (call_ready(this_runner, -1))
        continue;
    return NULL;
}

static bool start(thal_watches *watches)
{
    if (watches->started)
        return true;
    watches->own.poller = thal_os_poller_create();
    if (watches->own.poller) {
        thal_status status = thal_thread_start("watches", run, &watches->own, &watches->thread);
        watches->started = !status;
        thal_log_status(THAL_LOG_ERROR, status);
    }
    if (!watches->started)
        thal_os_poller_destroy(watches->own.poller);
    return watches->started;
}

thal_status thal_watches_create(thal_watches **out_watches)
{
    thal_watches *watches = *out_watches = calloc(1, sizeof *watches);
    if (!watches)
        return thal_fail_memory();
    pthread_mutex_init(&watches->lock, NULL);
    thal_cond_init(&watches->returned);
    watches->own.watches = watches;
    thal_list_init(&watches->live);
    thal_list_init(&watches->destroyed);
    return THAL_OK;
}

void thal_watches_destroy(thal_watches *watches)
{
    if (!watches)
        return;
    if (watches->started) {
        thal_os_poller_alarm(watches->own.poller, 0);
        pthread_join(watches->thread, NULL);
        thal_os_poller_destroy(watches->own.poller);
    }
    THAL_LIST_EACH (link, &watches->destroyed)
        free(THAL_CONTAINER(link, thal_watch, link));
    pthread_cond_destroy(&watches->returned);
    pthread_mutex_destroy(&watches->lock);
    free(watches);
}

/* With the lock held. The result is in the list of destroyed watches. */
static thal_watch *find_unused(thal_watches *watches)
{
    THAL_LIST_EACH (link, &watches->destroyed) {
        thal_watch *watch = THAL_CONTAINER(link, thal_watch, link);
        if (!watch->running_on)
            return watch;
    }
    thal_watch *watch = calloc(1, sizeof *watch);
    if (watch) {
        watch->watches = watches;
        thal_list_insert(&watches->destroyed, &watch->link);
    }
    return watch;
}

thal_watch *thal_watch_create(thal_watches *watches, int fd, void (*callback)(void *context),
                              void *context)
{
    pthread_mutex_lock(&watches->lock);
    thal_watch *watch = start(watches) ? find_unused(watches) : NULL;
    if (watch && thal_os_poller_add(watches->own.poller, fd, THAL_OS_READABLE, watch) != 0)
        watch = NULL;
    if (watch) {
        watch->fd = fd;
        watch->flags = THAL_OS_READABLE;
        watch->callback = callback;
        watch->context = context;
        watch->runner = &watches->own;
        thal_list_remove(&watch->link);
        thal_list_insert(&watches->live, &watch->link);
    }
    pthread_mutex_unlock(&watches->lock);
    return watch;
}

void thal_watch_writable(thal_watch *watch, bool wanted)
{
    pthread_mutex_lock(&watch->watches->lock);
    thal_watch_runner *runner = watch->runner;
    watch->flags = THAL_OS_READABLE | (wanted ? THAL_OS_WRITABLE : 0);
    if (runner)
        thal_os_poller_change(runner->poller, watch->fd, watch->flags, watch);
    pthread_mutex_unlock(&watch->watches->lock);
}

/* With the lock held. A watch that the new runner cannot take stays where it is. */
static bool move(thal_watch *watch, thal_watch_runner *to)
{
    thal_watch_runner *from = watch->runner;
    if (thal_os_poller_add(to->poller, watch->fd, watch->flags, watch) != 0)
        return false;
    thal_os_poller_remove(from->poller, watch->fd);
    watch->runner = to;
    return true;
}

/* A runner gets its poller with its first watch, so a server that has none pays nothing. */
static bool prepare(thal_watch_runner *runner, thal_watches *watches)
{
    if (runner->poller)
        return runner->watches == watches;
    runner->watches = watches;
    runner->poller = thal_os_poller_create();
    if (runner->poller && runner->listen(runner, thal_os_poller_descriptor(runner->poller)))
        return true;
    thal_watch_runner_deinit(runner);
    return false;
}

void thal_watch_move_here(thal_watch *watch)
{
    thal_watch_runner *runner = this_runner;
    if (!runner || !runner->listen || watch->runner == runner || !prepare(runner, watch->watches))
        return;
    pthread_mutex_lock(&watch->watches->lock);
    if (watch->runner && !watch->running_on)
        move(watch, runner);
    pthread_mutex_unlock(&watch->watches->lock);
}

void thal_watch_destroy(thal_watch *watch)
{
    if (!watch)
        return;
    thal_watches *watches = watch->watches;
    pthread_mutex_lock(&watches->lock);
    thal_watch_runner *runner = atomic_exchange(&watch->runner, NULL);
    thal_os_poller_remove(runner->poller, watch->fd);
    while (watch->running_on && watch->running_on != this_runner)
        pthread_cond_wait(&watches->returned, &watches->lock);
    thal_list_remove(&watch->link);
    thal_list_insert(&watches->destroyed, &watch->link);
    pthread_mutex_unlock(&watches->lock);
}

void thal_watch_runner_enter(thal_watch_runner *runner)
{
    this_runner = runner;
}

void thal_watch_runner_run(thal_watch_runner *runner)
{
    call_ready(runner, 0);
}

void thal_watch_runner_leave(thal_watch_runner *runner)
{
    this_runner = NULL;
    if (!runner->poller)
        return;
    thal_watches *watches = runner->watches;
    pthread_mutex_lock(&watches->lock);
    THAL_LIST_EACH (link, &watches->live) {
        thal_watch *watch = THAL_CONTAINER(link, thal_watch, link);
        if (watch->runner == runner && !move(watch, &watches->own))
            watch->runner = &watches->own; /* It is deaf now, but can still be destroyed. */
    }
    pthread_mutex_unlock(&watches->lock);
}

void thal_watch_runner_deinit(thal_watch_runner *runner)
{
    thal_os_poller_destroy(runner->poller);
    runner->poller = NULL;
}
