#include "repository/workspace.h"

#include "base/file.h"
#include "base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    OPEN_FOLDERS = 16
};

struct thal_workspace {
    atomic_uint references;
    thal_arena arena;
    char *root; /* NULL until it exists. */
    const char *directory;
};

static thal_status make_folders(thal_workspace *workspace, const char *parent, const char *name)
{
    char *root = thal_path_join(&workspace->arena, parent, "thalassa-XXXXXX");
    if (!root)
        return thal_fail_memory();
    workspace->root = mkdtemp(root);
    if (!workspace->root)
        return thal_fail_errno(errno, "cannot make a folder in '%s'; set TMPDIR to a writable one",
                               parent);
    workspace->directory = thal_path_join(&workspace->arena, root, name);
    if (!workspace->directory)
        return thal_fail_memory();
    if (mkdir(workspace->directory, 0700) != 0)
        return thal_fail_errno(errno, "cannot make a folder for model '%s'", name);
    return THAL_OK;
}

thal_status thal_workspace_create(const char *parent, const char *name,
                                  thal_workspace **out_workspace)
{
    *out_workspace = NULL;
    thal_workspace *workspace = calloc(1, sizeof *workspace);
    if (!workspace)
        return thal_fail_memory();
    workspace->references = 1;
    if (!parent || !parent[0])
        parent = getenv("TMPDIR");
    thal_status status = make_folders(workspace, parent && parent[0] ? parent : "/tmp", name);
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

void thal_workspace_release(thal_workspace *workspace)
{
    if (!workspace || atomic_fetch_sub(&workspace->references, 1) != 1)
        return;
    if (workspace->root)
        nftw(workspace->root, remove_one, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    thal_arena_deinit(&workspace->arena);
    free(workspace);
}

const char *thal_workspace_directory(const thal_workspace *workspace)
{
    return workspace->directory;
}

/* Returns 0 or an errno. */
static int write_new_file(char *path, size_t existing_length, const char *bytes, size_t size)
{
    for (char *slash = path + existing_length; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        int error = mkdir(path, 0700) != 0 && errno != EEXIST ? errno : 0;
        *slash = '/';
        if (error)
            return error;
    }
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return errno;
    int error = thal_write_all(fd, bytes, size);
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
