/* Measures a range of loads, and prints perf_analyzer's report as it goes. */
#ifndef THAL_PERF_SWEEP_H
#define THAL_PERF_SWEEP_H

#include "tools/perf/perf.h"

#include <stdio.h>

typedef struct thal_sweep_options {
    thal_perf_options perf;
    /* The levels. An `end` of 0 climbs until the latency limit. */
    double start;
    double end;
    double step;
    bool open_loop;      /* The levels are rates. */
    thal_perf_load load; /* The rest of each load. With intervals there is one level. */
    bool binary_search;

    bool verbose;
    bool verbose_csv;
    const char *csv_path; /* May be NULL. */
} thal_sweep_options;

/* perf_analyzer's exit statuses. */
enum {
    THAL_SWEEP_UNSTABLE = 2,
    THAL_SWEEP_BAD_OPTION = 3,
    THAL_SWEEP_FAILED = 99,
    THAL_SWEEP_INTERRUPTED = 130,
};

/* Levels that were measured reach the summary and the CSV even if a later one fails. On failure
 * *out_exit_status is set. */
THAL_MUST_USE thal_status thal_sweep_run(const thal_sweep_options *options, int *out_exit_status);

/* The report, for sweep.c. */

typedef struct thal_sweep_row {
    double level;
    thal_perf_result result; /* Without its `servers`. */
    thal_perf_server server; /* An ensemble has the queue and compute times of all its steps. */
} thal_sweep_row;

thal_sweep_row thal_sweep_make_row(double level, const thal_perf_result *result, bool ensemble);
void thal_sweep_print_settings(const thal_sweep_options *options);
void thal_sweep_print_load(const thal_sweep_options *options, double level);
void thal_sweep_print_window(void *options, uint32_t number, const thal_perf_result *window);
void thal_sweep_print_level(const thal_sweep_options *options, thal_perf_facts facts,
                            const thal_perf_result *result);
void thal_sweep_print_summary(const thal_sweep_options *options, const thal_sweep_row *rows,
                              size_t count);
/* Sorts the rows by throughput. */
void thal_sweep_write_csv(const thal_sweep_options *options, thal_sweep_row *rows, size_t count,
                          FILE *file);

#endif
