#include "base/io.h"
#include "base/os.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* Held from making a descriptor until it is marked close-on-exec, and while starting a program. */
// NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables): as global as descriptors are.
static pthread_mutex_t unmarked = PTHREAD_MUTEX_INITIALIZER;

/* Marks the descriptors of a call that gave `result`, and releases the lock. */
static int mark(int result, const int *fds, size_t count, int status_flags)
{
    int error = errno;
    for (size_t i = 0; result >= 0 && i < count; i++) {
        fcntl(fds[i], F_SETFD, FD_CLOEXEC);
        fcntl(fds[i], F_SETFL, status_flags);
    }
    pthread_mutex_unlock(&unmarked);
    errno = error;
    return result;
}

int thal_os_socket(int family)
{
    pthread_mutex_lock(&unmarked);
    int fd = socket(family, SOCK_STREAM, 0);
    return mark(fd, &fd, 1, O_NONBLOCK);
}

int thal_os_accept(int listener)
{
    pthread_mutex_lock(&unmarked);
    int fd = accept(listener, NULL, NULL);
    return mark(fd, &fd, 1, O_NONBLOCK);
}

int thal_os_socket_pair(int out_fds[2])
{
    pthread_mutex_lock(&unmarked);
    return mark(socketpair(AF_UNIX, SOCK_STREAM, 0, out_fds), out_fds, 2, 0);
}

int thal_os_pipe(int out_fds[2])
{
    pthread_mutex_lock(&unmarked);
    return mark(pipe(out_fds), out_fds, 2, 0);
}

/* Not shm_open: POSIX does not let its objects be read, written or grown as files are. */
int thal_os_anonymous_file(const char *name, off_t size)
{
    const char *folder = getenv("TMPDIR");
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s-XXXXXX", folder && folder[0] ? folder : "/tmp", name) >=
        (int)sizeof path) {
        errno = ENAMETOOLONG;
        return -1;
    }
    pthread_mutex_lock(&unmarked);
    int fd = mkstemp(path);
    if (mark(fd, &fd, 1, 0) < 0 || (unlink(path) == 0 && ftruncate(fd, size) == 0))
        return fd;
    int error = errno;
    close(fd);
    errno = error;
    return -1;
}

void thal_os_drop_pages(int fd, uint64_t offset, uint64_t size)
{
    (void)fd;
    (void)offset;
    (void)size;
}

int thal_os_copy_file(int from, int to)
{
    char bytes[65536];
    ssize_t size;
    while ((size = read(from, bytes, sizeof bytes)) > 0) {
        if (thal_write_all(to, bytes, (size_t)size) != 0)
            return -1;
    }
    return (int)size;
}

bool thal_os_clone_file(int from, int to)
{
    (void)from;
    (void)to;
    return false;
}

void thal_os_sync_files(int fd)
{
    (void)fd;
    sync();
}

int thal_os_waker_init(thal_os_waker *waker)
{
    int fds[2];
    pthread_mutex_lock(&unmarked);
    int result = mark(pipe(fds), fds, 2, O_NONBLOCK);
    *waker = result < 0 ? (thal_os_waker){-1, -1} : (thal_os_waker){fds[0], fds[1]};
    return result;
}

void thal_os_waker_deinit(thal_os_waker *waker)
{
    if (waker->fd >= 0) {
        close(waker->fd);
        close(waker->write_fd);
    }
}

void thal_os_waker_wake(const thal_os_waker *waker)
{
    (void)!write(waker->write_fd, "", 1); /* A full pipe is readable already. */
}

void thal_os_waker_clear(const thal_os_waker *waker)
{
    char bytes[512];
    while (read(waker->fd, bytes, sizeof bytes) == (ssize_t)sizeof bytes)
        continue;
}

int thal_os_spawn(pid_t *out_pid, const char *program, const posix_spawn_file_actions_t *actions,
                  const posix_spawnattr_t *attributes, char *const *arguments,
                  char *const *environment)
{
    pthread_mutex_lock(&unmarked);
    int error = posix_spawnp(out_pid, program, actions, attributes, arguments, environment);
    pthread_mutex_unlock(&unmarked);
    return error;
}
