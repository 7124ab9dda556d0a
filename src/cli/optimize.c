/* `thalassa optimize` is written in Python. This chooses the interpreter, and execs it. */
#include "cli/commands.h"
#include "model/discovery/plugin.h"
#include "model/discovery/python_search.h"
#include "os/file.h"
#include "os/os.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SCRIPT THAL_BUILT_IN_BACKENDS "/python/start_optimize.py"

/* Every other flag is the script's to read. */
static const char *find_python_flag(char *const *arguments, size_t count)
{
    static const char joined[] = "--python=";
    const char *name = NULL;
    for (size_t i = 0; i < count && strcmp(arguments[i], "--") != 0; i++) {
        if (strncmp(arguments[i], joined, sizeof joined - 1) == 0)
            name = arguments[i] + sizeof joined - 1;
        else if (strcmp(arguments[i], "--python") == 0 && i + 1 < count)
            name = arguments[++i];
    }
    return name;
}

static thal_status choose_python(const char *name, thal_python_search *search,
                                 const char **out_path)
{
    const thal_python_candidate *python = search->tried;
    if (name)
        thal_python_examine(name, "from --python", environ, search->tried);
    else
        python = thal_python_search_default(search);
    if (!python)
        return thal_fail(THAL_NOT_FOUND, "found no Python with NumPy; give --python the "
                                         "environment that has the model's framework");
    if (python->verdict != THAL_PYTHON_FITS)
        return thal_fail(THAL_INVALID_ARG,
                         "'%s' %s; give --python the environment that has the model's framework",
                         name, python->problem);
    *out_path = python->path;
    return THAL_OK;
}

/* Returns only if it fails. */
static thal_status become_python(thal_arena *arena, char *const *arguments, size_t count)
{
    thal_python_search *search = THAL_ARENA_NEW(arena, thal_python_search, 1);
    const char **words = THAL_ARENA_NEW(arena, const char *, count + 4);
    char *binary = THAL_ARENA_NEW(arena, char, PATH_MAX);
    const char *script = thal_path_in_prefix(arena, SCRIPT);
    if (!search || !words || !binary || !script)
        return thal_fail_memory();
    if (thal_os_program_path(binary) != 0)
        return thal_fail_errno(errno, "cannot find this program's own file");
    if (!thal_path_exists(script))
        return thal_fail(THAL_NOT_FOUND, "'%s' is missing; it comes with the Python backend",
                         script);
    THAL_TRY(choose_python(find_python_flag(arguments, count), search, &words[0]));
    words[1] = script;
    words[2] = binary;
    for (size_t i = 0; i < count; i++)
        words[3 + i] = arguments[i];
    words[3 + count] = NULL;
    execv(words[0], (char *const *)words);
    return thal_fail_errno(errno, "cannot run '%s'", words[0]);
}

int thal_command_optimize(char *const *arguments, size_t count)
{
    thal_arena arena = {0};
    thal_status status = become_python(&arena, arguments, count);
    fprintf(stderr, "thalassa: %s\n", thal_status_message(status));
    thal_status_free(status);
    thal_arena_deinit(&arena);
    return EXIT_FAILURE;
}
