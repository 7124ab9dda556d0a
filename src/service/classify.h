/* The classification extension: each row's best scores, as "score:index" or "score:index:label". */
#ifndef THAL_CLASSIFY_H
#define THAL_CLASSIFY_H

#include "config/config.h"
#include "request/request.h"

/* Refuses, before the model runs, a request to classify an output whose type has no scores. */
THAL_MUST_USE thal_status thal_classify_check(const thal_config *config,
                                              const thal_request *request);

/* Replaces the tensor by BYTES of shape [k], or [rows, k] if `batched`. Ties go to the lower
 * index, and NaN ranks last. */
THAL_MUST_USE thal_status thal_classify(const thal_config_tensor *declared, bool batched,
                                        uint32_t class_count, thal_arena *arena,
                                        thal_tensor *tensor);

#endif
