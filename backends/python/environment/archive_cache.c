/* An entry is a folder named by a hash of its archive's path, size and time. It holds `source`, a
 * link to the archive, and `lease`, which each user keeps a shared lock on. So anyone can tell that
 * an entry is out of date (the hash has changed) and unused (the lock is free), even after a crash.
 * Entries are made and removed only under the cache's own lock. */
#include "archive_cache.h"

#include "base/hash.h"
#include "base/io.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    KEY_LENGTH = 16,
    OPEN_FOLDERS = 16
};

static bool join(char out_path[PATH_MAX], const char *folder, const char *name)
{
    if (snprintf(out_path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX)
        return true;
    errno = ENAMETOOLONG;
    return false;
}

int python_cache_lock(const char *folder, const char *name, int operation)
{
    char path[PATH_MAX];
    int opened = join(path, folder, name) ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1;
    if (opened < 0)
        return -1;
    int fd = fcntl(opened, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(opened);
    while (fd >= 0 && flock(fd, operation) != 0) {
        if (errno != EINTR) {
            close(fd);
            return -1;
        }
    }
    return fd;
}

static int make_writable(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)place;
    if ((kind == FTW_D || kind == FTW_DNR) && (info->st_mode & S_IRWXU) != S_IRWXU)
        chmod(path, S_IRWXU);
    return 0;
}

static int remove_one(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    remove(path);
    return 0;
}

void python_cache_remove(const char *path)
{
    nftw(path, make_writable, OPEN_FOLDERS, FTW_PHYS);
    nftw(path, remove_one, OPEN_FOLDERS, FTW_PHYS | FTW_DEPTH);
}

static bool make_key(const char *archive, char out_key[KEY_LENGTH + 1])
{
    struct stat info;
    if (stat(archive, &info) != 0)
        return false;
    /* Builds and copies can keep the modification time of a new archive, but not this one. */
    char stamp[64];
    snprintf(stamp, sizeof stamp, " %jd %jd.%ld", (intmax_t)info.st_size,
             (intmax_t)info.st_ctim.tv_sec, info.st_ctim.tv_nsec);
    uint64_t hash = thal_hash(THAL_HASH_START, archive, strlen(archive));
    hash = thal_hash(hash, stamp, strlen(stamp));
    snprintf(out_key, KEY_LENGTH + 1, "%016" PRIx64, hash);
    return true;
}

static bool is_current(const char *entry, const char *key)
{
    char link[PATH_MAX];
    char archive[PATH_MAX] = "";
    char current[KEY_LENGTH + 1];
    return join(link, entry, "source") && readlink(link, archive, sizeof archive - 1) > 0 &&
           make_key(archive, current) && strcmp(current, key) == 0;
}

static void sweep(const char *cache)
{
    DIR *folder = opendir(cache);
    if (!folder)
        return;
    for (const struct dirent *item; (item = readdir(folder));) {
        char entry[PATH_MAX];
        const char *key = item->d_name;
        if (strspn(key, "0123456789abcdef") != KEY_LENGTH || key[KEY_LENGTH] ||
            !join(entry, cache, key) || is_current(entry, key))
            continue;
        int lease = python_cache_lock(entry, "lease", LOCK_EX | LOCK_NB);
        if (lease >= 0) {
            close(lease);
            python_cache_remove(entry);
        }
    }
    closedir(folder);
}

/* Code is run from the cache, so it must be a real folder that only this user can write to. */
static bool make_private(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
    struct stat info;
    mkdir(path, S_IRWXU);
    return lstat(path, &info) == 0 && S_ISDIR(info.st_mode) && info.st_uid == geteuid() &&
           !(info.st_mode & (S_IWGRP | S_IWOTH)) && access(path, W_OK) == 0;
}

static const char *folder_variable(const char *name)
{
    const char *value = getenv(name);
    return value && value[0] == '/' ? value : NULL;
}

/* Containers often have no home that can be written to. */
static bool find_cache(char out_cache[PATH_MAX])
{
    const char *caches = folder_variable("XDG_CACHE_HOME");
    const char *home = folder_variable("HOME");
    const char *temporary = folder_variable("TMPDIR");
    bool named = caches ? join(out_cache, caches, "thalassa/environments")
                        : home && join(out_cache, home, ".cache/thalassa/environments");
    if (named && make_private(out_cache))
        return true;
    return snprintf(out_cache, PATH_MAX, "%s/thalassa-environments-%u",
                    temporary ? temporary : "/tmp", geteuid()) < PATH_MAX &&
           make_private(out_cache);
}

static int lease_entry(const char *cache, const char *archive, char out_entry[PATH_MAX])
{
    char key[KEY_LENGTH + 1];
    char link[PATH_MAX];
    if (!make_key(archive, key) || !join(out_entry, cache, key) ||
        !join(link, out_entry, "source") || (mkdir(out_entry, S_IRWXU) != 0 && errno != EEXIST) ||
        (symlink(archive, link) != 0 && errno != EEXIST))
        return -1;
    return python_cache_lock(out_entry, "lease", LOCK_SH);
}

thal_status python_cache_claim(const thal_host *host, const char *archive, char out_entry[PATH_MAX],
                               int *out_lease)
{
    char cache[PATH_MAX];
    *out_lease = 0;
    if (!find_cache(cache))
        return host->fail(THAL_UNAVAILABLE,
                          "there is no private folder to unpack '%s' into; set XDG_CACHE_HOME to "
                          "one that only this user can write to",
                          archive);
    int lease = -1;
    int lock = python_cache_lock(cache, "lock", LOCK_EX);
    if (lock >= 0) {
        sweep(cache);
        lease = lease_entry(cache, archive, out_entry);
    }
    int error = errno;
    if (lock >= 0)
        close(lock);
    if (lease < 0) {
        char reason[128];
        return host->fail(THAL_UNAVAILABLE,
                          "cannot make room for '%s' in '%s': %s; set XDG_CACHE_HOME to another "
                          "folder",
                          archive, cache, thal_errno_text(error, reason, sizeof reason));
    }
    *out_lease = lease;
    return THAL_OK;
}
