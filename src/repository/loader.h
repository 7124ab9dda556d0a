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
    thal_step_finder steps; /* Without one, an ensemble is read and then postponed. */
} thal_loader;

/* The outcome: all of the versions, or none and the reason. */
typedef struct thal_load {
    thal_status error;
    int64_t *numbers; /* Ascending. After a failure, those that were meant to load, if known. */
    thal_version **versions; /* In the same order; all NULL after a failure. */
    size_t count;
    thal_dependencies dependencies; /* Known once the config is read, even if the load fails. */
    bool postponed;                 /* It has neither versions nor an error yet. */
    thal_arena arena;
} thal_load;

/* Blocks, and logs the outcome. */
void thal_loader_load(const thal_loader *loader, const thal_location *location,
                      thal_load *out_load);

/* Unloads the versions, waiting for their pins. */
void thal_load_deinit(thal_load *load);

#endif
