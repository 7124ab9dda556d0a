/* Files and folders. These block and follow symbolic links. */
#ifndef THAL_OS_FILE_H
#define THAL_OS_FILE_H

#include "base/arena.h"
#include "base/status.h"

bool thal_path_exists(const char *path);
bool thal_path_is_directory(const char *path);

/* "directory/name" in the arena, or NULL when memory is short. */
char *thal_path_join(thal_arena *arena, const char *directory, const char *name);

/* PREFIX/`path`, where the running binary is in PREFIX/bin. NULL if that is unknown. */
char *thal_path_in_prefix(thal_arena *arena, const char *path);

/* The part after the last slash. */
const char *thal_path_basename(const char *path);

/* Whether `name`, read from a config, stays below the folder that it is joined to. */
bool thal_path_stays_inside(const char *name);

/* Makes the private folders that lead to `path`, whose first `existing_length` bytes name one that
 * is there. Returns 0 or an errno. */
int thal_path_make_parents(char *path, size_t existing_length);

/* Reads a regular file of at most `limit` bytes into the arena, and adds a NUL. */
THAL_MUST_USE thal_status thal_file_read(thal_arena *arena, const char *path, size_t limit,
                                         char **out_bytes, size_t *out_size);

/* Whether it is hidden, or is what an editor, Python or an operating system leaves behind. */
bool thal_name_is_ignored(const char *name);

/* The names in a folder, sorted by strcmp, without the ignored ones. */
THAL_MUST_USE thal_status thal_directory_list(thal_arena *arena, const char *path,
                                              const char ***out_names, size_t *out_count);

#endif
