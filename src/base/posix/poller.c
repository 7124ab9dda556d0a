/* poll() over a copy of the table, which is indexed by descriptor. A change from another thread
 * wakes the waiter, so that it copies the table again. */
#include "base/os.h"

#include "base/checked.h"
#include "base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

/* poll() counts in milliseconds, so the last one before an alarm passes in naps of this length. */
#define NAP_NS (50 * THAL_NS_PER_US)

typedef struct interest {
    uint32_t flags; /* 0 for a descriptor that has not been added. */
    void *data;
    bool is_changed; /* Since the waiter's copy, whose result may be about another file. */
} interest;

struct thal_os_poller {
    thal_os_waker waker;
    pthread_mutex_t lock;
    interest *interests;
    size_t capacity;
    uint64_t alarm_ns;
    bool is_waiting;

    /* The waiter's own. */
    struct pollfd *polled;
    size_t polled_capacity;
    size_t turn; /* Where reporting starts, so that no descriptor starves. */
};

thal_os_poller *thal_os_poller_create(void)
{
    thal_os_poller *poller = malloc(sizeof *poller);
    if (!poller)
        return NULL;
    *poller = (thal_os_poller){.lock = PTHREAD_MUTEX_INITIALIZER, .alarm_ns = THAL_NEVER};
    if (thal_os_waker_init(&poller->waker) == 0)
        return poller;
    free(poller);
    return NULL;
}

void thal_os_poller_destroy(thal_os_poller *poller)
{
    if (!poller)
        return;
    thal_os_waker_deinit(&poller->waker);
    pthread_mutex_destroy(&poller->lock);
    free(poller->interests);
    free(poller->polled);
    free(poller);
}

static void unlock_after_change(thal_os_poller *poller)
{
    if (poller->is_waiting)
        thal_os_waker_wake(&poller->waker);
    pthread_mutex_unlock(&poller->lock);
}

static bool make_room(thal_os_poller *poller, size_t fd)
{
    if (fd < poller->capacity)
        return true;
    size_t capacity = 2 * fd + 1;
    interest *grown = realloc(poller->interests, capacity * sizeof *grown);
    if (!grown)
        return false;
    memset(grown + poller->capacity, 0, (capacity - poller->capacity) * sizeof *grown);
    poller->interests = grown;
    poller->capacity = capacity;
    return true;
}

int thal_os_poller_add(thal_os_poller *poller, int fd, uint32_t flags, void *data)
{
    if (fcntl(fd, F_GETFD) < 0)
        return -1;
    pthread_mutex_lock(&poller->lock);
    bool has_room = make_room(poller, (size_t)fd);
    if (has_room)
        poller->interests[fd] = (interest){flags, data, true};
    unlock_after_change(poller);
    if (!has_room)
        errno = ENOMEM;
    return has_room ? 0 : -1;
}

void thal_os_poller_change(thal_os_poller *poller, int fd, uint32_t flags, void *data)
{
    pthread_mutex_lock(&poller->lock);
    if ((size_t)fd < poller->capacity)
        poller->interests[fd] = (interest){flags, data, true};
    unlock_after_change(poller);
}

void thal_os_poller_await_room(thal_os_poller *poller, int fd)
{
    pthread_mutex_lock(&poller->lock);
    poller->interests[fd].flags |= THAL_OS_WRITABLE;
    unlock_after_change(poller);
}

void thal_os_poller_remove(thal_os_poller *poller, int fd)
{
    thal_os_poller_change(poller, fd, 0, NULL);
}

void thal_os_poller_alarm(thal_os_poller *poller, uint64_t deadline_ns)
{
    pthread_mutex_lock(&poller->lock);
    poller->alarm_ns = deadline_ns;
    unlock_after_change(poller);
}

