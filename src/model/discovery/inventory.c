#include "model/discovery/inventory.h"

#include "base/checked.h"
#include "model/discovery/plugin.h"
#include "model/discovery/python_search.h"
#include "os/file.h"
#include "os/os.h"

#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

static thal_status add(thal_inventory *self, thal_inventory_row row)
{
    thal_inventory_row *rows = thal_arena_grow(&self->arena, self->rows, self->count, sizeof row);
    if (!rows || !row.place)
        return thal_fail_memory();
    rows[self->count++] = row;
    self->rows = rows;
    return THAL_OK;
}

/* pip leaves NAME-VERSION.dist-info beside a package, and conda NAME-VERSION-BUILD.json in
 * PREFIX/conda-meta. This takes the nearest above `path`. */
static const char *recorded_version(thal_arena *arena, const char *names, const char *path)
{
    char *folder = thal_arena_string(arena, path);
    const char *pattern = thal_arena_printf(arena, "{,conda-meta/}%s-[0-9]*", names);
    for (char *slash; folder && pattern && (slash = strrchr(folder, '/'));) {
        char record[PATH_MAX];
        *slash = '\0';
        if (!thal_glob_first(folder, pattern, record))
            continue;
        const char *version = strchr(thal_path_basename(record), '-') + 1;
        size_t length = strcspn(version, "-");
        const char *suffix = memrchr(version, '.', length);
        if (suffix && (!strcmp(suffix, ".dist-info") || !strcmp(suffix, ".egg-info")))
            length = (size_t)(suffix - version);
        const char *copy = thal_arena_copy(arena, version, length);
        return copy ? copy : "unknown";
    }
    return "unknown";
}

static thal_status add_package(thal_inventory *self, thal_inventory_row row)
{
    char path[PATH_MAX];
    thal_text place = {0};
    if (thal_python_find_file(self->packages, row.framework->in_wheel, path)) {
        row.version = recorded_version(&self->arena, row.framework->metadata, path);
        thal_text_add(&place, path);
    } else {
        row.version = "missing";
        thal_library_explain_install(self->runtime, self->packages, row.framework, &place);
    }
    row.place = thal_arena_string(&self->arena, thal_text_string(&place));
    thal_text_deinit(&place);
    return add(self, row);
}

static thal_status add_python(thal_inventory *self)
{
    thal_arena *arena = &self->arena;
    thal_python_search *search = THAL_ARENA_NEW(arena, thal_python_search, 1);
    if (!search)
        return thal_fail_memory();
    const char *name = thal_runtime_setting(self->runtime, "python", "interpreter");
    const thal_python_candidate *fit = NULL;
    if (name && *name)
        thal_python_examine(name, "", environ, &search->tried[0]);
    else
        fit = thal_python_search_default(search);
    const thal_python_candidate *it = fit ? fit : &search->tried[0];
    thal_inventory_row row = {.backend = "python", .title = "Python", .place = it->path};
    if (it->verdict == THAL_PYTHON_FITS) {
        row.version = thal_arena_printf(arena, "%d.%d", it->major, it->minor);
    } else {
        row.version = "missing";
        row.place = it->verdict == THAL_PYTHON_NO_NUMPY
                        ? thal_arena_printf(arena, "run: %s -m pip install numpy", it->path)
                        : thal_arena_printf(arena, "%s %s; name another with --python", it->path,
                                            it->problem);
    }
    return row.version ? add(self, row) : thal_fail_memory();
}

static thal_status add_backend(thal_inventory *self, const char *directory, const char *name)
{
    thal_arena *arena = &self->arena;
    const char *plugin = thal_arena_printf(arena, "%s/%s/libthalassa_%s.so", directory, name, name);
    const char *script = thal_arena_printf(arena, "%s/%s/model.py", directory, name);
    if (!plugin || !script)
        return thal_fail_memory();
    bool is_native = thal_path_exists(plugin);
    if (!is_native && !thal_path_exists(script))
        return THAL_OK;
    if (strcmp(name, "python") == 0)
        return add_python(self);

    size_t count_before = self->count;
    bool opens_library = false;
    for (size_t i = 0; thal_framework_at(i); i++) {
        const thal_framework *it = thal_framework_at(i);
        thal_inventory_row row = {
            .backend = name, .title = it->title, .place = "", .framework = it};
        if (strcmp(it->backend, name) != 0)
            continue;
        opens_library |= it->file_name != NULL;
        THAL_TRY(it->file_name ? add(self, row) : add_package(self, row));
    }
    if (is_native && !opens_library)
        return add(self,
                   (thal_inventory_row){.backend = name, .title = "plug-in", .place = plugin});
    if (self->count == count_before)
        return add(self, (thal_inventory_row){
                             .backend = name, .title = "script", .version = "-", .place = script});
    return THAL_OK;
}

static bool is_listed(const thal_inventory *self, const char *backend)
{
    for (size_t i = 0; i < self->count; i++) {
        if (strcmp(self->rows[i].backend, backend) == 0)
            return true;
    }
    return false;
}

thal_status thal_inventory_take(thal_inventory *inventory, const thal_runtime *runtime)
{
    thal_arena *arena = &inventory->arena;
    inventory->runtime = runtime;
    inventory->packages = THAL_ARENA_NEW(arena, thal_python_packages, 1);
    if (!inventory->packages)
        return thal_fail_memory();
    thal_library_find_packages(runtime, inventory->packages);
    const char *directories[] = {runtime->backend_directory,
                                 thal_path_in_prefix(arena, THAL_BUILT_IN_BACKENDS)};
    for (size_t i = 0; i < THAL_COUNT(directories); i++) {
        const char **names = NULL;
        size_t count = 0;
        if (directories[i])
            THAL_TRY(thal_directory_list(arena, directories[i], &names, &count));
        for (size_t j = 0; j < count; j++) {
            if (!is_listed(inventory, names[j]))
                THAL_TRY(add_backend(inventory, directories[i], names[j]));
        }
    }
    return THAL_OK;
}

static thal_status open_framework(thal_inventory *self, thal_inventory_row *row)
{
    const thal_framework *it = row->framework;
    thal_library library;
    THAL_TRY(thal_library_open(self->runtime, it->backend, it->file_name, &library));
    row->place = library.path;
    if (!it->read_version) {
        row->version = recorded_version(&self->arena, it->metadata, library.path);
        return THAL_OK;
    }
    thal_text version = {0};
    it->read_version(dlsym(library.handle, it->symbol), &version);
    row->version = thal_arena_string(&self->arena, thal_text_string(&version));
    thal_text_deinit(&version);
    return THAL_OK;
}

thal_status thal_inventory_open(thal_inventory *inventory, thal_inventory_row *row)
{
    thal_backend backend;
    row->version = "-";
    thal_status status =
        row->framework ? open_framework(inventory, row) : thal_plugin_read(row->place, &backend);
    if (status) {
        row->version = thal_status_code(status) == THAL_NOT_FOUND ? "missing" : "broken";
        row->place = thal_arena_string(&inventory->arena, thal_status_message(status));
        thal_status_free(status);
    }
    return row->version && row->place ? THAL_OK : thal_fail_memory();
}
