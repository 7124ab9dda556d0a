/* The folder starts empty and gets only folders and new regular files, so once a key is known to
 * be a plain path, nothing can lead it outside. */
#include "repository/storage/s3/s3.h"

#include "base/clock.h"
#include "base/hash.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

static thal_status check_keys(const thal_s3_listing *listing, size_t prefix_length)
{
    if (!listing->count)
        return thal_fail(THAL_NOT_FOUND, "the folder has no objects; upload the model's files");
    for (size_t i = 0; i < listing->count; i++) {
        const char *key = listing->objects[i].key;
        if (!thal_s3_is_plain_path(key + prefix_length))
            return thal_fail(THAL_INVALID_ARG,
                             "the key '%s' has '..', '.' or '//' in it and could lead outside the "
                             "model's folder; rename or delete that object",
                             key);
    }
    return THAL_OK;
}

static thal_status check_room(const thal_s3_listing *listing, int root, const char *directory)
{
    uint64_t needed = 0, room = INT64_MAX;
    for (size_t i = 0; i < listing->count; i++) {
        if (__builtin_add_overflow(needed, listing->objects[i].size, &needed))
            needed = UINT64_MAX;
    }
    struct statvfs disk;
    if (fstatvfs(root, &disk) == 0 && disk.f_blocks)
        room = (uint64_t)disk.f_bavail * disk.f_frsize;
    if (needed <= room)
        return THAL_OK;
    return thal_fail(THAL_UNAVAILABLE,
                     "the model takes %" PRIu64 " MiB, but the disk of '%s' has %" PRIu64
                     " MiB free; set TRITON_AWS_MOUNT_DIRECTORY to a folder with more room",
                     needed >> 20, directory, room >> 20);
}

static thal_status fail_to_create(int error, const char *path)
{
    if (error == ENOSPC || error == EDQUOT)
        return thal_s3_fail_disk(error);
    return thal_fail_errno(error, "cannot create '%s'; rename or delete that object", path);
}

static thal_status make_parents(int root, const char *path)
{
    char parent[THAL_S3_MAX_KEY + 1];
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        snprintf(parent, sizeof parent, "%.*s", (int)(slash - path), path);
        if (mkdirat(root, parent, 0700) != 0 && errno != EEXIST)
            return fail_to_create(errno, parent);
    }
    return THAL_OK;
}

/* Tools mark a folder with an object of its name and a slash, or with an empty one of its name. */
static bool is_marker(int root, const thal_s3_object *object, const char *path)
{
    struct stat info;
    return object->key[strlen(object->key) - 1] == '/' ||
           (!object->size && fstatat(root, path, &info, 0) == 0 && S_ISDIR(info.st_mode));
}

/* Derives a modification time, between 2001 and 2017, from the ETag. The store's own times are in
 * seconds, so two versions can share one. */
static struct timespec version_time(const thal_s3_object *object)
{
    const char *version = object->etag[0] ? object->etag : object->modified;
    uint64_t ns = thal_hash(THAL_HASH_START, version, strlen(version));
    return (struct timespec){(time_t)(1000000000 + ns / THAL_NS_PER_S % 500000000),
                             (long)(ns % THAL_NS_PER_S)};
}

static thal_status copy_object(thal_s3_session *session, const thal_s3_object *object, int root,
                               const char *path)
{
    int fd = openat(root, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0700);
    if (fd < 0)
        return fail_to_create(errno, path);
    thal_status status = thal_s3_get(session, object, fd);
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, version_time(object)};
    if (!status && futimens(fd, times) != 0)
        status = thal_s3_fail_disk(errno);
    if (close(fd) != 0 && !status)
        status = thal_s3_fail_disk(errno);
    return thal_status_prefix(status, "'%s'", path);
}

static thal_status copy_all(thal_s3_session *session, const thal_s3_listing *listing,
                            size_t prefix_length, int root)
{
    for (size_t i = 0; i < listing->count; i++)
        THAL_TRY(make_parents(root, listing->objects[i].key + prefix_length));
    for (size_t i = 0; i < listing->count; i++) {
        const thal_s3_object *object = &listing->objects[i];
        const char *path = object->key + prefix_length;
        if (!is_marker(root, object, path))
            THAL_TRY(copy_object(session, object, root, path));
    }
    return THAL_OK;
}

thal_status thal_s3_download(thal_s3_session *session, const char *prefix, const char *directory)
{
    thal_s3_listing before, after;
    THAL_TRY(thal_s3_list(session, prefix, false, &before));
    THAL_TRY(check_keys(&before, strlen(prefix)));
    int root = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        return thal_fail_errno(errno, "cannot open '%s'", directory);
    thal_status status = check_room(&before, root, directory);
    if (!status)
        status = copy_all(session, &before, strlen(prefix), root);
    close(root);
    THAL_TRY(status);
    THAL_TRY(thal_s3_list(session, prefix, false, &after));
    return thal_s3_stamp(&before) == thal_s3_stamp(&after) ? THAL_OK : thal_s3_fail_changed();
}
