/* Runs a request of more rows than a batch holds as several, one after another, and joins their
 * outputs. Only for a model that keeps rows apart. */
#ifndef THAL_SCHEDULE_BATCH_PARTS_H
#define THAL_SCHEDULE_BATCH_PARTS_H

#include "schedule/batch/own_requests.h"

/* Takes `whole`, and returns its first part for the caller to run. The rest go to the runner.
 * When memory is short, returns `whole` itself. Calls nothing, so a scheduler's lock may be held.
 */
thal_request *thal_parts_begin(thal_request *whole, uint32_t part_rows, thal_own_runner *runner);

#endif
