/* Splits a batch's outputs among its requests, as slices that share the batch's memory. */
#ifndef THAL_MODEL_SCATTER_H
#define THAL_MODEL_SCATTER_H

#include "config/config.h"
#include "model/batch.h"
#include "request/response.h"

/* Fails unless the requests' shares add up to exactly each output. */
THAL_MUST_USE thal_status thal_scatter_check(const thal_config *config, const thal_batch *batch,
                                             thal_request *const *requests, size_t count);

/* After that check, once for each request in order. NULL when memory is short. */
thal_response *thal_scatter_next(const thal_config *config, thal_batch *batch,
                                 const thal_request *request, bool alone);

#endif
