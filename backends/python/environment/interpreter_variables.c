#include "interpreter_variables.h"

#include "model/discovery/python_search.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    ADDED_COUNT = 3
};

static bool activation_replaces(const char *entry)
{
    static const char *const starts[] = {
        "PATH=",         "LD_LIBRARY_PATH=",    "PYTHONHOME=",        "VIRTUAL_ENV=",
        "CONDA_PREFIX=", "VIRTUAL_ENV_PROMPT=", "CONDA_DEFAULT_ENV=",
    };
    for (size_t i = 0; i < sizeof starts / sizeof *starts; i++) {
        if (strncmp(entry, starts[i], strlen(starts[i])) == 0)
            return true;
    }
    return false;
}

/* NAME=`prefix``folder`:`rest`. An empty rest gets no colon, which would add the working folder. */
static char *make_entry(const char *name, const char *prefix, const char *folder, const char *rest)
{
    char *entry;
    bool more = rest && rest[0];
    if (asprintf(&entry, "%s=%s%s%s%s", name, prefix, folder, more ? ":" : "", more ? rest : "") <
        0)
        return NULL;
    return entry;
}

static bool activate(const char *prefix, char *out_entries[ADDED_COUNT])
{
    const char *path = getenv("PATH");
    const char *kind =
        thal_python_folder_has(prefix, "pyvenv.cfg") ? "VIRTUAL_ENV" : "CONDA_PREFIX";
    out_entries[0] = make_entry(kind, prefix, "", NULL);
    if (out_entries[0])
        out_entries[1] = make_entry("PATH", prefix, "/bin", path ? path : "/usr/bin:/bin");
    if (out_entries[1])
        out_entries[2] = make_entry("LD_LIBRARY_PATH", prefix, "/lib", getenv("LD_LIBRARY_PATH"));
    return out_entries[2] != NULL;
}

char **python_variables_create(const char *prefix)
{
    size_t total = 0;
    while (environ[total])
        total++;
    char **variables = (char **)calloc(total + ADDED_COUNT + 1, sizeof *variables);
    size_t count = 0;
    bool complete = variables != NULL;
    for (size_t i = 0; i < total && complete; i++) {
        if (prefix && activation_replaces(environ[i]))
            continue;
        variables[count] = strdup(environ[i]);
        complete = variables[count++] != NULL;
    }
    if (complete && (!prefix || activate(prefix, variables + count)))
        return variables;
    python_variables_destroy(variables);
    return NULL;
}

void python_variables_destroy(char **variables)
{
    for (size_t i = 0; variables && variables[i]; i++)
        free(variables[i]);
    free((void *)variables);
}
