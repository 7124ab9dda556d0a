/* Posted tasks wait on a lock-free stack. The loop takes the whole stack just before it polls, and
 * ends its turn there, so a task that the loop posts to itself needs no wake-up at all. Any other
 * thread notes the loops that it has posted to, and wakes each once when its own turn ends.
 *
 * While that stack is empty, the loop's own tasks go to a queue ahead of it, which keeps the order.
 * Only those may run early, so a poll always lies between two tasks of which another thread posted
 * the second after the first had run. */
#include "net/loop.h"

#include "base/checked.h"
#include "os/thread.h"
#include "os/watch.h"

#include <stdatomic.h>
#include <stdlib.h>

enum {
    MAX_DEFERRED_WAKES = 64,
    /* With more, a turn's requests have left the processor's cache before they are answered. */
    EVENTS_PER_TURN = 64,
};

struct thal_loop {
    uv_loop_t uv;
    uv_async_t wake;
    uv_prepare_t before_poll;
    uv_idle_t busy;              /* Active while tasks wait, which keeps the poll from blocking. */
    _Atomic(thal_task *) posted; /* Newest first. */
    thal_task_queue own;
    unsigned event_count; /* In this turn. */
    atomic_size_t wakers; /* Threads that have yet to signal `wake`. */
    thal_watch_runner watches;
    uv_poll_t watches_ready;
    uv_check_t after_poll; /* Active while watches are ready. */
    thal_task stop;
    bool stopping;
    uint64_t turn_number;
    pthread_t thread;
};

struct thal_loops {
    size_t count;
    thal_loop items[];
};

static _Thread_local struct {
    thal_loop *loop; /* The one that this thread runs, if any. */
    thal_task send_wakes;
    size_t wake_count;
    thal_loop *to_wake[MAX_DEFERRED_WAKES];
} this_thread; // NOLINT(cppcoreguidelines-avoid-non-const-global-variables): one a thread.

static void push(thal_loop *loop, thal_task *task)
{
    thal_task *newest = atomic_load_explicit(&loop->posted, memory_order_relaxed);
    do
        task->next = newest;
    while (!atomic_compare_exchange_weak(&loop->posted, &newest, task));
}

static void wake(thal_loop *loop)
{
    uv_async_send(&loop->wake);
    atomic_fetch_sub(&loop->wakers, 1);
}

static void send_wakes(thal_task *task)
{
    (void)task;
    while (this_thread.wake_count)
        wake(this_thread.to_wake[--this_thread.wake_count]);
}

static bool will_wake(const thal_loop *loop)
{
    for (size_t i = 0; i < this_thread.wake_count; i++) {
        if (this_thread.to_wake[i] == loop)
            return true;
    }
    return loop == this_thread.loop;
}

void thal_loop_post(thal_loop *loop, thal_task *task)
{
    if (loop == this_thread.loop && !atomic_load(&loop->posted)) {
        thal_task_push(&loop->own, task);
        return;
    }
    if (will_wake(loop)) {
        push(loop, task);
        return;
    }
    /* Counted first: once pushed, the task may run and its owner go on to destroy the loop. */
    atomic_fetch_add(&loop->wakers, 1);
    push(loop, task);
    if (this_thread.wake_count == MAX_DEFERRED_WAKES) {
        wake(loop);
        return;
    }
    this_thread.to_wake[this_thread.wake_count++] = loop;
    if (this_thread.wake_count == 1) {
        this_thread.send_wakes.run = send_wakes;
        thal_turn_defer(&this_thread.send_wakes);
    }
}

static void run_own(thal_loop *loop)
{
    thal_task_queue tasks = loop->own;
    loop->own = (thal_task_queue){0};
    for (thal_task *task; (task = thal_task_pop(&tasks));)
        task->run(task);
}

static void run_posted(thal_loop *loop)
{
    thal_task *oldest = NULL;
    for (thal_task *task = atomic_exchange(&loop->posted, NULL), *next; task; task = next) {
        next = task->next;
        task->next = oldest;
        oldest = task;
    }
    run_own(loop);
    for (thal_task *task = oldest, *next; task; task = next) {
        next = task->next;
        task->run(task);
    }
}

static void stay_awake(uv_idle_t *handle)
{
    (void)handle;
}

/* The end of a turn can run a batch, whose answers then leave with no poll before them. */
static void end_turn(thal_loop *loop)
{
    thal_turn_end();
    thal_turn_begin();
    run_own(loop);
    thal_turn_end();
    thal_turn_begin();
    loop->turn_number++;
    loop->event_count = 0;
}

void thal_loop_note_event(thal_loop *loop)
{
    if (++loop->event_count == EVENTS_PER_TURN)
        end_turn(loop);
}

