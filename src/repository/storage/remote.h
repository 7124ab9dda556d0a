/* A repository in an object store. Its functions block, and may run on several threads at once. */
#ifndef THAL_REPOSITORY_STORAGE_REMOTE_H
#define THAL_REPOSITORY_STORAGE_REMOTE_H

#include "base/arena.h"
#include "base/status.h"

typedef struct thal_remote thal_remote;

/* For a path that holds "://". Fails on a scheme that is not built, and makes no request. */
THAL_MUST_USE thal_status thal_remote_open(const char *url, thal_remote **out_remote);

/* Never blocks. Running calls fail within about a second, and later ones at once. Accepts NULL. */
void thal_remote_stop(thal_remote *remote);
void thal_remote_close(thal_remote *remote); /* Accepts NULL. */

/* The names of its model folders, in the arena. Each is one plain part of a path. */
THAL_MUST_USE thal_status thal_remote_list(thal_remote *remote, thal_arena *arena,
                                           const char ***out_names, size_t *out_count);

/* A number that changes when any of the model's objects does. */
THAL_MUST_USE thal_status thal_remote_stamp(thal_remote *remote, const char *name,
                                            uint64_t *out_stamp);

/* Copies the whole model into `directory`, which exists and is empty, or fails; the caller then
 * removes what is there. A file's modification time depends only on its object's version. */
THAL_MUST_USE thal_status thal_remote_fetch(thal_remote *remote, const char *name,
                                            const char *directory);

#endif
