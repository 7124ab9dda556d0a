#include "model/files/kept_files.h"

#include "base/checked.h"
#include "model/model_settings.h"
#include "os/file.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    DEEPEST = 32,
    CHUNK_SIZE = 256 << 10,
    LARGEST_SCRIPT = 16 << 20,
    GDBM_MAGIC = 0x13579a, /* A fourth byte tells the variant. */
};

typedef struct choice {
    thal_model *model;
    const char *folder; /* The version's folder. */
    thal_arena arena;
    thal_snapshot_plan plan;
    const char *environment; /* EXECUTION_ENV_PATH, or NULL. */
    bool failed;             /* For lack of memory. */
} choice;

typedef struct ancestor {
    const char *resolved;
    unsigned depth;
    const struct ancestor *parent;
} ancestor;

static const char *join(choice *self, const char *folder, const char *name)
{
    const char *path = strcmp(name, ".") == 0 ? folder : thal_path_join(&self->arena, folder, name);
    self->failed |= !path;
    return path ? path : "";
}

static const char *folder_of(choice *self, const char *path)
{
    const char *folder =
        thal_arena_copy(&self->arena, path, (size_t)(thal_path_basename(path) - path));
    self->failed |= !folder;
    return folder ? folder : "";
}

static size_t list(choice *self, const char *folder, const char ***out_names)
{
    size_t count = 0;
    thal_status status = thal_directory_list(&self->arena, folder, out_names, &count);
    self->failed |= status && thal_status_code(status) == THAL_UNAVAILABLE;
    thal_status_free(status);
    return count;
}

static bool is_within(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 &&
           (!path[length] || path[length] == '/' || length == 1);
}

/* A venv or a conda environment is not the model's, and an archive of one is unpacked elsewhere. */
static bool is_environment(choice *self, const char *path, bool is_folder)
{
    if (is_folder)
        return thal_path_exists(join(self, path, "pyvenv.cfg")) ||
               thal_path_exists(join(self, path, "conda-meta"));
    return self->environment &&
           strcmp(thal_path_basename(path), thal_path_basename(self->environment)) == 0;
}

/* SQLite and GNU dbm files are not copied: their libraries write and lock them in native code,
 * which a Python worker cannot redirect. */
static bool has_database_header(const char *path)
{
    static const char sqlite[] = "SQLite format 3";
    char header[sizeof sqlite] = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return false;
    bool is_whole = read(fd, header, sizeof header) == (ssize_t)sizeof header;
    close(fd);
    uint32_t magic;
    memcpy(&magic, header, sizeof magic);
    return is_whole && (memcmp(header, sqlite, sizeof sqlite) == 0 || magic >> 8 == GDBM_MAGIC);
}

static bool is_part_of_database(choice *self, const char *path)
{
    const char *suffix = strrchr(path, '-');
    if (suffix && (strcmp(suffix, "-wal") == 0 || strcmp(suffix, "-shm") == 0 ||
                   strcmp(suffix, "-journal") == 0)) {
        const char *database = thal_arena_copy(&self->arena, path, (size_t)(suffix - path));
        self->failed |= !database;
        if (database && has_database_header(database))
            return true;
    }
    return has_database_header(path);
}

/* Lock files are not copied, since a lock on a copy would exclude no other process. */
static bool is_named_as_lock(const char *path)
{
    const char *name = thal_path_basename(path);
    const char *dot = strrchr(name, '.');
    return strcasecmp(dot ? dot + 1 : name, "lock") == 0;
}

/* Adds a file, or a folder with all below it. Links are followed, unless they lead back up. */
/* NOLINTNEXTLINE(misc-no-recursion): the depth is capped. */
static void add(choice *self, const char *path, const ancestor *parent)
{
    struct stat info;
    if (stat(path, &info) != 0 || is_environment(self, path, S_ISDIR(info.st_mode)))
        return;
    if (S_ISREG(info.st_mode)) {
        thal_snapshot_plan *plan = &self->plan;
        if (plan->python_folder && (is_named_as_lock(path) || is_part_of_database(self, path)))
            return;
        const char **files = thal_arena_grow(&self->arena, plan->files, plan->count, sizeof *files);
        self->failed |= !files;
        if (files) {
            files[plan->count++] = path;
            plan->files = files;
        }
        return;
    }
    char *resolved = S_ISDIR(info.st_mode) ? realpath(path, NULL) : NULL;
    ancestor folder = {resolved, parent ? parent->depth + 1 : 0, parent};
    bool is_new = resolved && folder.depth <= DEEPEST;
    for (const ancestor *above = parent; above && is_new; above = above->parent)
        is_new = !is_within(above->resolved, resolved);
    const char **names = NULL;
    for (size_t i = 0, count = is_new ? list(self, path, &names) : 0; i < count; i++)
        add(self, join(self, path, names[i]), &folder);
    free(resolved);
}

