/* The owner of a workspace holds two locks, which the kernel drops however the process ends. The
 * one on the file `.lock` tells other servers that it is in use, also across NFS. The one on the
 * folder keeps systemd-tmpfiles from removing old files under a server that has run for weeks. */
#include "os/workspace.h"

#include "base/io.h"
#include "os/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define PREFIX "thalassa-files-"

enum {
    OPEN_FOLDERS = 16
};

struct thal_workspace {
    atomic_uint references;
    thal_arena arena;
    char *root; /* NULL until it exists. */
    const char *directory;
    int folder_lock;
    int file_lock;
};

static int open_lock(const char *root, const char *name, int flags)
{
    thal_arena arena = {0};
    const char *path = thal_path_join(&arena, root, name);
    int fd = path ? open(path, flags | O_CLOEXEC | O_NOFOLLOW, 0600) : -1;
    thal_arena_deinit(&arena);
    return fd;
}

/* The lock file is renamed into place once it is locked, so a sweep never finds it unlocked. On a
 * file system without locks it is not renamed, and the folder is never swept. */
static bool lock(thal_workspace *workspace)
{
    int folder = workspace->folder_lock = open_lock(workspace->root, ".", O_RDONLY);
    int file = workspace->file_lock = open_lock(workspace->root, ".new", O_RDWR | O_CREAT);
    if (folder < 0 || file < 0)
        return false;
    flock(folder, LOCK_SH | LOCK_NB);
    return flock(file, LOCK_EX | LOCK_NB) != 0 || renameat(folder, ".new", folder, ".lock") == 0;
}

static thal_status make_folders(thal_workspace *workspace, const char *parent, const char *name)
{
    char *root = thal_path_join(&workspace->arena, parent, PREFIX "XXXXXX");
    if (!root)
        return thal_fail_memory();
    workspace->root = mkdtemp(root);
    if (!workspace->root || !lock(workspace))
        return thal_fail_errno(errno, "cannot make a folder in '%s'", parent);
    workspace->directory = thal_path_join(&workspace->arena, root, name);
    if (!workspace->directory)
        return thal_fail_memory();
    if (mkdir(workspace->directory, 0700) != 0)
        return thal_fail_errno(errno, "cannot make a folder for model '%s'", name);
    return THAL_OK;
}

static const char *or_temporary(const char *parent)
{
    if (!parent || !parent[0])
        parent = getenv("TMPDIR");
    return parent && parent[0] ? parent : "/tmp";
}

thal_status thal_workspace_create(const char *parent, const char *name,
                                  thal_workspace **out_workspace)
{
    *out_workspace = NULL;
    thal_workspace *workspace = calloc(1, sizeof *workspace);
    if (!workspace)
        return thal_fail_memory();
    workspace->references = 1;
    workspace->folder_lock = workspace->file_lock = -1;
    thal_status status = make_folders(workspace, or_temporary(parent), name);
    if (status)
        thal_workspace_release(workspace);
    else
        *out_workspace = workspace;
    return status;
}

void thal_workspace_retain(thal_workspace *workspace)
{
    if (workspace)
        atomic_fetch_add(&workspace->references, 1);
}

static int remove_one(const char *path, const struct stat *info, int type, struct FTW *place)
{
    (void)info, (void)type, (void)place;
    remove(path);
    return 0;
}

/* The lock goes last, so that a removal that is cut short is finished by a sweep. */
static void remove_all(const char *root)
{
    thal_arena arena = {0};
    DIR *folder = opendir(root);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        const char *path = thal_path_join(&arena, root, entry->d_name);
        if (path && entry->d_name[0] != '.')
            nftw(path, remove_one, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    }
    if (folder)
        closedir(folder);
    nftw(root, remove_one, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    thal_arena_deinit(&arena);
}

void thal_workspace_release(thal_workspace *workspace)
{
    if (!workspace || atomic_fetch_sub(&workspace->references, 1) != 1)
        return;
    if (workspace->file_lock >= 0)
        close(workspace->file_lock);
    if (workspace->folder_lock >= 0)
        close(workspace->folder_lock);
    if (workspace->root)
        remove_all(workspace->root);
    thal_arena_deinit(&workspace->arena);
    free(workspace);
}

static bool is_abandoned(const char *root)
{
    struct stat info;
    if (lstat(root, &info) != 0 || !S_ISDIR(info.st_mode) || info.st_uid != geteuid())
        return false;
    int fd = open_lock(root, ".lock", O_RDWR);
    if (fd < 0)
        return false;
    bool is_free = flock(fd, LOCK_EX | LOCK_NB) == 0;
    close(fd);
    return is_free;
}

void thal_workspace_sweep(const char *parent)
{
    parent = or_temporary(parent);
    DIR *folder = opendir(parent);
    if (!folder)
        return;
    thal_arena arena = {0};
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (strncmp(entry->d_name, PREFIX, strlen(PREFIX)) != 0)
            continue;
        const char *root = thal_path_join(&arena, parent, entry->d_name);
        if (root && is_abandoned(root))
            remove_all(root);
    }
    closedir(folder);
    thal_arena_deinit(&arena);
}

const char *thal_workspace_directory(const thal_workspace *workspace)
{
    return workspace->directory;
}

/* Returns 0 or an errno. */
static int write_new_file(char *path, size_t existing_length, const char *bytes, size_t size)
{
    int error = thal_path_make_parents(path, existing_length);
    if (error)
        return error;
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return errno;
    error = thal_write_all(fd, bytes, size);
    return close(fd) != 0 && !error ? errno : error;
}

thal_status thal_workspace_write(thal_workspace *workspace, const char *path, const void *bytes,
                                 size_t size)
{
    if (!path[0] || !thal_path_stays_inside(path))
        return thal_fail(THAL_INVALID_ARG,
                         "the file '%s' would lie outside the model's folder; give a path such as "
                         "1/model.onnx",
                         path);
    char *full = thal_path_join(&workspace->arena, workspace->directory, path);
    if (!full)
        return thal_fail_memory();
    int error = write_new_file(full, strlen(workspace->directory), bytes, size);
    if (error == ENOSPC || error == EDQUOT || error == EFBIG)
        return thal_fail_errno(
            error, "no room for the file '%s'; set TMPDIR to a folder that has more", path);
    return error ? thal_fail_errno(error, "cannot write the file '%s'", path) : THAL_OK;
}
