#include "os/os.h"

#include "base/clock.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

struct thal_os_poller {
    int epoll_fd;
    int timer_fd;
};

static int control(thal_os_poller *poller, int operation, int fd, uint32_t flags, void *data)
{
    struct epoll_event event = {.events = (flags & THAL_OS_READABLE ? EPOLLIN : 0) |
                                          (flags & THAL_OS_WRITABLE ? EPOLLOUT : 0) |
                                          (flags & THAL_OS_EDGES ? EPOLLET | EPOLLRDHUP : 0),
                                .data.ptr = data};
    return epoll_ctl(poller->epoll_fd, operation, fd, &event);
}

thal_os_poller *thal_os_poller_create(void)
{
    thal_os_poller *poller = malloc(sizeof *poller);
    if (!poller)
        return NULL;
    poller->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    poller->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (poller->epoll_fd >= 0 && poller->timer_fd >= 0 &&
        thal_os_poller_add(poller, poller->timer_fd, THAL_OS_READABLE | THAL_OS_EDGES, NULL) == 0)
        return poller;
    int error = errno;
    thal_os_poller_destroy(poller);
    errno = error;
    return NULL;
}

void thal_os_poller_destroy(thal_os_poller *poller)
{
    if (!poller)
        return;
    if (poller->epoll_fd >= 0)
        close(poller->epoll_fd);
    if (poller->timer_fd >= 0)
        close(poller->timer_fd);
    free(poller);
}

int thal_os_poller_descriptor(const thal_os_poller *poller)
{
    return poller->epoll_fd;
}

int thal_os_poller_add(thal_os_poller *poller, int fd, uint32_t flags, void *data)
{
    return control(poller, EPOLL_CTL_ADD, fd, flags, data);
}

void thal_os_poller_change(thal_os_poller *poller, int fd, uint32_t flags, void *data)
{
    control(poller, EPOLL_CTL_MOD, fd, flags, data);
}

void thal_os_poller_remove(thal_os_poller *poller, int fd)
{
    control(poller, EPOLL_CTL_DEL, fd, 0, NULL);
}

void thal_os_poller_alarm(thal_os_poller *poller, uint64_t deadline_ns)
{
    /* A time of 0 would stop the timer. */
    uint64_t ns = deadline_ns ? deadline_ns : 1;
    struct itimerspec time = {
        .it_value = {(time_t)(ns / THAL_NS_PER_S), (long)(ns % THAL_NS_PER_S)}};
    timerfd_settime(poller->timer_fd, TFD_TIMER_ABSTIME, &time, NULL);
}

size_t thal_os_poller_wait(thal_os_poller *poller, thal_os_event out_events[THAL_OS_MAX_EVENTS],
                           int timeout_ms)
{
    struct epoll_event events[THAL_OS_MAX_EVENTS];
    int count = epoll_wait(poller->epoll_fd, events, THAL_OS_MAX_EVENTS, timeout_ms);
    for (int i = 0; i < count; i++) {
        uint32_t got = events[i].events;
        out_events[i] = (thal_os_event){
            events[i].data.ptr,
            (got & EPOLLIN ? THAL_OS_READABLE : 0) | (got & EPOLLOUT ? THAL_OS_WRITABLE : 0) |
                (got & (EPOLLRDHUP | EPOLLHUP | EPOLLERR) ? THAL_OS_CLOSED : 0)};
    }
    return count < 0 ? 0 : (size_t)count;
}