/* Adds the files that the bytes name as a tensor's external data: a protobuf pair whose key is
 * "location". One that starts past the chunk's end is left for the next. */
static void add_locations(choice *self, const char *folder, const char *bytes, size_t size)
{
    static const char key[] = "\x0a\x08location\x12";
    const size_t key_size = sizeof key - 1;
    for (const char *at = bytes; (at = memmem(at, size - (size_t)(at - bytes), key, key_size));) {
        if ((size_t)(at - bytes) >= CHUNK_SIZE)
            return;
        at += key_size;
        size_t left = size - (size_t)(at - bytes);
        if (left < 2)
            return;
        const unsigned char *varint = (const unsigned char *)at;
        size_t header = varint[0] < 0x80 ? 1 : 2;
        size_t length = header == 1 ? varint[0] : (varint[0] & 0x7fU) | ((size_t)varint[1] << 7);
        if (length > left - header || length > PATH_MAX)
            continue;
        const char *name = thal_arena_copy(&self->arena, at + header, length);
        self->failed |= !name;
        while (name && strncmp(name, "./", 2) == 0)
            name += 2;
        const char *path = name && thal_path_stays_inside(name) ? join(self, folder, name) : "";
        if (!thal_path_is_directory(path))
            add(self, path, NULL);
    }
}

