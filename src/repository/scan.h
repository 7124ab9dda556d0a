/* Finds models and their versions on disk. Blocks; what it returns lives in the arena. */
#ifndef THAL_SCAN_H
#define THAL_SCAN_H

#include "repository/storage/remote.h"

/* A folder that holds this file was made by `thalassa analyze`, and is no model. */
#define THAL_ANALYZE_MARKER ".thalassa-analyze"

typedef struct thal_location {
    const char *name;
    const char *directory; /* Absolute. */
    bool flat;             /* The folder itself is version 1. */
    const char *file_name; /* Set if the model is that one file, in a flat folder. */
    const char *twin;      /* Where another model of this name is, if there is one. */
    thal_remote *remote;   /* If it is not on disk; `directory` is then its URL. */
    bool is_copy;          /* It is the local copy of a remote model. */
} thal_location;

typedef struct thal_sources {
    const char *const *paths;
    thal_remote **remotes; /* For each path; NULL where it is on disk. */
    size_t count;
    bool loose; /* Each may also be one model's folder or a model file. */
} thal_sources;

/* The models of the sources, sorted by name, each name once. Unless `quiet`, it warns of what looks
 * like a mistake. */
THAL_MUST_USE thal_status thal_scan_paths(thal_arena *arena, const thal_sources *sources,
                                          bool quiet, thal_location **out_locations,
                                          size_t *out_count);

/* The model's version numbers, ascending. Fails if it has none. */
THAL_MUST_USE thal_status thal_scan_versions(thal_arena *arena, const thal_location *location,
                                             int64_t **out_versions, size_t *out_count);

/* NULL when memory is short. */
const char *thal_version_directory(thal_arena *arena, const thal_location *location,
                                   int64_t version);

#endif
