/* Finds the files that a Python has installed by searching its folders, because starting Python to
 * ask would take about as long as the server's whole start-up.
 * Every function blocks and keeps no state. */
#ifndef THAL_MODEL_DISCOVERY_PYTHON_PACKAGES_H
#define THAL_MODEL_DISCOVERY_PYTHON_PACKAGES_H

#include <limits.h>
#include <stdbool.h>

typedef struct thal_python_packages {
    char interpreter[PATH_MAX]; /* Empty if there is no Python. */
    char prefix[PATH_MAX];      /* Its environment's folder. */
    char folders[2 * PATH_MAX]; /* Where it imports packages from, in order, joined by colons. */
} thal_python_packages;

/* Finds the packages of `name`, or if that is NULL of the default Python. It starts that Python
 * only if it is a wrapper script, or a venv that inherits packages. */
void thal_python_find_packages(const char *name, thal_python_packages *out_packages);

/* The first match of the glob `pattern` below any of the folders. */
bool thal_python_find_file(const thal_python_packages *packages, const char *pattern,
                           char out_path[PATH_MAX]);

/* The first match of `pattern` below `folder`, whose own name is taken as it is. */
bool thal_glob_first(const char *folder, const char *pattern, char out_path[PATH_MAX]);

#endif
