#include "model/files/snapshot.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/log.h"
#include "os/file.h"
#include "os/os.h"
#include "os/workspace.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define VARIABLE "THALASSA_SNAPSHOT_DIRECTORY"

enum {
    MOST_PLACES = 4,
    MOST_RESERVED_BYTES = 1 << 30, /* Left free on a disk, or 5% of it if that is less. */
    NOTABLE_BYTES = 100 << 20,
    LARGEST_MANIFEST = 1 << 30,
};

struct thal_snapshot {
    thal_workspace *workspace;
    thal_snapshot *next;
};

/* One attempt to take a snapshot, in one temporary folder. */
typedef struct copying {
    const thal_snapshot_plan *plan;
    thal_arena *arena;
    const char *root;
    uint64_t bytes_left;
    thal_text manifest;
    bool is_hopeless; /* Another place would do no better. */
} copying;

bool thal_snapshots_are_wanted(void)
{
    const char *chosen = getenv(VARIABLE);
    return !chosen || strcmp(chosen, "none") != 0;
}

/* /var/tmp comes before /tmp, which is often in memory. A container whose root is read-only may
 * have only /dev/shm. */
static size_t list_places(const char *out_places[MOST_PLACES])
{
    size_t count = 0;
    const char *chosen = getenv(VARIABLE);
    if (chosen && chosen[0] && thal_snapshots_are_wanted()) {
        out_places[count++] = chosen;
        return count;
    }
    const char *temporary = getenv("TMPDIR");
    if (temporary && temporary[0])
        out_places[count++] = temporary;
    out_places[count++] = "/var/tmp";
    out_places[count++] = "/tmp";
    out_places[count++] = "/dev/shm";
    return count;
}

void thal_snapshot_sweep(void)
{
    const char *places[MOST_PLACES];
    for (size_t i = 0, count = list_places(places); i < count; i++)
        thal_workspace_sweep(places[i]);
}

static bool has_room(int fd, uint64_t bytes)
{
    struct statvfs disk;
    if (fstatvfs(fd, &disk) != 0 || !disk.f_blocks)
        return true;
    uint64_t reserved = THAL_MIN((uint64_t)disk.f_blocks * disk.f_frsize / 20, MOST_RESERVED_BYTES);
    return (uint64_t)disk.f_bavail * disk.f_frsize >= bytes + THAL_MIN(reserved, bytes);
}

static int64_t nanoseconds(struct timespec time)
{
    return (int64_t)((uint64_t)time.tv_sec * THAL_NS_PER_S + (uint64_t)time.tv_nsec);
}

static bool is_named_as_library(const char *path)
{
    const char *suffix = strstr(thal_path_basename(path), ".so");
    return suffix && (!suffix[3] || suffix[3] == '.');
}

/* Returns 0 or an errno. */
static int write_copy(const copying *self, int from, const struct stat *info, char *path)
{
    int error = thal_path_make_parents(path, strlen(self->root));
    if (error)
        return error;
    bool is_library = !self->plan->python_folder && is_named_as_library(path);
    mode_t mode = is_library || (info->st_mode & S_IXUSR) ? 0700 : 0600;
    int to = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (to < 0)
        return errno == EEXIST ? 0 : errno; /* Two paths led to the same file. */
    if (is_library && access(path, X_OK) != 0)
        error = errno;
    else if (!thal_os_clone_file(from, to))
        error = !has_room(to, self->bytes_left) ? ENOSPC : thal_os_copy_file(from, to) ? errno : 0;
    futimens(to, (struct timespec[]){info->st_atim, info->st_mtim});
    return close(to) != 0 && !error ? errno : error;
}

typedef struct stamp {
    char text[96];
} stamp;

static stamp stamp_of(const struct stat *info)
{
    stamp result;
    snprintf(result.text, sizeof result.text, "%ju %jd %" PRId64 " %" PRId64,
             (uintmax_t)info->st_ino, (intmax_t)info->st_size, nanoseconds(info->st_mtim),
             nanoseconds(info->st_ctim));
    return result;
}

