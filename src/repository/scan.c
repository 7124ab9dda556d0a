#include "repository/scan.h"

#include "base/checked.h"
#include "base/log.h"
#include "base/lookalike.h"
#include "os/file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef struct scanner {
    thal_arena *arena;
    thal_location *locations;
    size_t count;
    thal_log_level level; /* For what looks like a mistake. */
} scanner;

static bool parse_version(const char *name, int64_t *out_version)
{
    uint64_t number;
    if (!thal_parse_u64(name, strlen(name), &number) || number > INT64_MAX ||
        (name[0] == '0' && name[1]))
        return false;
    *out_version = (int64_t)number;
    return true;
}

static bool is_analysis(thal_arena *arena, const char *directory)
{
    const char *marker = thal_path_join(arena, directory, THAL_ANALYZE_MARKER);
    return marker && thal_path_exists(marker);
}

/* What a folder holds directly. */
typedef struct contents {
    bool config;
    const char *model_file;     /* The first that is called model.* or saved_model.pb. */
    const char *version_folder; /* The path of the first, if any. */
} contents;

static contents look_into(thal_arena *arena, const char *directory)
{
    contents found = {0};
    const char **names = NULL;
    size_t count = 0;
    thal_status_free(thal_directory_list(arena, directory, &names, &count));
    for (size_t i = 0; i < count; i++) {
        int64_t version;
        found.config |= strcmp(names[i], "config.pbtxt") == 0;
        if (!found.model_file && (strncmp(names[i], "model.", strlen("model.")) == 0 ||
                                  strcmp(names[i], "saved_model.pb") == 0))
            found.model_file = names[i];
        if (!found.version_folder && parse_version(names[i], &version)) {
            const char *path = thal_path_join(arena, directory, names[i]);
            found.version_folder = path && thal_path_is_directory(path) ? path : NULL;
        }
    }
    return found;
}

/* A repository may hold a model called "1" or "model.onnx"; that one has versions of its own. */
static bool is_model_folder(thal_arena *arena, const char *directory, contents found)
{
    if (found.config)
        return true;
    const char *inner = found.version_folder;
    if (!inner && found.model_file)
        inner = thal_path_join(arena, directory, found.model_file);
    return inner && !look_into(arena, inner).version_folder;
}

static thal_status add(scanner *scan, thal_location location)
{
    thal_location *grown =
        thal_arena_grow(scan->arena, scan->locations, scan->count, sizeof location);
    if (!grown || !location.name || !location.directory)
        return thal_fail_memory();
    grown[scan->count++] = location;
    scan->locations = grown;
    return THAL_OK;
}

static thal_status add_repository(scanner *scan, const char *path)
{
    const char **names;
    size_t count;
    THAL_TRY(thal_directory_list(scan->arena, path, &names, &count));
    size_t before = scan->count;
    for (size_t i = 0; i < count; i++) {
        const char *directory = thal_path_join(scan->arena, path, names[i]);
        if (!directory)
            return thal_fail_memory();
        if (!thal_path_exists(directory))
            thal_log(scan->level, "skipping '%s': it is a link that leads nowhere", directory);
        else if (thal_path_is_directory(directory) && !is_analysis(scan->arena, directory))
            THAL_TRY(add(scan, (thal_location){.name = names[i], .directory = directory}));
    }
    if (scan->count == before && count)
        thal_log(scan->level,
                 "'%s' holds no model folders. A repository is laid out as NAME/1/model.onnx; to "
                 "serve single files, name them: thalassa serve FILE...",
                 path);
    return THAL_OK;
}

static thal_status resolve(thal_arena *arena, const char *path, const char **out_absolute)
{
    char *resolved = realpath(path, NULL);
    if (!resolved) {
        int error = errno;
        thal_lookalike lookalike = thal_lookalike_find(path, strlen(path));
        return thal_fail_errno(error, "cannot open '%s'; check the path%s%s", path,
                               lookalike.size ? ", in which " : "", lookalike.advice);
    }
    *out_absolute = thal_arena_string(arena, resolved);
    free(resolved);
    return *out_absolute ? THAL_OK : thal_fail_memory();
}

