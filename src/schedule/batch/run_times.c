#include "schedule/batch/run_times.h"

#include "base/checked.h"

#include <math.h>

enum {
    AVERAGED_RUNS = 8,
    /* A size is forgotten after this many runs of other sizes. Otherwise one that was slow once,
     * while the model warmed up, would never be tried again. */
    REMEMBERED_RUNS = 128,
};

static bool is_known(const thal_run_times *times, const thal_run_time *time)
{
    return time->count && times->run_count - time->last_run < REMEMBERED_RUNS;
}

static size_t size_of(const thal_run_times *times, uint32_t rows)
{
    return THAL_MIN((size_t)(31 - __builtin_clz(rows | 1)), THAL_COUNT(times->by_size) - 1);
}

bool thal_run_times_has_seen(const thal_run_times *times, uint32_t rows)
{
    return is_known(times, &times->by_size[size_of(times, rows)]);
}

void thal_run_times_add(thal_run_times *times, uint32_t rows, uint64_t run_ns)
{
    rows = THAL_MAX(rows, 1);
    thal_run_time *time = &times->by_size[size_of(times, rows)];
    if (!is_known(times, time))
        *time = (thal_run_time){.ns = (float)run_ns};
    time->count = THAL_MIN(time->count + 1, AVERAGED_RUNS);
    time->last_run = ++times->run_count;

    float weight = 1 / (float)time->count;
    float expected_ns = time->rows ? time->ns * (float)rows / time->rows : time->ns;
    /* Within a range of sizes, time may be constant or proportional. Neither is deviation. */
    float error_ns = THAL_MIN(fabsf((float)run_ns - time->ns), fabsf((float)run_ns - expected_ns));
    time->deviation_ns += weight * (error_ns - time->deviation_ns);
    time->rows += weight * ((float)rows - time->rows);
    time->ns += weight * ((float)run_ns - time->ns);
}

static uint64_t predict(const thal_run_times *times, float rows, float deviations)
{
    float below_rows = 0;
    float below_ns = 0;
    for (size_t i = 0; i < THAL_COUNT(times->by_size); i++) {
        const thal_run_time *time = &times->by_size[i];
        if (!is_known(times, time))
            continue;
        float ns = time->ns + deviations * time->deviation_ns;
        if (time->rows >= rows)
            return (uint64_t)(below_ns +
                              (ns - below_ns) * (rows - below_rows) / (time->rows - below_rows));
        below_rows = time->rows;
        below_ns = ns;
    }
    /* The cap, of eleven days, lets callers add and multiply predictions. */
    return below_rows ? (uint64_t)THAL_MIN(below_ns * rows / below_rows, 1e15F) : 0;
}

uint64_t thal_run_times_typical(const thal_run_times *times, uint32_t rows)
{
    return predict(times, (float)THAL_MAX(rows, 1), 0);
}

uint64_t thal_run_times_slow(const thal_run_times *times, uint32_t rows)
{
    return predict(times, (float)THAL_MAX(rows, 1), 2);
}

uint32_t thal_run_times_most_rows(const thal_run_times *times, uint64_t limit_ns, uint32_t max_rows)
{
    if (thal_run_times_typical(times, max_rows) <= limit_ns)
        return max_rows;
    uint32_t fits = 1;
    for (uint32_t too_many = max_rows; too_many - fits > 1;) {
        uint32_t rows = fits + (too_many - fits) / 2;
        if (thal_run_times_typical(times, rows) <= limit_ns)
            fits = rows;
        else
            too_many = rows;
    }
    return fits;
}