static void add_to_manifest(copying *self, const char *path, const struct stat *info)
{
    char *resolved = realpath(path, NULL);
    stamp now = stamp_of(info);
    thal_text_printf(&self->manifest, "%s%c%s%c%s%c", path, 0, resolved ? resolved : path, 0,
                     now.text, 0);
    free(resolved);
}

static thal_status copy_open_file(copying *self, int fd, const char *path)
{
    char *copy = thal_arena_printf(self->arena, "%s%s", self->root, path);
    if (!copy)
        return thal_fail_memory();
    struct stat before;
    struct stat after;
    int error = fstat(fd, &before) == 0 ? write_copy(self, fd, &before, copy) : errno;
    if (error || fstat(fd, &after) != 0)
        return thal_fail_errno(error ? error : errno, "cannot copy '%s'", path);
    self->bytes_left -= THAL_MIN(self->bytes_left, (uint64_t)before.st_size);
    add_to_manifest(self, path, &before);
    self->is_hopeless =
        !self->plan->python_folder && (before.st_size != after.st_size ||
                                       nanoseconds(before.st_mtim) != nanoseconds(after.st_mtim));
    if (!self->is_hopeless)
        return THAL_OK;
    return thal_fail(THAL_UNAVAILABLE,
                     "'%s' changed while it was being read; load the model once it is written",
                     path);
}

static thal_status copy_file(copying *self, const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 && (errno == EACCES || errno == ENOENT))
        return THAL_OK; /* The backend reports an unreadable file, if it needs it. */
    if (fd < 0)
        return thal_fail_errno(errno, "cannot open '%s'", path);
    thal_status status = copy_open_file(self, fd, path);
    close(fd);
    return status;
}

/* NOLINTNEXTLINE(misc-no-recursion): it goes only as deep as the copies do. */
static thal_status link_the_rest(copying *self, const char *folder)
{
    DIR *listing = opendir(folder[0] ? folder : "/");
    if (!listing)
        return THAL_OK;
    thal_status status = THAL_OK;
    for (const struct dirent *entry; !status && (entry = readdir(listing));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        char *link = thal_arena_printf(self->arena, "%s%s/%s", self->root, folder, entry->d_name);
        const char *path = link ? link + strlen(self->root) : NULL;
        struct stat info;
        if (!link)
            status = thal_fail_memory();
        else if (lstat(link, &info) == 0)
            status = S_ISDIR(info.st_mode) ? link_the_rest(self, path) : THAL_OK;
        else if (symlink(path, link) != 0 &&
                 (thal_path_make_parents(link, strlen(self->root)) || symlink(path, link) != 0))
            status = thal_fail_errno(errno, "cannot make a link to '%s'", path);
    }
    closedir(listing);
    return status;
}

static thal_status fill(copying *self, thal_workspace *workspace)
{
    const thal_snapshot_plan *plan = self->plan;
    self->root = thal_workspace_directory(workspace);
    if (plan->python_folder)
        THAL_TRY(thal_workspace_write(workspace, ".model", plan->python_folder,
                                      strlen(plan->python_folder)));
    for (size_t i = 0; i < plan->count; i++)
        THAL_TRY(copy_file(self, plan->files[i]));
    if (self->manifest.failed)
        return thal_fail_memory();
    THAL_TRY(
        thal_workspace_write(workspace, ".manifest", self->manifest.data, self->manifest.size));
    return plan->linked_from ? link_the_rest(self, plan->linked_from) : THAL_OK;
}

static thal_status attempt(copying *self, const char *place, thal_workspace **out_workspace)
{
    char *absolute = realpath(place, NULL);
    thal_status status = absolute ? thal_workspace_create(absolute, "snapshot", out_workspace)
                                  : thal_fail_errno(errno, "cannot open the folder");
    free(absolute);
    if (!status)
        status = fill(self, *out_workspace);
    thal_text_deinit(&self->manifest);
    if (status) {
        thal_workspace_release(*out_workspace);
        *out_workspace = NULL;
    }
    return status;
}

static uint64_t total_size(const thal_snapshot_plan *plan)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < plan->count; i++) {
        struct stat info;
        bytes += stat(plan->files[i], &info) == 0 ? (uint64_t)info.st_size : 0;
    }
    return bytes;
}

