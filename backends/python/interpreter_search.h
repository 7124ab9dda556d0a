/* Finds the default Python and its site-packages. Like interpreter_command.c, which it uses, it
 * depends on libc alone. Every function blocks, keeps no state, and may run on any thread. */
#ifndef THAL_PYTHON_INTERPRETER_SEARCH_H
#define THAL_PYTHON_INTERPRETER_SEARCH_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

#define PYTHON_OLDEST_MINOR 9
#define PYTHON_CANDIDATE_COUNT 5

typedef enum python_verdict {
    PYTHON_MISSING,
    PYTHON_BROKEN,
    PYTHON_TOO_OLD,
    PYTHON_NO_NUMPY,
    PYTHON_FITS,
} python_verdict;

typedef struct python_candidate {
    const char *origin;  /* Where the name came from, as a phrase such as "from VIRTUAL_ENV". */
    char path[PATH_MAX]; /* Absolute, links kept, unless it is missing. */
    python_verdict verdict;
    char problem[256];            /* Unless it fits: a phrase such as "has no NumPy". */
    int major, minor;             /* If it is not missing or broken. */
    char site_packages[PATH_MAX]; /* If it fits: the folder that holds NumPy. */
} python_candidate;

typedef struct python_search {
    python_candidate tried[PYTHON_CANDIDATE_COUNT];
    size_t count;
} python_search;

/* Judges `name`: an interpreter, a command on PATH, or an environment's folder. An ordinary venv
 * or conda environment is judged by its files; anything else is run, with `environment`. */
void python_examine(const char *name, const char *origin, char *const *environment,
                    python_candidate *out_candidate);

/* The first candidate that fits, which is the last one tried, or NULL. */
const python_candidate *python_search_default(python_search *out_search);

/* Whether `folder`/`name` exists. */
bool python_folder_has(const char *folder, const char *name);

#endif
