#include "model/discovery/library.h"

#include "base/checked.h"
#include "base/log.h"
#include "model/discovery/python_search.h"
#include "os/file.h"
#include "os/installed.h"
#include "os/os.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    OPEN_FLAGS = RTLD_LAZY | RTLD_LOCAL,
    MAX_SIBLINGS = 16,
    MAX_SIBLING_DEPTH = 4,
};

typedef struct search {
    const thal_runtime *runtime;
    const char *backend;
    const char *file_name;
    const thal_framework *framework; /* NULL for a library that the table does not have. */
    const char *title;
    thal_arena arena;
    const char *problem; /* Why the last library that was found is of no use. */
    thal_library *result;
} search;

static void note_problem(search *self, const char *problem)
{
    self->problem = problem ? problem : "the server is out of memory";
}

/* The library that the loader's `error` says `path` lacks, if it lies beside it or is ours. */
static const char *find_sibling(thal_arena *arena, const char *path, const char *error)
{
    const char *end = error ? strstr(error, ": cannot open shared object file") : NULL;
    const char *name = end ? thal_arena_copy(arena, error, (size_t)(end - error)) : NULL;
    if (!name || strchr(name, '/') || !strchr(path, '/'))
        return NULL;
    int folder_length = (int)(thal_path_basename(path) - path);
    const char *beside = thal_arena_printf(arena, "%.*s%s", folder_length, path, name);
    return beside && thal_path_exists(beside) ? beside : thal_installed_find_library(arena, name);
}

/* A wheel's library may count on its Python package to load its siblings first, or on the system
 * for OpenMP. Once a library is loaded, the loader matches later needs against its name. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static void *open_with_siblings(search *self, const char *path, int depth)
{
    for (int i = 0; i < MAX_SIBLINGS; i++) {
        void *handle = dlopen(path, OPEN_FLAGS);
        if (handle)
            return handle;
        note_problem(self, thal_arena_string(&self->arena, dlerror()));
        const char *sibling = find_sibling(&self->arena, path, self->problem);
        if (!sibling || depth == MAX_SIBLING_DEPTH || !open_with_siblings(self, sibling, depth + 1))
            break;
    }
    return NULL;
}

/* False unless `path` lies in a conda environment and will bring that one's libprotobuf. */
static bool find_protobuf(const search *self, const char *path, char out_path[PATH_MAX])
{
    char prefix[PATH_MAX];
    return self->framework && self->framework->uses_protobuf && strchr(path, '/') &&
           realpath(path, prefix) && thal_python_cut_to_prefix(prefix) &&
           thal_python_folder_has(prefix, "conda-meta") &&
           thal_glob_first(prefix, "lib/libprotobuf.so.*", out_path);
}

/* Two releases of libprotobuf crash a process, even with RTLD_LOCAL: the loader merges their parse
 * tables, which are GNU unique symbols. OpenVINO opens its own only when it reads certain files, so
 * we go by what each runtime may bring, and not by what is loaded. */
static void *open_unless_clashing(search *self, const char *path)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static char in_use[PATH_MAX]; /* Like the loader's state, it lasts as long as the process. */
    char protobuf[PATH_MAX];
    if (!find_protobuf(self, path, protobuf))
        return open_with_siblings(self, path, 0);

    void *handle = NULL;
    pthread_mutex_lock(&lock);
    if (*in_use && strcmp(thal_path_basename(in_use), thal_path_basename(protobuf)) != 0)
        note_problem(self, thal_arena_printf(&self->arena,
                                             "it needs %s, which cannot share a process with %s; "
                                             "install both runtimes into one conda environment, or "
                                             "take one from its wheel",
                                             protobuf, in_use));
    else if ((handle = open_with_siblings(self, path, 0)))
        memcpy(in_use, protobuf, sizeof in_use);
    pthread_mutex_unlock(&lock);
    return handle;
}

static bool try_path(search *self, const char *path, const char *origin)
{
    void *loaded = dlopen(path, OPEN_FLAGS | RTLD_NOLOAD);
    void *handle = loaded ? loaded : open_unless_clashing(self, path);
    if (!handle)
        return false;
    if (self->framework && !dlsym(handle, self->framework->symbol)) {
        note_problem(self, thal_arena_printf(&self->arena, "%s is not %s", path, self->title));
        return false;
    }
    *self->result = (thal_library){.handle = handle, .path = thal_os_library_path(handle)};
    thal_log(loaded ? THAL_LOG_VERBOSE : THAL_LOG_INFO, "Opened %s %s (%s)", self->title,
             self->result->path, origin);
    return true;
}

/* A library that does not open must not hide a later one that does. Its error goes in `broken`. */
static bool try_found(search *self, const char *path, const char *origin, thal_text *broken)
{
    if (!path || try_path(self, path, origin))
        return path != NULL;
    thal_text_printf(broken, "%s does not open (%s); ", path, self->problem);
    return false;
}