/* Tasks posted meanwhile wait for the next pass, so that a chain of them cannot starve sockets. */
static void before_poll(uv_prepare_t *handle)
{
    thal_loop *loop = THAL_CONTAINER(handle, thal_loop, before_poll);
    run_posted(loop);
    end_turn(loop);
    if (loop->own.first || atomic_load(&loop->posted)) {
        uv_idle_start(&loop->busy, stay_awake);
        return;
    }
    uv_idle_stop(&loop->busy);
    if (loop->stopping)
        uv_stop(&loop->uv);
}

/* Watches run after the sockets, so a batch that they bring on holds all the requests of this pass.
 * Their turn ends at once, so that the batch is under way while the responses are written. */
static void run_watches(uv_check_t *handle)
{
    uv_check_stop(handle);
    thal_watch_runner_run(&THAL_CONTAINER(handle, thal_loop, after_poll)->watches);
    thal_turn_end();
    thal_turn_begin();
}

static void on_watches_ready(uv_poll_t *handle, int status, int events)
{
    (void)status, (void)events;
    uv_check_start(&THAL_CONTAINER(handle, thal_loop, watches_ready)->after_poll, run_watches);
}

static bool listen_for_watches(thal_watch_runner *runner, int fd)
{
    thal_loop *loop = THAL_CONTAINER(runner, thal_loop, watches);
    return uv_poll_init(&loop->uv, &loop->watches_ready, fd) == 0 &&
           uv_poll_start(&loop->watches_ready, UV_READABLE, on_watches_ready) == 0;
}

static void *run(void *context)
{
    thal_loop *loop = this_thread.loop = context;
    loop->watches.listen = listen_for_watches;
    thal_watch_runner_enter(&loop->watches);
    thal_turn_begin();
    uv_run(&loop->uv, UV_RUN_DEFAULT);
    thal_turn_end();
    thal_watch_runner_leave(&loop->watches);
    return NULL;
}

static void close_handle(uv_handle_t *handle, void *context)
{
    (void)context;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

static void close_loop(thal_loop *loop)
{
    uv_walk(&loop->uv, close_handle, NULL);
    uv_run(&loop->uv, UV_RUN_DEFAULT);
    uv_loop_close(&loop->uv);
    thal_watch_runner_deinit(&loop->watches);
}

static thal_status start_loop(thal_loop *loop)
{
    int error = uv_loop_init(&loop->uv);
    if (error)
        return thal_fail_errno(-error, "cannot create an event loop");
    uv_idle_init(&loop->uv, &loop->busy);
    uv_check_init(&loop->uv, &loop->after_poll);
    uv_prepare_init(&loop->uv, &loop->before_poll);
    uv_prepare_start(&loop->before_poll, before_poll);
    error = uv_async_init(&loop->uv, &loop->wake, NULL);
    thal_status status = error ? thal_fail_errno(-error, "cannot create an event loop")
                               : thal_thread_start("loop", run, loop, &loop->thread);
    if (status)
        close_loop(loop);
    return status;
}

thal_status thal_loops_create(size_t count, thal_loops **out_loops)
{
    *out_loops = NULL;
    size_t size;
    if (!count || !thal_size_mul(count, sizeof(thal_loop), &size) ||
        !thal_size_add(size, sizeof(thal_loops), &size))
        return thal_fail(THAL_INVALID_ARG, "cannot run %zu event loops; use one a core", count);
    thal_loops *loops = calloc(1, size);
    if (!loops)
        return thal_fail_memory();
    for (; loops->count < count; loops->count++) {
        thal_status status = start_loop(&loops->items[loops->count]);
        if (status) {
            thal_loops_destroy(loops);
            return status;
        }
    }
    *out_loops = loops;
    return THAL_OK;
}

static void stop(thal_task *task)
{
    THAL_CONTAINER(task, thal_loop, stop)->stopping = true;
}

void thal_loops_destroy(thal_loops *loops)
{
    if (!loops)
        return;
    for (size_t i = 0; i < loops->count; i++) {
        loops->items[i].stop.run = stop;
        thal_loop_post(&loops->items[i], &loops->items[i].stop);
    }
    for (size_t i = 0; i < loops->count; i++)
        pthread_join(loops->items[i].thread, NULL);
    for (size_t i = 0; i < loops->count; i++) {
        /* A thread may still be about to wake this loop, after its task has already run. */
        while (atomic_load(&loops->items[i].wakers))
            uv_sleep(1);
        close_loop(&loops->items[i]);
    }
    free(loops);
}

size_t thal_loops_count(const thal_loops *loops)
{
    return loops->count;
}

thal_loop *thal_loops_at(thal_loops *loops, size_t index)
{
    return &loops->items[index];
}

thal_loop *thal_loop_current(void)
{
    return this_thread.loop;
}

uint64_t thal_loop_turn_number(const thal_loop *loop)
{
    return loop->turn_number;
}

uv_loop_t *thal_loop_uv(thal_loop *loop)
{
    return &loop->uv;
}
