/* Chooses the sizes of the row check's growing batches, and with them the batch limit. It reads no
 * clock. */
#ifndef THAL_SCHEDULE_BATCH_CHECK_GROWTH_H
#define THAL_SCHEDULE_BATCH_CHECK_GROWTH_H

#include <stdbool.h>
#include <stdint.h>

/* A measured limit is at most this. */
#define THAL_MOST_MEASURED_ROWS 256
/* A batch that runs no longer than this is worth forming, even if it saves the model nothing. */
#define THAL_SHORT_BATCH_NS UINT64_C(25000000)

/* Zero it, then set the first two fields. */
typedef struct thal_growth {
    uint32_t max_rows;
    bool measures; /* Nobody chose `max_rows`, so stop where larger batches no longer pay. */

    uint32_t rows; /* The limit so far. */
    uint64_t ns;   /* The least time that a batch of that size took. */
    double row_ns; /* The same for each row of the size before it. */
    unsigned run_count;
    unsigned rejected_count; /* Batches above the limit that took too long. */
} thal_growth;

/* A batch has given the right results. Give sizes in rising order, from one row on. */
void thal_growth_note(thal_growth *self, uint32_t rows, uint64_t ns);

/* The size to run next, which may be the limit once more; or 0 if the limit is final. */
uint32_t thal_growth_next(const thal_growth *self);

#endif
