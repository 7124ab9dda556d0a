#include "tools/analyze/files.h"

#include "base/checked.h"
#include "base/io.h"
#include "os/file.h"
#include "os/os.h"
#include "repository/scan.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_DEPTH 32

static bool join(char path[PATH_MAX], const char *directory, const char *name)
{
    return snprintf(path, PATH_MAX, "%s/%s", directory, name) < PATH_MAX;
}

static bool is_content(const char *name)
{
    return strcmp(name, ".") != 0 && strcmp(name, "..") != 0 &&
           strcmp(name, THAL_ANALYZE_MARKER) != 0;
}

thal_status thal_folder_mark(thal_arena *arena, const char *path)
{
    const char *marker = thal_path_join(arena, path, THAL_ANALYZE_MARKER);
    if (!marker)
        return thal_fail_memory();
    thal_text text = {0};
    thal_text_add(&text, "`thalassa analyze` made this folder, and may overwrite what is in it.\n"
                         "A model repository that holds the folder ignores it.\n");
    return thal_file_publish(marker, &text);
}

bool thal_folder_is_marked(thal_arena *arena, const char *path)
{
    const char *marker = thal_path_join(arena, path, THAL_ANALYZE_MARKER);
    return marker && thal_path_exists(marker);
}

thal_status thal_folder_make(thal_arena *arena, const char *path)
{
    for (size_t end = 0; path[end];) {
        end += strspn(path + end, "/");
        end += strcspn(path + end, "/");
        const char *part = thal_arena_copy(arena, path, end);
        if (!part)
            return thal_fail_memory();
        if (thal_path_is_directory(part))
            continue;
        if (mkdir(part, 0777) != 0)
            return thal_fail_errno(errno, "cannot make the folder '%s'", part);
        THAL_TRY(thal_folder_mark(arena, part));
    }
    return THAL_OK;
}

bool thal_folder_has_content(const char *path)
{
    DIR *folder = opendir(path);
    if (!folder)
        return errno != ENOENT;
    bool found = false;
    for (struct dirent *entry; !found && (entry = readdir(folder));)
        found = is_content(entry->d_name);
    closedir(folder);
    return found;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info;
    (void)kind;
    bool stays = place->level == 0 || (place->level == 1 && !is_content(path + place->base));
    return stays ? 0 : remove(path);
}

thal_status thal_folder_empty(const char *path)
{
    char inside[PATH_MAX];
    if (!join(inside, path, ".") ||
        nftw(inside, remove_entry, MAX_DEPTH, FTW_DEPTH | FTW_PHYS | FTW_MOUNT) != 0)
        return thal_fail_errno(errno, "cannot empty '%s'", path);
    return THAL_OK;
}

static thal_status copy_file(const char *from, const char *to, mode_t mode)
{
    int source = open(from, O_RDONLY | O_CLOEXEC);
    int target = source < 0 ? -1 : open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode & 0777);
    int error = target < 0 || thal_os_copy_file(source, target) != 0 ? errno : 0;
    if (target >= 0 && close(target) != 0 && !error)
        error = errno;
    if (source >= 0)
        close(source);
    return error ? thal_fail_errno(error, "cannot copy '%s' to '%s'", from, to) : THAL_OK;
}

static thal_status copy_tree(const char *from, const char *to, unsigned depth)
{
    struct stat info;
    if (stat(from, &info) != 0)
        return errno == ENOENT ? THAL_OK : thal_fail_errno(errno, "cannot read '%s'", from);
    if (!S_ISDIR(info.st_mode))
        return S_ISREG(info.st_mode) ? copy_file(from, to, info.st_mode) : THAL_OK;
    if (depth == MAX_DEPTH)
        return thal_fail(THAL_INVALID_ARG, "'%s' lies too deep; do its links form a loop?", from);
    DIR *folder = mkdir(to, 0777) == 0 ? opendir(from) : NULL;
    if (!folder)
        return thal_fail_errno(errno, "cannot copy '%s' to '%s'", from, to);
    thal_status status = THAL_OK;
    for (struct dirent *entry; !status && (entry = readdir(folder));) {
        char source[PATH_MAX];
        char target[PATH_MAX];
        if (!is_content(entry->d_name) || strcmp(entry->d_name, "__pycache__") == 0)
            continue;
        status = join(source, from, entry->d_name) && join(target, to, entry->d_name)
                     ? copy_tree(source, target, depth + 1)
                     : thal_fail_errno(ENAMETOOLONG, "cannot copy what is in '%s'", from);
    }
    closedir(folder);
    return status;
}

thal_status thal_tree_copy(const char *from, const char *to)
{
    return copy_tree(from, to, 0);
}

bool thal_path_is_within(const char *path, const char *folder)
{
    char outer[PATH_MAX];
    char inner[PATH_MAX];
    char existing[PATH_MAX];
    if (!realpath(folder, outer) || !join(existing, path[0] == '/' ? "/." : ".", path))
        return false;
    while (!realpath(existing, inner)) {
        char *slash = strrchr(existing, '/');
        if (!slash)
            return false;
        *slash = '\0';
    }
    size_t length = strlen(outer);
    return strncmp(inner, outer, length) == 0 &&
           (length == 1 || inner[length] == '/' || !inner[length]);
}

thal_status thal_file_claim(const char *path, const char *signature, const char *flag)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return errno == ENOENT ? THAL_OK : thal_fail_errno(errno, "cannot open '%s'", path);
    char start[512];
    size_t size = THAL_MIN(strlen(signature), sizeof start);
    bool is_ours = read(fd, start, size) == (ssize_t)size && memcmp(start, signature, size) == 0;
    close(fd);
    if (is_ours)
        return THAL_OK;
    return thal_fail(THAL_INVALID_ARG,
                     "'%s' was not written by thalassa analyze, so it will not be overwritten; "
                     "move it, or give another %s",
                     path, flag);
}

static int write_and_rename(const char *path, const thal_text *text)
{
    char draft[PATH_MAX];
    if (snprintf(draft, sizeof draft, "%s.%d.part", path, (int)getpid()) >= PATH_MAX)
        return ENAMETOOLONG;
    int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (fd < 0)
        return errno;
    int error = thal_write_all(fd, text->data, text->size);
    if (close(fd) != 0 && !error)
        error = errno;
    if (!error && rename(draft, path) != 0)
        error = errno;
    if (error)
        unlink(draft);
    return error;
}

thal_status thal_file_publish(const char *path, thal_text *text)
{
    int error = text->failed ? ENOMEM : write_and_rename(path, text);
    thal_text_deinit(text);
    return error ? thal_fail_errno(error, "cannot write '%s'", path) : THAL_OK;
}