/* The last part of the path as it was typed, so that a link gives its own name, not its target's.
 * *out_parent is what comes before it. */
static char *last_name(thal_arena *arena, const char *path, const char **out_parent)
{
    size_t end = strlen(path);
    while (end > 1 && path[end - 1] == '/')
        end--;
    size_t start = end;
    while (start && path[start - 1] != '/')
        start--;
    *out_parent = start ? thal_arena_copy(arena, path, start) : ".";
    return *out_parent ? thal_arena_copy(arena, path + start, end - start) : NULL;
}

static thal_status add_file(scanner *scan, const char *parent, const char *file_name)
{
    const char *dot = strrchr(file_name, '.');
    size_t stem = dot && dot != file_name ? (size_t)(dot - file_name) : strlen(file_name);
    thal_location location = {.name = thal_arena_copy(scan->arena, file_name, stem),
                              .flat = true,
                              .file_name = file_name};
    THAL_TRY(resolve(scan->arena, parent, &location.directory));
    if (location.name && strcmp(file_name + stem, ".bin") == 0) {
        /* A path to OpenVINO's weights means the graph beside them. */
        const char *graph =
            thal_arena_printf(scan->arena, "%s/%s.xml", location.directory, location.name);
        if (graph && thal_path_exists(graph))
            location.file_name = thal_path_basename(graph);
    }
    return add(scan, location);
}

static thal_status add_path(scanner *scan, const char *path, bool loose)
{
    const char *absolute = NULL;
    const char *parent;
    THAL_TRY(resolve(scan->arena, path, &absolute));
    const char *name = last_name(scan->arena, path, &parent);
    if (!name)
        return thal_fail_memory();
    if (!thal_path_is_directory(absolute)) {
        if (loose)
            return add_file(scan, parent, name);
        return thal_fail(THAL_INVALID_ARG,
                         "'%s' is a file, not a repository; serve it with: thalassa serve %s", path,
                         path);
    }

    contents found = look_into(scan->arena, absolute);
    if (!is_model_folder(scan->arena, absolute, found))
        return add_repository(scan, absolute);
    if (!loose) {
        thal_log(scan->level,
                 "'%s' looks like one model's folder; give --model-repository the folder above it",
                 path);
        return add_repository(scan, absolute);
    }
    int64_t number;
    const char *above = thal_path_join(scan->arena, absolute, "..");
    if (!found.config && parse_version(name, &number) && above &&
        look_into(scan->arena, above).config)
        thal_log(scan->level,
                 "'%s' looks like a version folder, whose model's config.pbtxt is then not read; "
                 "name the folder above it",
                 path);
    bool is_dots = strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
    return add(scan, (thal_location){.name = is_dots ? thal_path_basename(absolute) : name,
                                     .directory = absolute,
                                     .flat = !found.version_folder && found.model_file});
}

static int compare_locations(const void *a, const void *b)
{
    const thal_location *x = a;
    const thal_location *y = b;
    int order = strcmp(x->name, y->name);
    return order ? order : strcmp(x->directory, y->directory);
}

static bool is_same_place(const thal_location *a, const thal_location *b)
{
    return strcmp(a->directory, b->directory) == 0 &&
           strcmp(a->file_name ? a->file_name : "", b->file_name ? b->file_name : "") == 0;
}

/* Files that would share a name, such as mnist.onnx and mnist.xml, keep their suffixes in it. */
static void tell_files_apart(thal_location *sorted, size_t count)
{
    for (size_t start = 0, end; start < count; start = end) {
        const char *first = sorted[start].file_name ? sorted[start].file_name : "";
        bool differ = false;
        for (end = start + 1; end < count && strcmp(sorted[end].name, sorted[start].name) == 0;
             end++)
            differ |= strcmp(sorted[end].file_name ? sorted[end].file_name : "", first) != 0;
        for (size_t i = start; i < end && differ; i++) {
            if (sorted[i].file_name)
                sorted[i].name = sorted[i].file_name;
        }
    }
}

