/* Answers an ensemble's requests by calling its steps through the host table. */
#ifndef THAL_SCHEDULE_ENSEMBLE_ENSEMBLE_H
#define THAL_SCHEDULE_ENSEMBLE_ENSEMBLE_H

#include "model/runtime.h"
#include "observe/metrics/stats.h"
#include "schedule/ensemble/plan.h"
#include "schedule/scheduler.h"

/* The plan is copied. What it points to, the runtime and the statistics are borrowed until the
 * scheduler is destroyed, which waits for any steps that failed requests have left running. */
THAL_MUST_USE thal_status thal_ensemble_create(const thal_runtime *runtime,
                                               const thal_ensemble_plan *plan, thal_stats *stats,
                                               thal_scheduler **out_scheduler);

#endif
