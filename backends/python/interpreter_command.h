/* Runs a program to its end, with no shell. It depends on libc alone. */
#ifndef THAL_PYTHON_INTERPRETER_COMMAND_H
#define THAL_PYTHON_INTERPRETER_COMMAND_H

#include <stdbool.h>

typedef struct python_command {
    const char *const *arguments; /* Ends with NULL. A first one with no slash is sought on PATH. */
    char *const *environment;     /* Ends with NULL. */
    int input;                    /* Its standard input, or 0 for none. */
    int silence_limit_s;          /* It is killed once silent for so long; 0 for never. */
    char output[8192];            /* Out: the end of its standard output and error. */
} python_command;

/* Blocks. True if it exits with 0; otherwise `output` says why, and is never empty. */
bool python_command_run(python_command *command);

/* Points into `output`. */
const char *python_command_last_line(const python_command *command);

#endif
