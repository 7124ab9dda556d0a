#include "os/os.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

int thal_os_reopen_nonblocking(int fd)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
}

typedef struct diversion {
    int fd;
    pid_t pid;
    void (*receive)(const char *text, size_t size);
    FILE *stream;
} diversion;

static ssize_t write_diverted(void *cookie, const char *text, size_t size)
{
    const diversion *self = cookie;
    if (getpid() != self->pid) { /* A forked child has none of the receiver's threads. */
        ssize_t count = write(self->fd, text, size);
        return count < 0 ? 0 : count;
    }
    self->receive(text, size);
    return (ssize_t)size;
}

void thal_os_divert_stream(int fd, void (*receive)(const char *text, size_t size))
{
    static diversion both[2];
    diversion *self = &both[fd == STDERR_FILENO];
    *self = (diversion){.fd = fd, .pid = getpid(), .receive = receive};
    self->stream = fopencookie(self, "w", (cookie_io_functions_t){.write = write_diverted});
    if (!self->stream)
        return;
    setvbuf(self->stream, NULL, _IOLBF, 0);
    self->stream->_fileno = fd; /* For libraries that call fileno. */
    *(fd == STDERR_FILENO ? &stderr : &stdout) = self->stream;
}