static thal_status add_remote(scanner *scan, const char *url, thal_remote *remote)
{
    const char **names = NULL;
    size_t count = 0;
    THAL_TRY(thal_remote_list(remote, scan->arena, &names, &count));
    for (size_t i = 0; i < count; i++) {
        if (!thal_name_is_ignored(names[i]))
            THAL_TRY(
                add(scan, (thal_location){.name = names[i],
                                          .directory = thal_path_join(scan->arena, url, names[i]),
                                          .remote = remote}));
    }
    return THAL_OK;
}

thal_status thal_scan_paths(thal_arena *arena, const thal_sources *sources, bool quiet,
                            thal_location **out_locations, size_t *out_count)
{
    scanner scan = {.arena = arena, .level = quiet ? THAL_LOG_VERBOSE : THAL_LOG_WARNING};
    for (size_t i = 0; i < sources->count; i++) {
        const char *path = sources->paths[i];
        THAL_TRY(sources->remotes[i] ? add_remote(&scan, path, sources->remotes[i])
                                     : add_path(&scan, path, sources->loose));
    }
    if (scan.count) {
        qsort(scan.locations, scan.count, sizeof *scan.locations, compare_locations);
        tell_files_apart(scan.locations, scan.count);
        qsort(scan.locations, scan.count, sizeof *scan.locations, compare_locations);
    }

    size_t kept = 0;
    for (size_t i = 0; i < scan.count; i++) {
        thal_location *last = kept ? &scan.locations[kept - 1] : NULL;
        if (!last || strcmp(last->name, scan.locations[i].name) != 0)
            scan.locations[kept++] = scan.locations[i];
        else if (!is_same_place(last, &scan.locations[i]))
            last->twin = scan.locations[i].directory;
    }
    *out_locations = scan.locations;
    *out_count = kept;
    return THAL_OK;
}

static int compare_versions(const void *a, const void *b)
{
    int64_t x = *(const int64_t *)a;
    int64_t y = *(const int64_t *)b;
    return (x > y) - (x < y);
}

static thal_status fail_no_version(thal_arena *arena, const char *directory)
{
    const char *model_file = look_into(arena, directory).model_file;
    if (model_file)
        return thal_fail(THAL_INVALID_ARG, "'%s' has no version folder; move %s to 1/%s", directory,
                         model_file, model_file);
    const char **names = NULL;
    size_t count = 0;
    thal_status_free(thal_directory_list(arena, directory, &names, &count));
    for (size_t i = 0; i < count; i++) {
        const char *inner = thal_path_join(arena, directory, names[i]);
        if (inner && look_into(arena, inner).version_folder)
            return thal_fail(THAL_INVALID_ARG,
                             "'%s' has no version folder, but holds the model '%s'; name it as the "
                             "repository, or move that model up a level",
                             directory, names[i]);
    }
    return thal_fail(THAL_INVALID_ARG,
                     "'%s' has no version folder; create one named by a plain number, such as 1 "
                     "(not v1 or 01), and put the model file in it",
                     directory);
}

thal_status thal_scan_versions(thal_arena *arena, const thal_location *location,
                               int64_t **out_versions, size_t *out_count)
{
    const char **names = NULL;
    size_t name_count = 0;
    if (!location->flat)
        THAL_TRY(thal_directory_list(arena, location->directory, &names, &name_count));
    int64_t *versions = THAL_ARENA_NEW(arena, int64_t, name_count + 1);
    if (!versions)
        return thal_fail_memory();
    size_t count = 0;
    if (location->flat)
        versions[count++] = 1;
    for (size_t i = 0; i < name_count; i++) {
        if (!parse_version(names[i], &versions[count]))
            continue;
        const char *path = thal_path_join(arena, location->directory, names[i]);
        if (!path)
            return thal_fail_memory();
        count += thal_path_is_directory(path);
    }
    if (!count)
        return fail_no_version(arena, location->directory);
    qsort(versions, count, sizeof *versions, compare_versions);
    *out_versions = versions;
    *out_count = count;
    return THAL_OK;
}

const char *thal_version_directory(thal_arena *arena, const thal_location *location,
                                   int64_t version)
{
    if (location->flat)
        return location->directory;
    return thal_arena_printf(arena, "%s/%" PRId64, location->directory, version);
}
