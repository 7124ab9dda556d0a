/* Inline SVG for the report. Its classes are styled by the report's style sheet. */
#ifndef THAL_ANALYZE_PLOT_H
#define THAL_ANALYZE_PLOT_H

#include "tools/analyze/study.h"

#define THAL_BYTES_PER_MIB 1048576.0

void thal_html_add_escaped(thal_text *html, const char *text);

/* Three significant digits, or the whole number with its thousands apart. */
typedef struct thal_figure {
    char text[32];
} thal_figure;
thal_figure thal_figure_of(double value);

/* The class that gives a ranked config its colour. */
const char *thal_plot_colour(const thal_study *study, size_t rank);

typedef enum thal_plot_kind {
    THAL_PLOT_LATENCY,
    THAL_PLOT_MEMORY,
    THAL_PLOT_GPU_MEMORY,
} thal_plot_kind;

/* Throughput against that figure, for each measurement. */
void thal_plot_write(const thal_study *study, thal_plot_kind kind, thal_text *html);

#endif
