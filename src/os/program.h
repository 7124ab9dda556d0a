/* Runs a program to its end, with no shell. It depends on libc alone. */
#ifndef THAL_OS_PROGRAM_H
#define THAL_OS_PROGRAM_H

#include <stdbool.h>

typedef struct thal_program {
    const char *const *arguments; /* Ends with NULL. A first one with no slash is sought on PATH. */
    char *const *environment;     /* Ends with NULL. */
    int input;                    /* Its standard input, or 0 for none. */
    int silence_limit_s;          /* It is killed once silent for so long; 0 for never. */
    char output[8192];            /* Out: the end of its standard output and error. */
} thal_program;

/* Blocks. True if it exits with 0; otherwise `output` says why, and is never empty. */
bool thal_program_run(thal_program *program);

/* Points into `output`. */
const char *thal_program_last_line(const thal_program *program);

#endif
