/* Loads every version of one model that its policy selects. */
#ifndef THAL_LOADER_H
#define THAL_LOADER_H

#include "repository/scan.h"
#include "repository/version.h"

typedef struct thal_loader {
    const thal_schema *schema;
    const thal_runtime *runtime;
    thal_config_options config;
    uint32_t retry_count;
    bool can_reload;        /* Whether to note what each version was loaded from. */
    thal_step_finder steps; /* Without one, an ensemble is read and then postponed. */
    /* Optional. Asked, with the size of its files, before a version is loaded. */
    thal_status (*make_room)(void *context, uint64_t bytes);
    void *room_context;
} thal_loader;

/* What a model is loaded from. */
typedef struct thal_origin {
    thal_location location;    /* On disk. */
    const char *config_json;   /* In place of its config file. May be NULL. */
    thal_workspace *workspace; /* If the location is in one. */
} thal_origin;

/* The outcome: all of the versions, or none and the reason. Zeroed, it stands for no load. */
typedef struct thal_load {
    thal_origin origin; /* Its own copy. */
    thal_status error;
    bool config_is_unreadable;
    bool
        lost_a_step; /* The ensemble failed because a step went, which a new load may bring back. */
    int64_t *numbers; /* Ascending. After a failure, those that were meant to load, if known. */
    thal_version **versions; /* In the same order; all NULL after a failure. */
    size_t count;
    thal_dependencies dependencies; /* Known once the config is read, even if the load fails. */
    bool postponed;                 /* It has neither versions nor an error yet. */
    thal_arena arena;
} thal_load;

/* Blocks, and logs the outcome. A version of `serving` whose files, config and steps have not
 * changed is shared with the new load instead of being loaded again. */
void thal_loader_load(const thal_loader *loader, const thal_origin *origin,
                      const thal_load *serving, thal_load *out_load);

bool thal_load_holds(const thal_load *load, const thal_version *version);

/* The versions are left to the caller. */
void thal_load_deinit(thal_load *load);

#endif
