/* Tensors and requests seen as rows: slices along the first dimension. */
#ifndef THAL_SCHEDULE_BATCH_ROWS_H
#define THAL_SCHEDULE_BATCH_ROWS_H

#include "base/view.h"
#include "request/request.h"

/* The bytes of the `count` rows at *offset, which moves past them. The tensor must be valid, and
 * have that many rows left. */
thal_view thal_rows_next(const thal_tensor *tensor, size_t *offset, size_t count);

/* Whether a row of one has the datatype and shape of a row of the other. */
bool thal_rows_are_alike(const thal_tensor *a, const thal_tensor *b);

/* Whether two tensors hold the same bytes. */
bool thal_rows_are_equal(const thal_tensor *a, const thal_tensor *b);

/* For a request that shares its inputs with another: sets its rows and its inputs' shapes. */
void thal_request_set_rows(thal_request *request, size_t rows);

/* After thal_request_set_rows: narrows each input to the next rows of `whole`. `offsets` has the
 * position reached in each input, and starts as zeros. */
void thal_request_take_rows(thal_request *part, const thal_request *whole, size_t *offsets);

#endif
