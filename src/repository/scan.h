/* Finds models and their versions on disk. Blocks; what it returns lives in the arena. */
#ifndef THAL_SCAN_H
#define THAL_SCAN_H

#include "base/arena.h"
#include "base/status.h"

typedef struct thal_location {
    const char *name;
    const char *directory; /* Absolute. */
    bool flat;             /* The folder itself is version 1. */
    const char *file_name; /* Set if the model is that one file, in a flat folder. */
    const char *twin;      /* Where another model of this name is, if there is one. */
} thal_location;

/* The models in `paths`, sorted by name, each name once. Each path is a repository; with `loose`
 * it may also be one model's folder or a model file. */
THAL_MUST_USE thal_status thal_scan_paths(thal_arena *arena, const char *const *paths,
                                          size_t path_count, bool loose,
                                          thal_location **out_locations, size_t *out_count);

/* The model's version numbers, ascending. Fails if it has none. */
THAL_MUST_USE thal_status thal_scan_versions(thal_arena *arena, const thal_location *location,
                                             int64_t **out_versions, size_t *out_count);

/* NULL when memory is short. */
const char *thal_version_directory(thal_arena *arena, const thal_location *location,
                                   int64_t version);

#endif
