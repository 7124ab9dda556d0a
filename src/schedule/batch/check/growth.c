#include "schedule/batch/check/growth.h"

#include "base/checked.h"
#include "base/clock.h"
#include "schedule/batch/check/trial_rows.h"

enum {
    GROWTH = 8,
    /* Clients may have to wait for a trial's batch, so it grows no further than this. */
    LONGEST_BATCH_MS = 1000,
    LONGEST_MEASURED_BATCH_MS = 250,
    /* A stall only ever adds time, so a size counts as slow once it has been so this often. */
    TIMINGS = 3,
};

/* Whether a row costs at least a quarter less than it did in the smaller batch. */
static bool pays(double row_ns, double earlier_row_ns)
{
    return row_ns <= 0.75 * earlier_row_ns;
}

void thal_growth_note(thal_growth *self, uint32_t rows, uint64_t ns)
{
    if (rows == self->rows) {
        self->ns = THAL_MIN(self->ns, ns);
        self->run_count++;
    } else if (rows == 1 && self->rows) {
        self->row_ns = THAL_MIN(self->row_ns, (double)ns);
    } else if (rows > self->rows) {
        double row_ns = self->rows ? (double)self->ns / self->rows : 0;
        if (self->measures && rows > THAL_TRIAL_ROWS && ns > THAL_SHORT_BATCH_NS &&
            !pays((double)ns / rows, row_ns)) {
            self->rejected_count++;
            return;
        }
        *self = (thal_growth){self->max_rows, self->measures, rows, ns, row_ns, .run_count = 1};
    }
}

/* Takes time to be proportional to rows, which seldom promises too much. */
static uint64_t rows_within(const thal_growth *self, uint64_t limit_ns)
{
    return self->rows * limit_ns / THAL_MAX(self->ns, 1);
}

static uint64_t affordable_rows(const thal_growth *self)
{
    if (!self->measures)
        return rows_within(self, LONGEST_BATCH_MS * THAL_NS_PER_MS);
    uint64_t rows = rows_within(self, THAL_SHORT_BATCH_NS);
    bool doubles = pays((double)self->ns / self->rows, self->row_ns) &&
                   2 * self->ns <= LONGEST_MEASURED_BATCH_MS * THAL_NS_PER_MS;
    return doubles ? THAL_MAX(rows, 2 * (uint64_t)self->rows) : rows;
}

uint32_t thal_growth_next(const thal_growth *self)
{
    if (self->rows >= self->max_rows || self->rejected_count == TIMINGS)
        return 0;
    uint64_t rows = THAL_MIN((uint64_t)self->rows * GROWTH, self->max_rows);
    rows = THAL_MIN(rows, affordable_rows(self));
    if (rows >= THAL_MIN(2 * (uint64_t)self->rows, self->max_rows))
        return (uint32_t)rows;
    return self->measures && self->run_count < TIMINGS ? self->rows : 0;
}
