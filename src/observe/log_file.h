/* A file, pipe or terminal that takes lines without ever making the caller wait. What cannot be
 * written at once is queued for a thread of the file's own. What does not fit the queue, or cannot
 * be written, is dropped and counted.
 * Threading: thread-safe.
 * Ownership: a log file stays open until the process exits, since any thread may have last words.
 */
#ifndef THAL_OBSERVE_LOG_FILE_H
#define THAL_OBSERVE_LOG_FILE_H

#include "base/status.h"
#include "base/text.h"

typedef struct thal_log_file thal_log_file;

/* The strings are constants, except for `path`, which is copied. */
typedef struct thal_log_file_options {
    const char *path; /* Appended to. If it is NULL, `fd` is duplicated. */
    int fd;
    const char *thread_name;
    const char *title; /* "the access log", for messages. */
    const char *flag;  /* What named it. */
    uint64_t delay_ms; /* How long lines may gather, to save system calls. */
    /* Optional. Appends the line that stands in the file for `count` dropped ones. */
    void (*describe_gap)(thal_text *out_line, size_t count);
    /* Optional. Takes a status, to tell of elsewhere: that lines are being lost, or how many were,
     * unless the file itself has said so. */
    void (*complain)(thal_status status);
} thal_log_file_options;

/* A FIFO is opened without waiting for its reader. */
THAL_MUST_USE thal_status thal_log_file_open(const thal_log_file_options *options,
                                             thal_log_file **out_file);

/* A line that starts with a space counts as part of the one before. */
void thal_log_file_add(thal_log_file *file, const char *text, size_t size);

/* Opens each file's path anew, for lines that are added from now on. If that fails, it logs why and
 * returns false, and the old file stays in use. Blocks. */
bool thal_log_files_reopen(void);

/* Waits until every queue is empty, but not past the deadline, nor for a file that takes nothing
 * for two seconds. Async-signal-safe. */
void thal_log_files_flush(uint64_t deadline_ns);

/* Before an exit: flushes, and complains of lost lines that have not been reported. */
void thal_log_files_finish(uint64_t deadline_ns);

#endif
