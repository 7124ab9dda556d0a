/* Whether a row's results are the same in two runs of a model. */
#ifndef THAL_SCHEDULE_BATCH_CHECK_ROW_COMPARE_H
#define THAL_SCHEDULE_BATCH_CHECK_ROW_COMPARE_H

#include "base/view.h"
#include "request/tensor.h"

/* How far floats may differ. Integers and strings must be equal. */
typedef enum thal_closeness {
    /* The row had the same place in batches of the same size, so the same kernels computed it. */
    THAL_CLOSE_SAME_KERNELS,
    /* Another size or place may have brought other kernels, which round differently. */
    THAL_CLOSE_OTHER_KERNELS,
    /* The same, if the kernels may compute in BF16 or TF32. */
    THAL_CLOSE_LOW_PRECISION,
} thal_closeness;

/* The largest finite magnitude among floats, and 0 for other datatypes. */
double thal_row_magnitude(thal_view row, thal_datatype datatype);

/* `scale` is the largest magnitude among the values computed with the row. Where terms cancel,
 * rounding errors are relative to that, and not to the small result. */
bool thal_row_is_close(thal_view row, thal_view expected, thal_datatype datatype,
                       thal_closeness closeness, double scale);

#endif
