/* The rows that the row check sends to a model. A row is held as a request of one row. */
#ifndef THAL_SCHEDULE_BATCH_CHECK_TRIAL_ROWS_H
#define THAL_SCHEDULE_BATCH_CHECK_TRIAL_ROWS_H

#include "config/config.h"
#include "request/request.h"

#define THAL_TRIAL_ROWS 4

/* Rows that have the same inputs, datatypes and shapes. A zeroed set is empty. */
typedef struct thal_row_set {
    thal_request *rows[THAL_TRIAL_ROWS];
    size_t count;
} thal_row_set;

void thal_row_set_clear(thal_row_set *set);

/* Gives an empty set one row of zeros, to be varied. That works only for floats of a fixed shape,
 * since any other value or size may be invalid for the model. A failure's message follows the word
 * "because". */
THAL_MUST_USE thal_status thal_row_set_add_blank(thal_row_set *set, const thal_config *config);

/* Copies those of an admitted request's first rows that fit the set and are not in it yet. */
void thal_row_set_collect(thal_row_set *set, const thal_config *config,
                          const thal_request *request);

/* Fills an empty set with `count` rows made from the examples, in turn. Variation 0 leaves them as
 * they are. The others draw each row's floats on a scale of its own, and integers from the range
 * that the examples span. With `adds_one`, that range includes 1. In odd variations, rows end in
 * runs of zeros. Strings stay as they are. */
THAL_MUST_USE thal_status thal_row_set_vary(const thal_row_set *examples, unsigned variation,
                                            bool adds_one, size_t count, thal_row_set *out_set);

/* The bytes of its largest row. */
size_t thal_row_set_row_size(const thal_row_set *set);

/* One request that holds the rows at the indexes in `order`. */
THAL_MUST_USE thal_status thal_row_set_join(const thal_row_set *set, const uint8_t *order,
                                            size_t count, thal_request **out_request);

#endif
