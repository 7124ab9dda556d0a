#undef _GNU_SOURCE /* It would give glibc's own strerror_r. */

#include "base/os.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

void thal_os_name_thread(pthread_t thread, const char *name)
{
    (void)thread;
    (void)name;
}

void thal_os_sharpen_timers(void)
{
}

void thal_os_trim_heap(void)
{
}

void thal_os_limit_heaps(unsigned count)
{
    (void)count;
}

void thal_os_rwlock_init(pthread_rwlock_t *lock)
{
    pthread_rwlock_init(lock, NULL);
}

bool thal_os_random(void *out_bytes, size_t size)
{
    int fd = open("/dev/urandom", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool filled = read(fd, out_bytes, size) == (ssize_t)size;
    close(fd);
    return filled;
}

const char *thal_os_reason(int error, char *buffer, size_t size)
{
    if (strerror_r(error, buffer, size) != 0)
        snprintf(buffer, size, "Unknown error %d", error);
    return buffer;
}
