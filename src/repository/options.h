#ifndef THAL_REPOSITORY_OPTIONS_H
#define THAL_REPOSITORY_OPTIONS_H

#include "thalassa/types.h"

typedef enum thal_control_mode {
    THAL_CONTROL_NONE,
    THAL_CONTROL_POLL,
    THAL_CONTROL_EXPLICIT,
} thal_control_mode;

typedef struct thal_repository_options {
    /* Repositories. With `loose_paths`, each may also be one model's folder or a model file. */
    const char *const *paths;
    size_t path_count;
    bool loose_paths;
    thal_control_mode mode;
    const char *const *first_models; /* In explicit mode. A lone "*" means all. */
    size_t first_model_count;
    int32_t poll_interval_s; /* 0 or less never polls. */
    uint32_t thread_count;
    uint32_t drain_timeout_s; /* Then the requests of a replaced version are cancelled. */
    bool on_demand;
    size_t memory_budget; /* For models loaded on demand; 0 for none. */
} thal_repository_options;

#endif
