#include "schedule/batch/check/row_compare.h"

#include "base/checked.h"
#include "request/element.h"

#include <math.h>

static const struct {
    double relative;
    double relative_for_halves; /* FP16 and BF16. */
    double absolute;
} tolerances[] = {
    [THAL_CLOSE_SAME_KERNELS] = {1e-5, 8e-3, 0},
    [THAL_CLOSE_OTHER_KERNELS] = {1e-3, 3e-2, 1e-6},
    [THAL_CLOSE_LOW_PRECISION] = {5e-2, 5e-2, 1e-4},
};

double thal_row_magnitude(thal_view row, thal_datatype datatype)
{
    double largest = 0;
    size_t width = thal_datatype_size(datatype);
    for (size_t at = 0; at < row.size && thal_datatype_is_real(datatype); at += width) {
        double value = fabs((double)thal_element_get(row.data + at, datatype));
        if (isfinite(value))
            largest = THAL_MAX(largest, value);
    }
    return largest;
}

bool thal_row_is_close(thal_view row, thal_view expected, thal_datatype datatype,
                       thal_closeness closeness, double scale)
{
    if (thal_view_equal(row, expected))
        return true;
    if (!thal_datatype_is_real(datatype) || row.size != expected.size)
        return false;
    size_t width = thal_datatype_size(datatype);
    double relative =
        width == 2 ? tolerances[closeness].relative_for_halves : tolerances[closeness].relative;
    double least = tolerances[closeness].absolute + relative * scale / 10;
    for (size_t at = 0; at < row.size; at += width) {
        double a = (double)thal_element_get(row.data + at, datatype);
        double b = (double)thal_element_get(expected.data + at, datatype);
        bool is_close = isfinite(a) && isfinite(b) ? fabs(a - b) <= least + relative * fabs(b)
                                                   : a == b || (isnan(a) && isnan(b));
        if (!is_close)
            return false;
    }
    return true;
}