static void add_external_data(choice *self, const char *folder, const char *graph)
{
    const size_t overlap = 2 * (size_t)PATH_MAX;
    char *bytes = malloc(CHUNK_SIZE + overlap);
    self->failed |= !bytes;
    int fd = bytes ? open(graph, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    ssize_t size;
    for (off_t at = 0; fd >= 0 && (size = pread(fd, bytes, CHUNK_SIZE + overlap, at)) > 0;
         at += CHUNK_SIZE)
        add_locations(self, folder, bytes, (size_t)size);
    if (fd >= 0)
        close(fd);
    free(bytes);
}

/* ONNX Runtime reads a graph whole, and maps its external data. */
static void choose_onnx(choice *self, const char *path)
{
    size_t before = self->plan.count;
    const char *folder = folder_of(self, path);
    const char **names;
    if (list(self, folder, &names) > 1)
        add_external_data(self, folder, path);
    if (self->plan.count > before || thal_path_is_directory(path))
        add(self, path, NULL);
}

/* OpenVINO maps the weights of every format that it reads. */
static void choose_openvino(choice *self, const char *path)
{
    add(self, path, NULL);
    const char *suffix = strrchr(thal_path_basename(path), '.');
    if (suffix && strcmp(suffix, ".onnx") == 0)
        choose_onnx(self, path);
    if (!suffix || strcmp(suffix, ".xml") != 0)
        return;
    const char *weights = thal_arena_printf(&self->arena, "%.*s.bin", (int)(suffix - path), path);
    self->failed |= !weights;
    if (weights)
        add(self, weights, NULL);
}

/* TensorFlow reads the graph and the variables whole, but an operation can read an asset later, and
 * a sequence that gets a session of its own restores the variables again. */
static void choose_tensorflow(choice *self, const char *path)
{
    const char *folder = thal_path_is_directory(path) ? path : folder_of(self, path);
    add(self, join(self, folder, "assets"), NULL);
    if (thal_pb_has(self->model->config->message, "sequence_batching"))
        add(self, join(self, folder, "variables"), NULL);
}

static void choose_nothing(choice *self, const char *path)
{
    (void)self, (void)path;
}

static const struct {
    const char *backend;
    void (*choose)(choice *self, const char *path);
} known_backends[] = {
    {"onnxruntime", choose_onnx}, {"openvino", choose_openvino}, {"tensorflow", choose_tensorflow},
    {"fil", choose_nothing},      {"identity", choose_nothing},
};

static void choose_for_native(choice *self, const thal_model_source *source)
{
    const thal_model *model = self->model;
    for (size_t i = 0; i < THAL_COUNT(known_backends); i++) {
        if (strcmp(known_backends[i].backend, model->config->backend) != 0)
            continue;
        /* Keep the default file too: an instance reads it if the backend declines its GPU. */
        const char *usual = join(self, self->folder, model->config->model_filename);
        known_backends[i].choose(self, usual);
        for (size_t j = 0; j < model->plan.count; j++) {
            if (strcmp(model->plan.instances[j].path, usual) != 0)
                known_backends[i].choose(self, model->plan.instances[j].path);
        }
        self->plan.linked_from = self->folder;
        return;
    }
    add(self, source->is_lone_file ? model->info.path : self->folder, NULL);
    self->plan.linked_from = "";
}

static bool mentions(const char *script, const char *name)
{
    for (const char *at = script; (at = strstr(at, name)); at++) {
        if (at > script && strchr("\"'/", at[-1]) && strchr("\"'/", at[strlen(name)]))
            return true;
    }
    return false;
}

/* A lone file may share its folder with anything, so keep only the files that its script names. */
static void choose_for_lone_file(choice *self)
{
    const thal_model_info *info = &self->model->info;
    add(self, info->path, NULL);
    char *script = NULL;
    size_t size;
    if (!info->script)
        thal_status_free(thal_file_read(&self->arena, info->path, LARGEST_SCRIPT, &script, &size));
    const char **names = NULL;
    for (size_t i = 0, count = script ? list(self, self->folder, &names) : 0; i < count; i++) {
        if (mentions(script, names[i]))
            add(self, join(self, self->folder, names[i]), &(ancestor){.resolved = self->folder});
    }
}

static void add_operator_libraries(choice *self)
{
    for (int i = 0;; i++) {
        char setting[64];
        snprintf(setting, sizeof setting, "model_operations.op_library_filename.%d", i);
        const char *path = thal_model_setting(self->model, setting);
        if (!path)
            return;
        char *resolved = realpath(path, NULL);
        if (resolved)
            add(self, join(self, folder_of(self, resolved), thal_path_basename(resolved)), NULL);
        free(resolved);
    }
}

/* A restarted worker reads every file again, so keep all but the model's other versions. */
static void choose_for_python(choice *self, const thal_model_source *source)
{
    const char *directory = self->model->info.directory;
    self->plan.python_folder = directory;
    self->environment = thal_model_parameter(self->model, "EXECUTION_ENV_PATH");
    if (source->is_lone_file) {
        choose_for_lone_file(self);
        return;
    }
    add(self, self->folder, NULL);
    add_operator_libraries(self);
    const char **names = NULL;
    size_t count = strcmp(directory, self->folder) != 0 ? list(self, directory, &names) : 0;
    for (size_t i = 0; i < count; i++) {
        if (names[i][strspn(names[i], "0123456789")])
            add(self, join(self, directory, names[i]), &(ancestor){.resolved = directory});
    }
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Leaves *out_root alone if nothing was chosen. */
static thal_status take_snapshot(choice *self, const char **out_root)
{
    thal_snapshot_plan *plan = &self->plan;
    if (self->failed)
        return thal_fail_memory();
    if (!plan->count)
        return THAL_OK;
    qsort(plan->files, plan->count, sizeof *plan->files, compare_paths);
    size_t kept = 1;
    for (size_t i = 1; i < plan->count; i++) {
        if (strcmp(plan->files[i], plan->files[kept - 1]) != 0)
            plan->files[kept++] = plan->files[i];
    }
    plan->count = kept;
    plan->model_name = self->model->info.name;
    return thal_snapshots_add(&self->model->snapshots, plan, out_root);
}

/* Takes the choice, and turns *path into that of its copy, if there is one. */
static thal_status move_to_snapshot(choice *self, const char **path)
{
    const char *root = NULL;
    thal_status status = take_snapshot(self, &root);
    if (root)
        *path = thal_arena_printf(&self->model->arena, "%s%s", root, *path);
    thal_arena_deinit(&self->arena);
    return status || *path ? status : thal_fail_memory();
}

thal_status thal_model_keep_files(thal_model *model, const thal_model_source *source)
{
    if (source->is_private || !thal_snapshots_are_wanted())
        return THAL_OK;
    thal_model_info *info = &model->info;
    choice self = {.model = model, .folder = info->version_directory};
    if (!info->script && strcmp(model->config->backend, "python") != 0) {
        choose_for_native(&self, source);
        return move_to_snapshot(&self, &info->version_directory);
    }
    choose_for_python(&self, source);
    thal_status status = take_snapshot(&self, &info->snapshot);
    thal_arena_deinit(&self.arena);
    return status;
}

/* The links around the copy let it find the libraries that it needs through $ORIGIN. */
thal_status thal_model_keep_library(thal_model *model, const char *path, const char **out_path)
{
    *out_path = path;
    char *resolved = strchr(path, '/') && thal_snapshots_are_wanted() ? realpath(path, NULL) : NULL;
    if (!resolved || thal_path_is_directory(resolved)) {
        free(resolved);
        return THAL_OK;
    }
    *out_path = thal_arena_string(&model->arena, resolved);
    free(resolved);
    if (!*out_path)
        return thal_fail_memory();
    choice self = {.model = model, .plan.linked_from = ""};
    add(&self, *out_path, NULL);
    return move_to_snapshot(&self, out_path);
}
