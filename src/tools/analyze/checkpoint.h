/* A study's measurements on disk, so that a later run takes only those that are missing. */
#ifndef THAL_ANALYZE_CHECKPOINT_H
#define THAL_ANALYZE_CHECKPOINT_H

#include "tools/analyze/study.h"

#define THAL_CHECKPOINT_SIGNATURE "{\"thalassa_analyze_checkpoint\":"

/* Fills the empty history, unless there is no file or it has another fingerprint. */
THAL_MUST_USE thal_status thal_checkpoint_read(thal_study *study);

/* Failed trials are left out, so that the next run tries them again. */
THAL_MUST_USE thal_status thal_checkpoint_write(const thal_study *study);

#endif
