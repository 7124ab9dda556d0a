/* Runs a request at a greater length than its own, so that it can share a batch: a padded copy
 * goes to the backend, and its outputs are trimmed.
 *
 * A wrong pad value or a forgotten mask would change answers silently. So the first padded requests
 * for each output of a repeatable model also run as they came, and that is the answer that their
 * clients get. If the two differ, padding is turned off. A padded request that fails runs again in
 * the same way, since its neighbours' length may be the cause. */
#ifndef THAL_SCHEDULE_BATCH_PADDING_H
#define THAL_SCHEDULE_BATCH_PADDING_H

#include "model/model.h"
#include "schedule/batch/own_requests.h"

typedef struct thal_padding {
    const thal_model *model;
    thal_own_runner *runner;
    atomic_uint *agreed_counts; /* For each output, since a request may ask for only some. */
    atomic_bool has_reported_failure;
    atomic_bool changes_answers;
} thal_padding;

/* For any model. The model and the runner are borrowed. */
void thal_padding_init(thal_padding *self, const thal_model *model, thal_own_runner *runner);

/* The size of the request's padded dimensions, or 0 if it must run as it is: they differ, an input
 * that has them is left out (it may be the mask), or it is in a sequence, whose order must hold. */
uint32_t thal_padding_length_of(const thal_config *config, const thal_request *request);

/* Whether each output's shape is known from the length, so that the answers to a request's rows
 * fit together if they run apart. */
bool thal_padding_fixes_outputs(const thal_config *config);

/* On success it takes `request`, and gives the copy to run in its place. Calls nothing and copies
 * no data, so a scheduler's lock may be held. */
THAL_MUST_USE thal_status thal_padding_begin(thal_padding *self, thal_request *request,
                                             uint32_t length, thal_request **out_copy);

/* Just before a request runs: writes its inputs, if it is such a copy. */
void thal_padding_fill(thal_request *request);

#endif
