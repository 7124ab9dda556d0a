/* One loaded version of a model: everything that a request to it needs. */
#ifndef THAL_VERSION_H
#define THAL_VERSION_H

#include "backend/model.h"
#include "repository/steps.h"
#include "schedule/scheduler.h"

struct thal_version {
    const thal_runtime *runtime;
    int64_t number;
    thal_config *config;
    thal_stats *stats;
    thal_model *model; /* NULL for an ensemble. */
    thal_scheduler *scheduler;
    atomic_bool *output_warned; /* For each output: whether it was reported as unlike its config. */
    thal_pins pins;             /* Held by each request and each call that uses the version. */

    /* For an ensemble. It pins no step between requests, so they can be unloaded in any order. */
    thal_dependencies dependencies;
    uint32_t nesting; /* 1 more than its deepest step's; 0 for other models. */
};

/* Loads a version from its own copy of `config`. Blocks. */
THAL_MUST_USE thal_status thal_version_create(const thal_runtime *runtime,
                                              const thal_step_finder *finder,
                                              const thal_config *config, int64_t number,
                                              const char *directory, thal_version **out_version);

/* Waits for its pins, to which no more may be added, and unloads it. Accepts NULL. */
void thal_version_destroy(thal_version *version);

/* Whether it can serve now; for an ensemble, whether each step can. May block briefly. */
bool thal_version_is_ready(thal_version *version);

#endif
