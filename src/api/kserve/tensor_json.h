/* A tensor's elements as JSON values, in both directions. These may run on any thread. */
#ifndef THAL_API_KSERVE_TENSOR_JSON_H
#define THAL_API_KSERVE_TENSOR_JSON_H

#include "base/text.h"
#include "request/tensor.h"
#include "json/cursor.h"

/* Gives an input that has its name and datatype, and no data yet, the elements of `value`, which
 * has just been read: one element, or an array that is flattened. The shape is not looked at.
 *
 * `expected_count` is an untrusted hint, and may be 0. The buffer is charged to the budget, and the
 * caller releases it, also on failure. As with any use of a cursor, only closing that tells whether
 * the elements ended in broken JSON. */
THAL_MUST_USE thal_status thal_tensor_read_json(thal_tensor *input, thal_json_cursor *cursor,
                                                const thal_json *value, size_t expected_count,
                                                thal_budget *budget, size_t *out_count);

/* The same, but it also reads what the cells of a table may be: null as a missing value, true and
 * false as numbers, and an integer written as a float. With the first of those, *refusal, if it is
 * still THAL_OK, becomes the failure of thal_tensor_read_json. The caller frees it. */
THAL_MUST_USE thal_status thal_tensor_read_json_cells(thal_tensor *input, thal_json_cursor *cursor,
                                                      const thal_json *value, size_t expected_count,
                                                      thal_budget *budget, size_t *out_count,
                                                      thal_status *refusal);

/* Adds an output's elements with commas between them, and no brackets. Fails for BYTES that are
 * not UTF-8; a lack of memory shows in text->failed. */
THAL_MUST_USE thal_status thal_tensor_write_json(const thal_tensor *output, thal_text *text);

#endif
