/* One attempt to show that a model keeps rows apart: that a row's results do not depend on the
 * other rows of its batch, on their number, or on its place among them.
 *
 * It names the requests to run, one at a time, and judges their responses. It starts nothing and
 * reads no clock. Not thread-safe. */
#ifndef THAL_SCHEDULE_BATCH_CHECK_ROW_TRIAL_H
#define THAL_SCHEDULE_BATCH_CHECK_ROW_TRIAL_H

#include "request/response.h"
#include "schedule/batch/check/trial_rows.h"

typedef enum thal_row_finding {
    THAL_ROWS_UNDECIDED,
    THAL_ROWS_APART,
    THAL_ROWS_INTERACT,
    THAL_ROWS_UNKNOWN, /* These examples cannot tell. Others may. */
} thal_row_finding;

typedef struct thal_row_trial_options {
    uint32_t max_rows;   /* At least 2. */
    bool measures;       /* See thal_growth. */
    size_t output_count; /* The most that a response has. */
    bool are_real;       /* The examples come from clients, and are not made up. */
    bool adds_one;       /* See thal_row_set_vary. */
    bool only_warns;     /* The finding is only logged: one round, and a wide tolerance. */
} thal_row_trial_options;

typedef struct thal_row_trial thal_row_trial;

typedef struct thal_row_outcome {
    thal_row_finding finding;
    uint32_t shown_rows; /* For THAL_ROWS_APART: the batch limit. */
    const char *reason;  /* For INTERACT and UNKNOWN. Follows "because"; owned by the trial. */
    size_t shown_bytes;  /* Of the inputs of a batch at the limit. */
    bool was_too_slow;   /* Time alone kept the limit from being higher. */
} thal_row_outcome;

/* The examples are borrowed, and must not be empty. NULL when memory is short. */
thal_row_trial *thal_row_trial_create(const thal_row_set *examples,
                                      const thal_row_trial_options *options);
void thal_row_trial_destroy(thal_row_trial *trial); /* Accepts NULL. */

/* The request to run next, which the caller owns; or NULL once there is an outcome. */
thal_request *thal_row_trial_next(thal_row_trial *trial);

/* Takes that request's response, and how long the model worked on it. */
void thal_row_trial_judge(thal_row_trial *trial, thal_response *response, uint64_t duration_ns);

thal_row_outcome thal_row_trial_outcome(const thal_row_trial *trial);

#endif