static bool try_python(search *self, const thal_python_packages *packages, thal_text *broken)
{
    char path[PATH_MAX];
    if (thal_python_find_file(packages, self->framework->in_wheel, path) &&
        try_found(self, path, "from its wheel", broken))
        return true;
    /* conda keeps the library apart from its Python package, and may add a version to its name. */
    const char *in_conda = thal_arena_printf(&self->arena, "lib/%s*", self->file_name);
    return in_conda && thal_python_folder_has(packages->prefix, "conda-meta") &&
           thal_glob_first(packages->prefix, in_conda, path) &&
           try_found(self, path, "from the conda environment", broken);
}

static bool shares_backend(const thal_framework *framework)
{
    for (size_t i = 0; framework && thal_framework_at(i); i++) {
        const thal_framework *other = thal_framework_at(i);
        if (other != framework && other->file_name && !strcmp(other->backend, framework->backend))
            return true;
    }
    return false;
}

static const char *key_of(const search *self)
{
    return shares_backend(self->framework) ? self->framework->name : "library";
}

static thal_status fail_missing(const search *self, const thal_python_packages *packages,
                                const char *broken)
{
    thal_text text = {0};
    if (*broken)
        thal_text_add(&text, broken);
    else
        thal_text_printf(&text, "%s is not installed; ", self->title);
    thal_text_printf(&text, "name its library with --backend-config=%s,%s=PATH, or ", self->backend,
                     key_of(self));
    if (self->framework)
        thal_library_explain_install(self->runtime, packages, self->framework, &text);
    else
        thal_text_printf(&text, "install it (%s)", self->problem);
    thal_status status =
        thal_fail(*broken ? THAL_UNAVAILABLE : THAL_NOT_FOUND, "%s", thal_text_string(&text));
    thal_text_deinit(&text);
    return status;
}

static thal_status open_unconfigured(search *self)
{
    thal_python_packages *packages = THAL_ARENA_NEW(&self->arena, thal_python_packages, 1);
    if (!packages)
        return thal_fail_memory();
    if (self->framework)
        thal_library_find_packages(self->runtime, packages);
    thal_text broken = {0};
    bool opened = (self->framework && try_python(self, packages, &broken)) ||
                  try_found(self, thal_installed_find_library(&self->arena, self->file_name),
                            "installed with the server", &broken) ||
                  try_path(self, self->file_name, "from the system");
    if (opened && broken.size)
        thal_log(THAL_LOG_WARNING, "%susing %s", thal_text_string(&broken), self->result->path);
    thal_status status = opened ? THAL_OK : fail_missing(self, packages, thal_text_string(&broken));
    thal_text_deinit(&broken);
    return status;
}

static thal_status open_library(search *self)
{
    const char *keys[] = {self->framework ? self->framework->name : "library", "library"};
    for (size_t i = 0; i < THAL_COUNT(keys); i++) {
        const char *path = thal_runtime_setting(self->runtime, self->backend, keys[i]);
        if (!path || !*path)
            continue;
        if (try_path(self, path, "from --backend-config"))
            return THAL_OK;
        /* In a backend with two runtimes, "library" may well be the other one. */
        bool is_open = dlopen(path, OPEN_FLAGS | RTLD_NOLOAD) != NULL;
        if (i == 0 || !is_open || !shares_backend(self->framework))
            return thal_fail(THAL_UNAVAILABLE,
                             "cannot open %s (%s); correct --backend-config=%s,%s=PATH, or leave "
                             "it out",
                             self->title, self->problem, self->backend, keys[i]);
    }
    return open_unconfigured(self);
}

thal_status thal_library_open(const thal_runtime *runtime, const char *backend,
                              const char *file_name, thal_library *out_library)
{
    *out_library = (thal_library){0};
    const thal_framework *framework = thal_framework_of_library(file_name);
    search self = {
        .runtime = runtime,
        .backend = backend,
        .file_name = file_name,
        .framework = framework,
        .title = framework ? framework->title : file_name,
        .result = out_library,
    };
    thal_status status = open_library(&self);
    thal_arena_deinit(&self.arena);
    return status;
}

static const char *named_python(const thal_runtime *runtime)
{
    const char *name = thal_runtime_setting(runtime, "python", "interpreter");
    return name && *name ? name : NULL;
}

void thal_library_find_packages(const thal_runtime *runtime, thal_python_packages *out_packages)
{
    thal_python_find_packages(named_python(runtime), out_packages);
}

void thal_library_explain_install(const thal_runtime *runtime, const thal_python_packages *packages,
                                  const thal_framework *framework, thal_text *out_text)
{
    const char *python = packages->interpreter;
    if (!*python && named_python(runtime))
        thal_text_printf(out_text, "correct --python, since '%s' is not a Python, and ",
                         named_python(runtime));
    else if (!*python)
        thal_text_add(out_text, "install Python and ");
    const char *quote = strchr(python, ' ') ? "'" : "";
    thal_text_printf(out_text, "run: %s%s%s -m pip install %s", quote, *python ? python : "python3",
                     quote, framework->package);
}
