#include "tools/perf/sweep.h"

#include "base/clock.h"
#include "base/log.h"

#include <errno.h>
#include <math.h>
#include <unistd.h>

enum {
    MAX_LEVELS = 100000,
};

typedef struct sweep {
    thal_sweep_options options;
    thal_perf *perf;
    thal_arena arena;
    thal_sweep_row *rows;
    size_t row_count;
    bool within_limit; /* Of the last level. */
    int exit_status;
} sweep;

static thal_status fail_measurement(sweep *self, const thal_perf_result *result, double level)
{
    if (!result->request_count) {
        self->exit_status = THAL_SWEEP_BAD_OPTION;
        return thal_fail(THAL_INVALID_ARG,
                         "No valid requests recorded within time interval. Please use a larger "
                         "time window (-p MS), or --measurement-mode count_windows");
    }
    self->exit_status = self->row_count ? 0 : THAL_SWEEP_UNSTABLE;
    return thal_fail(THAL_UNAVAILABLE,
                     "Failed to obtain stable measurement within %u measurement windows for %s %g "
                     "(about %g infer/sec); lengthen the windows with -p, or allow more variation "
                     "with -s",
                     self->options.perf.max_windows,
                     self->options.open_loop ? "request rate" : "concurrency", level,
                     result->throughput);
}

static thal_status measure(sweep *self, double level)
{
    const thal_sweep_options *options = &self->options;
    thal_perf_facts facts = thal_perf_describe(self->perf);
    thal_perf_load load = options->load;
    thal_perf_result result;
    if (options->open_loop)
        load.rate = level;
    else
        load.concurrency = (uint32_t)level;
    thal_sweep_print_load(options, level);
    THAL_TRY(thal_perf_measure(self->perf, load, &result));
    uint64_t limit_ns = options->perf.latency_limit_ns;
    self->within_limit = !limit_ns || result.latency_ns <= limit_ns;
    if (!result.stable && self->within_limit)
        return fail_measurement(self, &result, level);

    thal_sweep_row *rows = thal_arena_grow(&self->arena, self->rows, self->row_count, sizeof *rows);
    if (!rows)
        return thal_fail_memory();
    self->rows = rows;
    rows[self->row_count++] = thal_sweep_make_row(level, &result, facts.ensemble);
    thal_sweep_print_level(options, facts, &result);
    if (!self->within_limit)
        printf("Measured latency went over the set limit of %ju msec.\n",
               (uintmax_t)(limit_ns / THAL_NS_PER_MS));
    return THAL_OK;
}

static thal_status climb(sweep *self)
{
    const thal_sweep_options *options = &self->options;
    double end = options->end > 0     ? options->end
                 : options->open_loop ? INFINITY
                                      : THAL_PERF_MAX_CONCURRENCY;
    for (int i = 0; i < MAX_LEVELS && self->within_limit; i++) {
        double level = options->start + i * options->step;
        /* Steps such as 0.1 do not add up exactly. */
        if (level > end + options->step * 1e-6)
            break;
        THAL_TRY(measure(self, level));
    }
    return THAL_OK;
}

static thal_status bisect(sweep *self)
{
    double low = self->options.start;
    double high = self->options.end;
    THAL_TRY(measure(self, low));
    if (!self->within_limit || high == low)
        return THAL_OK;
    THAL_TRY(measure(self, high));
    if (self->within_limit)
        return THAL_OK;
    while (high - low > self->options.step) {
        double middle = self->options.open_loop ? (low + high) / 2 : floor((low + high) / 2);
        THAL_TRY(measure(self, middle));
        *(self->within_limit ? &low : &high) = middle;
    }
    return THAL_OK;
}

/* Before the sweep, so that a wrong path costs nothing. An earlier file stays as it is. */
static thal_status check_writable(const char *path)
{
    bool existed = access(path, F_OK) == 0;
    FILE *file = fopen(path, "ae");
    if (!file)
        return thal_fail_errno(errno, "cannot write %s", path);
    fclose(file);
    if (!existed)
        unlink(path);
    return THAL_OK;
}

static thal_status write_csv(sweep *self)
{
    FILE *file = fopen(self->options.csv_path, "we");
    if (file)
        thal_sweep_write_csv(&self->options, self->rows, self->row_count, file);
    if (!file || fclose(file) != 0)
        return thal_fail_errno(errno, "cannot write %s", self->options.csv_path);
    return THAL_OK;
}

static thal_status run(sweep *self)
{
    thal_sweep_options *options = &self->options;
    if (options->csv_path)
        THAL_TRY(check_writable(options->csv_path));
    options->perf.on_window = options->verbose ? thal_sweep_print_window : NULL;
    options->perf.context = options;
    THAL_TRY(thal_perf_create(&options->perf, &self->perf));
    if (thal_perf_describe(self->perf).has_validation_data)
        thal_log(THAL_LOG_WARNING, "validation_data is not acted on: outputs are not compared");
    thal_sweep_print_settings(options);
    thal_status status = options->binary_search ? bisect(self) : climb(self);
    if (!self->row_count)
        return status;
    thal_sweep_print_summary(options, self->rows, self->row_count);
    thal_status unwritten = options->csv_path ? write_csv(self) : THAL_OK;
    if (!unwritten)
        return status;
    thal_status_free(status);
    self->exit_status = THAL_SWEEP_FAILED;
    return unwritten;
}

thal_status thal_sweep_run(const thal_sweep_options *options, int *out_exit_status)
{
    sweep self = {.options = *options, .within_limit = true, .exit_status = THAL_SWEEP_FAILED};
    thal_status status = run(&self);
    thal_perf_destroy(self.perf);
    thal_arena_deinit(&self.arena);
    const atomic_bool *stop = options->perf.client.stop;
    *out_exit_status = stop && atomic_load(stop) ? THAL_SWEEP_INTERRUPTED : self.exit_status;
    return status;
}
