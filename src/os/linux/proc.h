#ifndef THAL_OS_LINUX_PROC_H
#define THAL_OS_LINUX_PROC_H

#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Files in /proc report no size, and all that we need stands at their start. "" on failure. */
static inline void thal_proc_read(const char *path, char *out_text, size_t size)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t count = fd < 0 ? 0 : read(fd, out_text, size - 1);
    out_text[count < 0 ? 0 : count] = '\0';
    if (fd >= 0)
        close(fd);
}

/* The number after `key`, or 0. */
static inline uint64_t thal_proc_figure(const char *text, const char *key)
{
    const char *line = strstr(text, key);
    return line ? strtoull(line + strlen(key), NULL, 10) : 0;
}

#endif
