/* A private temporary folder for a model's files. It is removed when its last reference goes, or
 * else by a later sweep. Its functions block. */
#ifndef THAL_OS_WORKSPACE_H
#define THAL_OS_WORKSPACE_H

#include "base/status.h"

typedef struct thal_workspace thal_workspace;

/* Holds an empty folder called `name`, which must be one plain part of a path. It is made in
 * `parent`, or in the system's temporary folder if that is NULL. */
THAL_MUST_USE thal_status thal_workspace_create(const char *parent, const char *name,
                                                thal_workspace **out_workspace);

/* Removes the workspaces in `parent` that this user's killed processes have left. */
void thal_workspace_sweep(const char *parent);

/* Both accept NULL. */
void thal_workspace_retain(thal_workspace *workspace);
void thal_workspace_release(thal_workspace *workspace);

const char *thal_workspace_directory(const thal_workspace *workspace);

/* Writes a new file, and the folders above it. Refuses a path that would lead outside. */
THAL_MUST_USE thal_status thal_workspace_write(thal_workspace *workspace, const char *path,
                                               const void *bytes, size_t size);

#endif
