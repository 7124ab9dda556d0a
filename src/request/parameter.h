#ifndef THAL_REQUEST_PARAMETER_H
#define THAL_REQUEST_PARAMETER_H

#include "base/arena.h"
#include "base/status.h"

/* Appends a deep copy of `parameter` to an array that grows in the arena. */
THAL_MUST_USE thal_status thal_parameters_add(thal_arena *arena, thal_parameter **parameters,
                                              size_t *count, const thal_parameter *parameter);

/* Stores `parameter` in its field of `body` if it is one that the server itself reads, and then
 * sets *out_taken. Fails on a value of the wrong kind, and on a reserved name. */
THAL_MUST_USE thal_status thal_parameter_take_known(thal_arena *arena,
                                                    const thal_parameter *parameter,
                                                    thal_request_body *body, bool *out_taken);

#endif
