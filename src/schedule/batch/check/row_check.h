/* Finds out, while a model serves, whether it keeps rows apart: whether a row's result is
 * independent of the rest of its batch. It logs the finding.
 *
 * Trials run on the runtime's `row_checks` pool. The first uses rows made up from the config. Where
 * those cannot be made or prove nothing, later ones use copies of clients' rows. Thread-safe. */
#ifndef THAL_SCHEDULE_BATCH_CHECK_ROW_CHECK_H
#define THAL_SCHEDULE_BATCH_CHECK_ROW_CHECK_H

#include "model/model.h"
#include "schedule/batch/own_requests.h"

typedef struct thal_row_check thal_row_check;

/* *out_check is NULL for a model that needs no check or can have none. The other functions accept
 * that. The model and the runner are borrowed. */
THAL_MUST_USE thal_status thal_row_check_create(const thal_model *model, thal_own_runner *runner,
                                                thal_row_check **out_check);

/* Once the runner works. Does not wait for the trial, unless the runtime says so. */
void thal_row_check_start(thal_row_check *check);

/* Offers a client's request as a source of example rows, which are copied. Hold no lock. */
void thal_row_check_observe(thal_row_check *check, const thal_request *request);

/* The largest batch in which the model is shown to keep rows apart, or 0. Any lock may be held. */
uint32_t thal_row_check_shown_rows(const thal_row_check *check);

/* The bytes of that batch's inputs if the limit is a measured one, and otherwise SIZE_MAX. */
size_t thal_row_check_shown_bytes(const thal_row_check *check);

/* Tells of a client's batch. If full ones turn out to be much quicker than the trial that set a
 * measured limit, there is another trial. Any lock may be held, but calls must not overlap. */
void thal_row_check_note_run(thal_row_check *check, uint32_t rows, uint64_t run_ns);

/* Waits for a running trial, which ends early if the runner cancels its request. */
void thal_row_check_destroy(thal_row_check *check);

#endif
