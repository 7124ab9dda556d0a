#include "os/installed.h"

#include "os/file.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>

#define SPARE_FOLDER "lib/thalassa/spare"

/* The folder's links are resolved, so that logs name the file's real place. */
static const char *find_in(thal_arena *arena, const char *folder, const char *name)
{
    char resolved[PATH_MAX];
    const char *absolute = thal_path_in_prefix(arena, folder);
    const char *path =
        absolute && realpath(absolute, resolved) ? thal_path_join(arena, resolved, name) : NULL;
    return path && thal_path_exists(path) ? path : NULL;
}

static const char *find_preferred(thal_arena *arena, const char *name)
{
    const char *path = find_in(arena, "lib", name);
    return path ? path : find_in(arena, THAL_DEPS_LINK "/lib", name);
}

const char *thal_installed_find_library(thal_arena *arena, const char *name)
{
    const char *path = find_preferred(arena, name);
    return path ? path : find_in(arena, SPARE_FOLDER, name);
}

void *thal_installed_open_library(const char *name)
{
    thal_arena arena = {0};
    const char *paths[] = {find_preferred(&arena, name), name, find_in(&arena, SPARE_FOLDER, name)};
    void *library = NULL;
    for (size_t i = 0; i < sizeof paths / sizeof *paths && !library; i++)
        library = paths[i] ? dlopen(paths[i], RTLD_NOW | RTLD_LOCAL) : NULL;
    thal_arena_deinit(&arena);
    return library;
}
