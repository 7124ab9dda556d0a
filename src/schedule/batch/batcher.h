/* Feeds one model's instances from a queue: the default scheduler and the dynamic batcher. */
#ifndef THAL_SCHEDULE_BATCH_BATCHER_H
#define THAL_SCHEDULE_BATCH_BATCHER_H

#include "model/model.h"
#include "schedule/scheduler.h"

/* The model, whose `stats` must be set, is borrowed until the scheduler is destroyed. */
THAL_MUST_USE thal_status thal_batcher_create(thal_model *model, thal_scheduler **out_scheduler);

#endif
