#include "os/file.h"

#include "base/checked.h"
#include "os/system.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool thal_path_exists(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0;
}

bool thal_path_is_directory(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

char *thal_path_join(thal_arena *arena, const char *directory, const char *name)
{
    size_t length = strlen(directory);
    bool has_slash = length && directory[length - 1] == '/';
    return thal_arena_printf(arena, "%s%s%s", directory, has_slash ? "" : "/", name);
}

char *thal_path_in_prefix(thal_arena *arena, const char *path)
{
    char binaries[PATH_MAX];
    if (!thal_system_binary_directory(binaries, sizeof binaries))
        return NULL;
    int prefix_length = (int)(thal_path_basename(binaries) - binaries);
    return thal_arena_printf(arena, "%.*s%s", prefix_length, binaries, path);
}

const char *thal_path_basename(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool thal_path_stays_inside(const char *name)
{
    if (name[0] == '/')
        return false;
    while (*name) {
        size_t length = strcspn(name, "/");
        if (length == 2 && name[0] == '.' && name[1] == '.')
            return false;
        name += length + (name[length] == '/');
    }
    return true;
}

int thal_path_make_parents(char *path, size_t existing_length)
{
    for (char *slash = path + existing_length; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        int error = mkdir(path, 0700) != 0 && errno != EEXIST ? errno : 0;
        *slash = '/';
        if (error)
            return error;
    }
    return 0;
}

static thal_status read_open_file(thal_arena *arena, int fd, const char *path, size_t limit,
                                  char **out_bytes, size_t *out_size)
{
    struct stat info;
    if (fstat(fd, &info) != 0)
        return thal_fail_errno(errno, "cannot read '%s'", path);
    if (!S_ISREG(info.st_mode))
        return thal_fail(THAL_INVALID_ARG, "'%s' is not a regular file", path);
    size_t size = (size_t)info.st_size;
    if (size > limit)
        return thal_fail(THAL_INVALID_ARG, "'%s' has %zu bytes, but at most %zu are expected", path,
                         size, limit);
    char *bytes = thal_arena_alloc(arena, size + 1, 1);
    if (!bytes)
        return thal_fail_memory();
    size_t filled = 0;
    while (filled < size) {
        ssize_t count = read(fd, bytes + filled, size - filled);
        if (count == 0)
            break;
        if (count > 0)
            filled += (size_t)count;
        else if (errno != EINTR)
            return thal_fail_errno(errno, "cannot read '%s'", path);
    }
    *out_bytes = bytes;
    *out_size = filled;
    return THAL_OK;
}

thal_status thal_file_read(thal_arena *arena, const char *path, size_t limit, char **out_bytes,
                           size_t *out_size)
{
    /* Without O_NONBLOCK, opening a FIFO would wait for a writer. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return thal_fail_errno(errno, "cannot open '%s'", path);
    thal_status status = read_open_file(arena, fd, path, limit, out_bytes, out_size);
    close(fd);
    return status;
}

bool thal_name_is_ignored(const char *name)
{
    static const char *const patterns[] = {
        ".*",           "*~",
        "#*#",          "*___jb_*___",
        "__pycache__",  "__MACOSX",
        "Icon\r",       "Thumbs.db",
        "desktop.ini",  "*:Zone.Identifier",
        "$RECYCLE.BIN", "System Volume Information",
        "@eaDir",       "lost+found",
    };
    for (size_t i = 0; i < THAL_COUNT(patterns); i++) {
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    }
    return false;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

thal_status thal_directory_list(thal_arena *arena, const char *path, const char ***out_names,
                                size_t *out_count)
{
    DIR *directory = opendir(path);
    if (!directory)
        return thal_fail_errno(errno, "cannot list the folder '%s'", path);
    const char **names = NULL;
    size_t count = 0;
    for (struct dirent *entry; (entry = readdir(directory));) {
        if (thal_name_is_ignored(entry->d_name))
            continue;
        names = thal_arena_grow(arena, names, count, sizeof *names);
        const char *name = thal_arena_string(arena, entry->d_name);
        if (!names || !name) {
            closedir(directory);
            return thal_fail_memory();
        }
        names[count++] = name;
    }
    closedir(directory);
    if (count)
        qsort(names, count, sizeof *names, compare_names);
    *out_names = names;
    *out_count = count;
    return THAL_OK;
}
