/* The sequence batcher: keeps each sequence on one instance, and runs its requests in order. */
#ifndef THAL_SCHEDULE_SEQUENCE_SEQUENCE_H
#define THAL_SCHEDULE_SEQUENCE_SEQUENCE_H

#include "model/model.h"
#include "schedule/scheduler.h"

/* The model, whose `stats` must be set, and `pins` are borrowed until the scheduler is destroyed.
 * Each live sequence holds one of the pins, so whoever submits a request must hold one too. */
THAL_MUST_USE thal_status thal_sequence_batcher_create(thal_model *model, thal_pins *pins,
                                                       thal_scheduler **out_scheduler);

#endif
