#include "repository/fingerprint.h"

#include "base/hash.h"
#include "os/file.h"

#include <string.h>
#include <sys/stat.h>

enum {
    DEEPEST = 32
};

typedef struct ancestor {
    dev_t device;
    ino_t inode;
    unsigned depth;
    const struct ancestor *parent;
} ancestor;

typedef struct walk {
    thal_fingerprint print;
    bool is_copy;     /* A fresh copy has new inodes, though nothing has changed. */
    bool only_shared; /* Leave out the versions and the configs at the top. */
} walk;

static void mix(walk *self, uint64_t value)
{
    self->print.hash = thal_hash(self->print.hash, &value, sizeof value);
}

static void add_file(walk *self, const struct stat *info)
{
    self->print.bytes += (uint64_t)info->st_size;
    mix(self, (uint64_t)info->st_size);
    mix(self, (uint64_t)info->st_mtim.tv_sec);
    mix(self, (uint64_t)info->st_mtim.tv_nsec);
    if (self->is_copy)
        return;
    /* The inode and ctime catch a file that was replaced with its time kept, as by `cp -p` or a
     * moved link. */
    mix(self, info->st_ino);
    mix(self, (uint64_t)info->st_ctim.tv_sec);
    mix(self, (uint64_t)info->st_ctim.tv_nsec);
}

static bool is_left_out(const walk *self, const char *name, const ancestor *folder)
{
    return self->only_shared && folder->depth == 0 &&
           (name[strspn(name, "0123456789")] == '\0' || strcmp(name, "config.pbtxt") == 0 ||
            strcmp(name, "configs") == 0);
}

/* What cannot be read is left out, so it counts as a change once it can be. */
static void add_path(walk *self, const char *path,
                     const ancestor *parent) /* NOLINT(misc-no-recursion) */
{
    struct stat info;
    if (stat(path, &info) != 0)
        return;
    if (!S_ISDIR(info.st_mode)) {
        add_file(self, &info);
        return;
    }
    ancestor folder = {info.st_dev, info.st_ino, parent ? parent->depth + 1 : 0, parent};
    for (const ancestor *above = parent; above; above = above->parent) {
        if (folder.depth > DEEPEST || (above->device == info.st_dev && above->inode == info.st_ino))
            return;
    }
    thal_arena arena = {0};
    const char **names = NULL;
    size_t count = 0;
    thal_status_free(thal_directory_list(&arena, path, &names, &count));
    for (size_t i = 0; i < count; i++) {
        const char *child = thal_path_join(&arena, path, names[i]);
        if (!child || is_left_out(self, names[i], &folder))
            continue;
        self->print.hash = thal_hash(self->print.hash, names[i], strlen(names[i]) + 1);
        add_path(self, child, &folder);
    }
    thal_arena_deinit(&arena);
}

static void add_model(walk *self, const thal_location *location)
{
    thal_arena arena = {0};
    const char *path = location->file_name
                           ? thal_path_join(&arena, location->directory, location->file_name)
                           : location->directory;
    if (path)
        add_path(self, path, NULL);
    thal_arena_deinit(&arena);
}

thal_fingerprint thal_fingerprint_version(const thal_location *location, const char *directory)
{
    walk self = {{THAL_HASH_START, 0}, location->is_copy, !location->flat};
    add_model(&self, location);
    self.only_shared = false;
    if (!location->flat)
        add_path(&self, directory, NULL);
    return self.print;
}

thal_status thal_fingerprint_model(const thal_location *location, uint64_t *out_hash)
{
    if (location->remote)
        return thal_remote_stamp(location->remote, location->name, out_hash);
    walk self = {.print.hash = THAL_HASH_START};
    add_model(&self, location);
    *out_hash = self.print.hash;
    return THAL_OK;
}
