/* One loaded version of a model: everything that a request to it needs. */
#ifndef THAL_VERSION_H
#define THAL_VERSION_H

#include "backend/model.h"
#include "schedule/scheduler.h"

typedef struct thal_version {
    int64_t number;
    thal_config *config;
    thal_stats *stats;
    thal_model *model;
    thal_scheduler *scheduler;
    atomic_bool *output_warned; /* For each output: whether it was reported as unlike its config. */
    thal_pins pins;             /* Held by each request and each call that uses the version. */
} thal_version;

/* Loads a version from its own copy of `config`. Blocks. */
THAL_MUST_USE thal_status thal_version_create(const thal_runtime *runtime,
                                              const thal_config *config, int64_t number,
                                              const char *directory, thal_version **out_version);

/* Waits for its pins, to which no more may be added, and unloads it. Accepts NULL. */
void thal_version_destroy(thal_version *version);

/* Whether it can serve now. May block briefly. */
bool thal_version_is_ready(thal_version *version);

#endif
