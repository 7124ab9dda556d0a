/* Checks a request's inputs and outputs against a completed config. */
#ifndef THAL_CONFIG_INPUTS_H
#define THAL_CONFIG_INPUTS_H

#include "config/config.h"
#include "request/request.h"

/* Checks names, types, shapes and sizes, and sets `rows`. On success the inputs are in the
 * config's order and have the shapes that the model sees. */
THAL_MUST_USE thal_status thal_config_admit(const thal_config *config, thal_request *request);

/* Names, types and shapes the one input of a raw request, from the size of its data. */
THAL_MUST_USE thal_status thal_config_describe_raw(const thal_config *config,
                                                   thal_request *request);

/* The shape that clients see, for messages: "[-1,4]" for dims [4] on a model that batches. */
thal_shape_string thal_config_shape_text(const thal_config *config,
                                         const thal_config_tensor *tensor);

/* The refusal of two inputs that should have the same number of rows. */
THAL_MUST_USE thal_status thal_config_fail_rows(const thal_config *config, const thal_tensor *input,
                                                const thal_tensor *other);

#endif