static thal_status take(const thal_snapshot_plan *plan, thal_arena *arena,
                        thal_workspace **out_workspace)
{
    uint64_t start_ns = thal_now_ns();
    uint64_t bytes = total_size(plan);
    const char *reasons = "";
    const char *places[MOST_PLACES];
    for (size_t i = 0, count = list_places(places); i < count && reasons; i++) {
        copying self = {.plan = plan, .arena = arena, .bytes_left = bytes};
        thal_status status = attempt(&self, places[i], out_workspace);
        if (!status)
            thal_log(bytes >= NOTABLE_BYTES ? THAL_LOG_INFO : THAL_LOG_VERBOSE,
                     "copied %" PRIu64 " MiB of model '%s' to '%s' in %" PRIu64 " ms", bytes >> 20,
                     plan->model_name, places[i], (thal_now_ns() - start_ns) / THAL_NS_PER_MS);
        if (!status || self.is_hopeless)
            return status;
        reasons = thal_arena_printf(arena, "%s In '%s': %s.", reasons, places[i],
                                    thal_status_message(status));
        thal_status_free(status);
    }
    if (!reasons)
        return thal_fail_memory();
    return thal_fail(THAL_UNAVAILABLE,
                     "cannot keep a copy of the model's files (%" PRIu64
                     " bytes), without which overwriting them would change its answers.%s "
                     "Set " VARIABLE " to a writable folder that has room, or to `none` if the "
                     "files never change while the server runs",
                     bytes, reasons);
}

thal_status thal_snapshots_add(thal_snapshot **list, const thal_snapshot_plan *plan,
                               const char **out_root)
{
    thal_snapshot *snapshot = calloc(1, sizeof *snapshot);
    if (!snapshot)
        return thal_fail_memory();
    thal_arena arena = {0};
    thal_status status = take(plan, &arena, &snapshot->workspace);
    thal_arena_deinit(&arena);
    if (status) {
        free(snapshot);
        return status;
    }
    snapshot->next = *list;
    *list = snapshot;
    *out_root = thal_workspace_directory(snapshot->workspace);
    return THAL_OK;
}

void thal_snapshots_destroy(thal_snapshot *list)
{
    for (thal_snapshot *next; list; list = next) {
        next = list->next;
        thal_workspace_release(list->workspace);
        free(list);
    }
}

static bool lists_a_change(const char *root, const char *name)
{
    thal_arena arena = {0};
    const char *manifest = thal_path_join(&arena, root, name);
    char *at = NULL;
    size_t size = 0;
    if (manifest)
        thal_status_free(thal_file_read(&arena, manifest, LARGEST_MANIFEST, &at, &size));
    bool changed = false;
    const char *path = NULL;
    for (size_t field = 0, done = 0; done < size && !changed; field++) {
        const char *text = at + done;
        done += strlen(text) + 1;
        struct stat info;
        if (field % 3 == 0)
            path = text;
        else if (field % 3 == 2)
            changed = stat(path, &info) != 0 || strcmp(stamp_of(&info).text, text) != 0;
    }
    thal_arena_deinit(&arena);
    return changed;
}

bool thal_snapshots_are_outdated(const thal_snapshot *list)
{
    for (; list; list = list->next) {
        const char *root = thal_workspace_directory(list->workspace);
        if (lists_a_change(root, ".manifest") || lists_a_change(root, ".imported"))
            return true;
    }
    return false;
}

thal_status thal_snapshots_name_originals(const thal_snapshot *list, thal_status status)
{
    for (; list && status; list = list->next) {
        const char *root = thal_workspace_directory(list->workspace);
        const char *rest = thal_status_message(status);
        thal_text message = {0};
        for (const char *found; (found = strstr(rest, root)); rest = found + strlen(root))
            thal_text_append(&message, rest, (size_t)(found - rest));
        thal_status renamed =
            thal_fail(thal_status_code(status), "%s%s", thal_text_string(&message), rest);
        thal_text_deinit(&message);
        thal_status_free(status);
        status = renamed;
    }
    return status;
}
