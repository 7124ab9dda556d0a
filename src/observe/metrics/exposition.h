/* The pieces of Prometheus's text format. */
#ifndef THAL_OBSERVE_METRICS_EXPOSITION_H
#define THAL_OBSERVE_METRICS_EXPOSITION_H

#include "base/status.h"
#include "base/text.h"

bool thal_exposition_is_metric_name(const char *name);

/* Appends `a="1",b="2"`, escaped, after sorting `labels` by name. Fails on a name that Prometheus
 * would refuse or that comes twice. */
THAL_MUST_USE thal_status thal_exposition_labels(thal_text *text, thal_pair *labels, size_t count);

/* The HELP and TYPE lines that open a family. */
void thal_exposition_family(thal_text *text, const char *name, const char *type, const char *help);

/* A whole family of one gauge without labels. */
void thal_exposition_gauge(thal_text *text, const char *name, double value, const char *help);

/* One series. `labels` is the output of thal_exposition_labels, and may be "". */
typedef struct thal_series {
    thal_text *text;
    const char *name;
    const char *labels;
} thal_series;

/* Each appends a line. `suffix` follows the name, and may be "". */
void thal_series_count(thal_series series, const char *suffix, uint64_t value);
void thal_series_real(thal_series series, const char *suffix, double value);
void thal_series_quantile(thal_series series, double quantile, double value);

/* `counts` has one entry for each bound and a last one for what is above them all. Each holds its
 * own bucket only; they are accumulated here. */
void thal_series_histogram(thal_series series, const double *bounds, size_t bound_count,
                           const uint64_t *counts, double sum);

/* Whether these can bound a histogram: at least one, finite and strictly ascending. */
bool thal_histogram_bounds_are_valid(const double *bounds, size_t bound_count);

/* The index in `counts` that takes `value`. */
static inline size_t thal_histogram_bucket(const double *bounds, size_t bound_count, double value)
{
    size_t index = 0;
    while (index < bound_count && value > bounds[index])
        index++;
    return index;
}

#endif
