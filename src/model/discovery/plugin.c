#include "model/discovery/plugin.h"

#include "base/checked.h"
#include "base/log.h"
#include "model/model.h"
#include "os/file.h"

#include <dlfcn.h>

static char *find_library(thal_arena *arena, const char *directory, const char *name)
{
    if (!directory)
        return NULL;
    char *path = thal_arena_printf(arena, "%s/%s/libthalassa_%s.so", directory, name, name);
    return path && thal_path_exists(path) ? path : NULL;
}

static thal_status fail_not_installed(thal_arena *arena, const char *name,
                                      const char *const *directories, size_t count)
{
    thal_text installed = {0};
    for (size_t i = 0; i < count; i++) {
        const char **names = NULL;
        size_t name_count = 0;
        if (directories[i])
            thal_status_free(thal_directory_list(arena, directories[i], &names, &name_count));
        for (size_t j = 0; j < name_count; j++) {
            if (find_library(arena, directories[i], names[j]))
                thal_text_printf(&installed, "%s%s", installed.size ? ", " : "", names[j]);
        }
    }
    thal_status status =
        thal_fail(THAL_NOT_FOUND,
                  "there is no backend '%s'; name one of those installed (%s), or give "
                  "--backend-directory a folder that holds %s/libthalassa_%s.so",
                  name, installed.size ? thal_text_string(&installed) : "none", name, name);
    thal_text_deinit(&installed);
    return status;
}

thal_status thal_plugin_read(const char *path, thal_backend *out_backend)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return thal_fail(THAL_INTERNAL, "cannot open the backend: %s", dlerror());
    const thal_backend *(*entry)(void) = NULL;
    *(void **)&entry = dlsym(library, "thal_backend_entry");
    const thal_backend *table = entry ? entry() : NULL;
    if (!table)
        return thal_fail(THAL_INVALID_ARG,
                         "'%s' is not a backend: it must export thal_backend_entry", path);
    if (table->version > THAL_BACKEND_VERSION)
        return thal_fail(THAL_UNSUPPORTED,
                         "'%s' was built for version %u of backend.h, but this server has "
                         "version %d; upgrade the server or rebuild the backend",
                         path, table->version, THAL_BACKEND_VERSION);
    *out_backend = (thal_backend){0};
    memcpy(out_backend, table, THAL_MIN(table->size, sizeof *out_backend));
    if (!out_backend->load || !out_backend->unload || !out_backend->run == !out_backend->execute)
        return thal_fail(
            THAL_INVALID_ARG,
            "'%s' must provide `size`, `load`, `unload`, and either `run` or `execute`", path);
    return THAL_OK;
}

static char *find_script(thal_arena *arena, const char *directory, const char *name,
                         const char *file)
{
    char *path = directory ? thal_arena_printf(arena, "%s/%s/%s", directory, name, file) : NULL;
    return path && thal_path_exists(path) ? path : NULL;
}

/* The Python file that `runtime` names: beside the model, or in the backend's folder. */
static thal_status find_named_script(thal_model *model, const char *file,
                                     const char *const *directories, size_t count)
{
    const thal_config *config = model->config;
    const char *script = NULL;
    for (size_t i = 0; i < count && !script; i++)
        script = find_script(&model->arena, directories[i], config->backend, file);
    const char *beside[] = {model->info.version_directory, model->info.directory};
    for (size_t i = 0; i < THAL_COUNT(beside) && !script; i++) {
        const char *path = thal_path_join(&model->arena, beside[i], file);
        script = path && thal_path_exists(path) ? path : NULL;
    }
    if (!script || !thal_path_stays_inside(file))
        return thal_config_fail(config, config->message, "runtime",
                                "runtime '%s' is in neither the folder of backend '%s' nor the "
                                "model's; put it there, or check --backend-directory",
                                file, config->backend);
    model->info.script = script;
    return THAL_OK;
}

thal_status thal_plugin_open(thal_model *model)
{
    thal_arena *arena = &model->arena;
    const char *name = model->config->backend;
    if (strchr(name, '/') || name[0] == '.')
        return thal_fail(THAL_INVALID_ARG, "backend '%s' must be a plain name, not a path", name);
    const char *directories[] = {model->runtime->backend_directory,
                                 thal_path_in_prefix(arena, THAL_BUILT_IN_BACKENDS)};
    const size_t count = THAL_COUNT(directories);

    const char *runtime = thal_pb_string(model->config->message, "runtime");
    const char *suffix = strrchr(runtime, '.');
    if (suffix && strcmp(suffix, ".py") == 0 && strcmp(name, "python") != 0)
        THAL_TRY(find_named_script(model, runtime, directories, count));
    for (size_t i = 0; i < count && !model->info.script; i++) {
        const char *path = find_library(arena, directories[i], name);
        const char *script = find_script(arena, directories[i], name, "model.py");
        thal_status status = path ? thal_plugin_read(path, &model->backend) : THAL_OK;
        bool is_native = path && !status &&
                         !(script && model->backend.declines &&
                           model->backend.declines(&model->runtime->host, model));
        if (is_native || (status && !script))
            return status;
        thal_log_status(THAL_LOG_VERBOSE, status);
        model->info.script = script;
    }
    for (size_t i = 0; i < count && model->info.script; i++) {
        const char *path = find_library(arena, directories[i], "python");
        if (path)
            return thal_plugin_read(path, &model->backend);
    }
    return fail_not_installed(arena, model->info.script ? "python" : name, directories, count);
}
