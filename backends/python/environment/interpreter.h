/* Chooses the Python that runs a model, and the environment that it gets. */
#ifndef THAL_PYTHON_INTERPRETER_H
#define THAL_PYTHON_INTERPRETER_H

#include <thalassa/backend.h>

typedef struct python_interpreter {
    char *path;         /* Absolute, with links left as they are: a venv's python is one. */
    char **environment; /* The server's, adjusted for this interpreter. Ends with NULL. */
    int lease;          /* A descriptor that keeps its unpacked archive in the cache, or 0. */
} python_interpreter;

/* Logs the choice. Blocks, perhaps to unpack an archive. Call it during `load`, for any number of
 * models at once. On failure there is nothing to deinit. */
thal_status python_interpreter_find(const thal_host *host, thal_model *model,
                                    python_interpreter *out_interpreter);

/* Accepts a zeroed one. */
void python_interpreter_deinit(python_interpreter *interpreter);

#endif
