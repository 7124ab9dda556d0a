/* Joins requests into the tensors that a model is run on. */
#ifndef THAL_MODEL_GATHER_H
#define THAL_MODEL_GATHER_H

#include "config/config.h"
#include "model/batch.h"

/* The requests must have the same inputs in the same order, with shapes that can be joined. The
 * result lives in the batch. A lone request's data is shared, not copied, if it is aligned. */
THAL_MUST_USE thal_status thal_gather(const thal_config *config, thal_batch *batch,
                                      thal_request *const *requests, size_t count,
                                      thal_run *out_run);

#endif
