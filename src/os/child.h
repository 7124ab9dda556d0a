/* A long-lived child process. Neither it nor its descendants can outlive this process. It runs in a
 * process group of its own, so the terminal's Ctrl-C does not reach it. It starts with no
 * signal blocked or ignored. */
#ifndef THAL_OS_CHILD_H
#define THAL_OS_CHILD_H

#include <stddef.h>
#include <sys/types.h>

enum {
    THAL_CHILD_MAX_DESCRIPTORS = 8
};

typedef struct thal_child_options {
    const char *const *arguments; /* Ends with NULL. A first one with no slash is sought on PATH. */
    const char *const *environment; /* Ends with NULL. */
    int output;                     /* Its standard output, or 0 for ours. */
    int errors;                     /* Its standard error, or 0 to do as for `output`. */
    /* The child gets these as 3 and up. The next number is its lifeline, which it must leave open:
     * a pipe that gets it killed when this process ends. */
    const int *descriptors;
    size_t descriptor_count;
} thal_child_options;

/* A zeroed one is not running. */
typedef struct thal_child {
    pid_t pid;
    int lifeline;
} thal_child;

/* Returns 0 or an errno. Failure leaves it zeroed. */
int thal_child_start(thal_child *child, const thal_child_options *options);

/* Kills it and all that it started, if they still run, and waits for it. Returns its wait status,
 * or -1. Call it once; it leaves `child` unwritten, so other threads may still be reading that. */
int thal_child_end(const thal_child *child);

#endif
