/* Writes that continue after short writes and signals, and the message for an errno. The writers
 * block, and return 0 or the errno of the write that failed. */
#ifndef THAL_IO_H
#define THAL_IO_H

#include <errno.h>
#include <limits.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

/* *out_done says how far it got. */
static inline int thal_write_counting(int fd, const void *bytes, size_t size, size_t *out_done)
{
    for (*out_done = 0; *out_done < size;) {
        ssize_t count = write(fd, (const char *)bytes + *out_done, size - *out_done);
        if (count >= 0)
            *out_done += (size_t)count;
        else if (errno != EINTR)
            return errno;
    }
    return 0;
}

static inline int thal_write_all(int fd, const void *bytes, size_t size)
{
    size_t done;
    return thal_write_counting(fd, bytes, size, &done);
}

static inline int thal_write_all_at(int fd, const void *bytes, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = pwrite(fd, (const char *)bytes + done, size - done, (off_t)(offset + done));
        if (count >= 0)
            done += (size_t)count;
        else if (errno != EINTR)
            return errno;
    }
    return 0;
}

/* How much of `text` to write next: whole lines. A pipe keeps a write of up to PIPE_BUF in one
 * piece, so nobody else's output lands inside a line. */
static inline size_t thal_line_piece_size(const char *text, size_t size)
{
    if (size <= PIPE_BUF)
        return size;
    for (size_t end = PIPE_BUF; end; end--) {
        if (text[end - 1] == '\n')
            return end;
    }
    const char *newline = memchr(text + PIPE_BUF, '\n', size - PIPE_BUF);
    return newline ? (size_t)(newline - text) + 1 : size;
}

/* The message for an errno, which may lie in `buffer`. */
static inline const char *thal_errno_text(int error, char *buffer, size_t size)
{
    return strerror_r(error, buffer, size);
}

#endif
