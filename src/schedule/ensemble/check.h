/* The rules that an ensemble's tensors must keep, whatever the order of its steps. */
#ifndef THAL_SCHEDULE_ENSEMBLE_CHECK_H
#define THAL_SCHEDULE_ENSEMBLE_CHECK_H

#include "config/config.h"
#include "request/name_map.h"

/* A place where a config declares an ensemble tensor. */
typedef struct thal_ensemble_mention {
    size_t step; /* From 1; 0 is the ensemble itself. */
    bool is_input;
    const thal_config_tensor *declared;
} thal_ensemble_mention;

typedef struct thal_ensemble_tensor {
    const char *name;
    thal_ensemble_mention first;
    thal_ensemble_mention source; /* An input of the ensemble, or an output of a step. */
    /* A step's output that has the name of an input. Only the ensemble's outputs see it. */
    thal_ensemble_mention rewrite;
    bool is_read;
} thal_ensemble_tensor;

typedef struct thal_ensemble_draft {
    thal_config *config;
    const thal_config *const *models;
    size_t step_count;
    thal_arena scratch;
    thal_ensemble_tensor **tensors; /* In order of first mention. */
    size_t tensor_count;
    thal_name_map tensors_by_name;
} thal_ensemble_draft;

/* Fills in the tensors. On success each has one source and a reader, and they agree about it. */
THAL_MUST_USE thal_status thal_ensemble_check(thal_ensemble_draft *draft);

/* NULL if there is none of that name. */
thal_ensemble_tensor *thal_ensemble_find(const thal_ensemble_draft *draft, thal_view name);

/* Step `number`, from 1, of an ensemble's config. */
thal_pb thal_ensemble_step(const thal_config *config, size_t number);

/* A failure that starts with the file, the line of `field` in that step, and the step. */
THAL_MUST_USE thal_status thal_ensemble_fail(const thal_config *config, size_t number,
                                             const char *field, const char *format, ...)
    THAL_PRINTF(4, 5);

#endif
