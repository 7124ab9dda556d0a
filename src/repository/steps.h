/* How an ensemble finds, and remembers, the models of its steps. */
#ifndef THAL_STEPS_H
#define THAL_STEPS_H

#include "schedule/ensemble/plan.h"

typedef struct thal_version thal_version;

/* A model that an ensemble calls, as its config names it. */
typedef struct thal_dependency {
    const char *name;
    int64_t number; /* Or THAL_LATEST_VERSION. */
} thal_dependency;

/* Each once, in the order written. Empty for a model that is not an ensemble. */
typedef struct thal_dependencies {
    thal_dependency *items;
    size_t count;
} thal_dependencies;

/* Pins a step's model, or says why an ensemble cannot use it and how to fix that. */
typedef struct thal_step_finder {
    thal_status (*acquire)(void *context, thal_dependency step, thal_version **out_version);
    void *context;
} thal_step_finder;

/* How deep calls between models may go, and so how deep ensembles may be nested. */
#define THAL_MAX_CALL_DEPTH 32

/* For these three, the config need not be complete. */
size_t thal_steps_count(const thal_config *config);
/* Steps count from 1. The name is NULL when memory is short. */
thal_dependency thal_steps_read(const thal_config *config, size_t number, thal_arena *arena);
THAL_MUST_USE thal_status thal_steps_list(const thal_config *config, thal_arena *arena,
                                          thal_dependencies *out_dependencies);

/* Completes the config of an ensemble's version against the models that are loaded now, sets its
 * dependencies and nesting, and plans it. No step stays pinned. */
THAL_MUST_USE thal_status thal_steps_plan(const thal_step_finder *finder, thal_version *version,
                                          thal_ensemble_plan *out_plan);

#endif
