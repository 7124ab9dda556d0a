/* What a worker and its children print. It goes through pipes that the server always empties, so a
 * full disk or an unread log can neither fail nor stop the model. The server passes it on to its
 * own standard streams, which drop what their files do not take. Not thread-safe. */
#ifndef THAL_PYTHON_OUTPUT_H
#define THAL_PYTHON_OUTPUT_H

#include <stdbool.h>

typedef struct python_output {
    /* Reading ends, or -1. If the server's two streams are one file, both of the worker's use
     * `errors`, which keeps them in order. */
    int standard;
    int errors;
    bool is_used; /* The worker has printed something. */
} python_output;

/* Gives the writing ends for the caller to close, each -1 if there is none. Returns 0 or an errno;
 * close it either way. */
int output_open(python_output *output, int *out_standard, int *out_errors);
void output_close(python_output *output);

/* Passes on what has been printed by now. */
void output_pass_on(python_output *output);

#endif
