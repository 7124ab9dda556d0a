/* Writing to disk without harming what someone else put there. A folder made here gets a marker
 * file: only such a folder is ever emptied, and a repository scan skips it. These block. */
#ifndef THAL_ANALYZE_FILES_H
#define THAL_ANALYZE_FILES_H

#include "base/arena.h"
#include "base/status.h"
#include "base/text.h"

/* Makes and marks whichever parts of the path are missing. */
THAL_MUST_USE thal_status thal_folder_make(thal_arena *arena, const char *path);
THAL_MUST_USE thal_status thal_folder_mark(thal_arena *arena, const char *path);
bool thal_folder_is_marked(thal_arena *arena, const char *path);

/* Whether it holds anything but the marker. */
bool thal_folder_has_content(const char *path);

/* Removes all that is in it but the marker, and follows no link inside. */
THAL_MUST_USE thal_status thal_folder_empty(const char *path);

/* Copies a file or a folder to a path that is free, following links. */
THAL_MUST_USE thal_status thal_tree_copy(const char *from, const char *to);

/* Whether `path`, which need not exist, is the existing `folder` or lies below it. */
bool thal_path_is_within(const char *path, const char *folder);

/* Fails if there is a file that does not start with `signature`, naming `flag` as the way out. */
THAL_MUST_USE thal_status thal_file_claim(const char *path, const char *signature,
                                          const char *flag);

/* Replaces the file in one step. Frees `text`, also on failure. */
THAL_MUST_USE thal_status thal_file_publish(const char *path, thal_text *text);

#endif
