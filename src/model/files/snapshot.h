/* Private copies of some files, as they were when a version was loaded. The copy of /a/b is
 * ROOT/a/b, so relative paths between them hold. ROOT/.manifest lists the originals, each as three
 * strings that end in a NUL: its path, that path without links, and "INODE SIZE MTIME CTIME" with
 * the times in nanoseconds. In ROOT/.imported a Python worker lists those that it copies itself.
 *
 * The files are copied because `cp` writes into the same inode, so a hard link or an open
 * descriptor would see the change. These functions block. */
#ifndef THAL_MODEL_FILES_SNAPSHOT_H
#define THAL_MODEL_FILES_SNAPSHOT_H

#include "base/status.h"

typedef struct thal_snapshot thal_snapshot;

typedef struct thal_snapshot_plan {
    const char *model_name;
    const char **files; /* Absolute, and each once. Those that cannot be read are left out. */
    size_t count;
    /* Optional. Within this folder, whatever lies beside a copy or beside a folder that leads to
     * one is there as a link. "" is the file system's root. */
    const char *linked_from;
    /* The folder of a model that runs in a Python worker, or NULL; ROOT/.model names it. Such a
     * model may be writing its own files as they are copied, and it opens its libraries where
     * they are, so the copies need not be on a disk that lets programs run. */
    const char *python_folder;
} thal_snapshot_plan;

/* False if the user has turned snapshots off. */
bool thal_snapshots_are_wanted(void);

/* Adds a snapshot to the list, which starts as NULL. Its root lives until the list is destroyed. */
THAL_MUST_USE thal_status thal_snapshots_add(thal_snapshot **list, const thal_snapshot_plan *plan,
                                             const char **out_root);
void thal_snapshots_destroy(thal_snapshot *list);

/* Whether an original has changed or gone. */
bool thal_snapshots_are_outdated(const thal_snapshot *list);

/* Takes `status`, and returns it with the path of each copy replaced by the original's. */
THAL_MUST_USE thal_status thal_snapshots_name_originals(const thal_snapshot *list,
                                                        thal_status status);

/* Removes the snapshots that killed servers have left. */
void thal_snapshot_sweep(void);

#endif
