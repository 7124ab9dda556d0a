/* Finds the default Python and its site-packages. It depends on libc alone.
 * Every function blocks, keeps no state, and may run on any thread. */
#ifndef THAL_MODEL_DISCOVERY_PYTHON_SEARCH_H
#define THAL_MODEL_DISCOVERY_PYTHON_SEARCH_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

#define THAL_PYTHON_OLDEST_MINOR 9
#define THAL_PYTHON_CANDIDATE_COUNT 5

typedef enum thal_python_verdict {
    THAL_PYTHON_MISSING,
    THAL_PYTHON_BROKEN,
    THAL_PYTHON_TOO_OLD,
    THAL_PYTHON_NO_NUMPY,
    THAL_PYTHON_FITS,
} thal_python_verdict;

typedef struct thal_python_candidate {
    const char *origin;  /* Where the name came from, as a phrase such as "from VIRTUAL_ENV". */
    char path[PATH_MAX]; /* Absolute, links kept, unless it is missing. */
    thal_python_verdict verdict;
    char problem[256];            /* Unless it fits: a phrase such as "has no NumPy". */
    int major, minor;             /* If it is not missing or broken. */
    char site_packages[PATH_MAX]; /* If it fits: the folder that holds NumPy. */
} thal_python_candidate;

typedef struct thal_python_search {
    thal_python_candidate tried[THAL_PYTHON_CANDIDATE_COUNT];
    size_t count;
} thal_python_search;

/* Judges `name`: an interpreter, a command on PATH, or an environment's folder. An ordinary venv
 * or conda environment is judged by its files; anything else is run, with `environment`. */
void thal_python_examine(const char *name, const char *origin, char *const *environment,
                         thal_python_candidate *out_candidate);

/* The first candidate that fits, which is the last one tried, or NULL. */
const thal_python_candidate *thal_python_search_default(thal_python_search *out_search);

typedef struct thal_python_name {
    const char *name;
    const char *origin;
} thal_python_name;

/* What the default search tries, in order. The names may point into the struct. */
typedef struct thal_python_defaults {
    thal_python_name names[THAL_PYTHON_CANDIDATE_COUNT];
    size_t count;
    char installed[PATH_MAX];
    char built[PATH_MAX];
} thal_python_defaults;
void thal_python_list_defaults(thal_python_defaults *out_defaults);

/* The absolute path, links kept, of the interpreter that `name` stands for. */
bool thal_python_locate(const char *name, char out_path[PATH_MAX]);

/* Makes PREFIX/bin/NAME into PREFIX. False if it has too few slashes. */
bool thal_python_cut_to_prefix(char *path);

/* Whether `folder`/`name` exists. */
bool thal_python_folder_has(const char *folder, const char *name);

#endif