/* Returns how many there are to poll, the waker first, or 0 if memory is short. */
static size_t copy_interests(thal_os_poller *poller)
{
    if (poller->polled_capacity <= poller->capacity) {
        struct pollfd *grown = realloc(poller->polled, (poller->capacity + 1) * sizeof *grown);
        if (!grown)
            return 0;
        poller->polled = grown;
        poller->polled_capacity = poller->capacity + 1;
    }
    size_t count = 0;
    poller->polled[count++] = (struct pollfd){.fd = poller->waker.fd, .events = POLLIN};
    for (size_t fd = 0; fd < poller->capacity; fd++) {
        uint32_t flags = poller->interests[fd].flags;
        int events =
            (flags & THAL_OS_READABLE ? POLLIN : 0) | (flags & THAL_OS_WRITABLE ? POLLOUT : 0);
        poller->interests[fd].is_changed = false;
        if (flags)
            poller->polled[count++] = (struct pollfd){.fd = (int)fd, .events = (short)events};
    }
    return count;
}

/* May return early. False if a signal ended it. */
static bool poll_until(struct pollfd *fds, size_t count, uint64_t deadline_ns)
{
    uint64_t now_ns = thal_now_ns();
    uint64_t left_ns = deadline_ns > now_ns ? deadline_ns - now_ns : 0;
    int ready = poll(fds, count, (int)THAL_MIN(left_ns / THAL_NS_PER_MS, INT_MAX));
    if (ready == 0 && left_ns && left_ns < THAL_NS_PER_MS)
        nanosleep(&(struct timespec){.tv_nsec = (long)THAL_MIN(left_ns, NAP_NS)}, NULL);
    return ready >= 0;
}

static size_t report(thal_os_poller *poller, size_t polled_count, thal_os_event *out_events)
{
    size_t count = 0;
    if (poller->alarm_ns <= thal_now_ns()) {
        poller->alarm_ns = THAL_NEVER;
        out_events[count++] = (thal_os_event){NULL, THAL_OS_READABLE};
    }
    for (size_t i = 0; i < polled_count && count < THAL_OS_MAX_EVENTS; i++) {
        const struct pollfd *polled = &poller->polled[poller->turn++ % polled_count];
        int got = polled->revents;
        if (got && polled == poller->polled)
            thal_os_waker_clear(&poller->waker);
        if (!got || polled == poller->polled || poller->interests[polled->fd].is_changed)
            continue;
        interest *wanted = &poller->interests[polled->fd];
        if ((got & POLLOUT) && (wanted->flags & THAL_OS_EDGES))
            wanted->flags &= ~(uint32_t)THAL_OS_WRITABLE;
        out_events[count++] = (thal_os_event){
            wanted->data, (got & POLLIN ? THAL_OS_READABLE : 0) |
                              (got & POLLOUT ? THAL_OS_WRITABLE : 0) |
                              (got & (POLLHUP | POLLERR | POLLNVAL) ? THAL_OS_CLOSED : 0)};
    }
    return count;
}

size_t thal_os_poller_wait(thal_os_poller *poller, thal_os_event out_events[THAL_OS_MAX_EVENTS],
                           int timeout_ms)
{
    uint64_t end_ns = timeout_ms < 0
                          ? THAL_NEVER
                          : thal_deadline(thal_now_ns(), (uint64_t)timeout_ms, THAL_NS_PER_MS);
    size_t count = 0;
    pthread_mutex_lock(&poller->lock);
    for (bool again = true; again;) {
        size_t polled_count = copy_interests(poller);
        uint64_t deadline_ns = THAL_MIN(end_ns, poller->alarm_ns);
        poller->is_waiting = true;
        pthread_mutex_unlock(&poller->lock);
        again = polled_count && poll_until(poller->polled, polled_count, deadline_ns);
        pthread_mutex_lock(&poller->lock);
        poller->is_waiting = false;
        count = report(poller, polled_count, out_events);
        again = again && !count && thal_now_ns() < end_ns;
    }
    pthread_mutex_unlock(&poller->lock);
    return count;
}
