#include "observe/metrics/exposition.h"

#include "base/utf8.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define LABEL_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

static bool is_name(const char *name, const char *characters)
{
    return name[0] && !(name[0] >= '0' && name[0] <= '9') && !name[strspn(name, characters)];
}

bool thal_exposition_is_metric_name(const char *name)
{
    return is_name(name, LABEL_CHARACTERS ":");
}

/* One byte that is not UTF-8 would make Prometheus drop the whole scrape. */
static void add_escaped(thal_text *text, const char *string, const char *special)
{
    size_t start = text->size;
    for (; *string; string++) {
        if (strchr(special, *string))
            thal_text_add(text, "\\");
        thal_text_append(text, *string == '\n' ? "n" : string, 1);
    }
    if (text->size > start)
        thal_utf8_repair(text->data + start, text->size - start);
}

static int compare_labels(const void *a, const void *b)
{
    return strcmp(((const thal_pair *)a)->key, ((const thal_pair *)b)->key);
}

thal_status thal_exposition_labels(thal_text *text, thal_pair *labels, size_t count)
{
    if (count)
        qsort(labels, count, sizeof *labels, compare_labels);
    for (size_t i = 0; i < count; i++) {
        const char *name = labels[i].key;
        if (!is_name(name, LABEL_CHARACTERS) || strncmp(name, "__", 2) == 0)
            return thal_fail(THAL_INVALID_ARG,
                             "'%s' cannot name a Prometheus label; use letters, digits and '_', "
                             "and start with neither a digit nor '__'",
                             name);
        if (i && strcmp(name, labels[i - 1].key) == 0)
            return thal_fail(THAL_INVALID_ARG, "the label '%s' is given twice; remove one", name);
        thal_text_printf(text, "%s%s=\"", i ? "," : "", name);
        add_escaped(text, labels[i].value, "\\\n\"");
        thal_text_add(text, "\"");
    }
    return text->failed ? thal_fail_memory() : THAL_OK;
}

void thal_exposition_family(thal_text *text, const char *name, const char *type, const char *help)
{
    thal_text_printf(text, "# HELP %s ", name);
    add_escaped(text, help, "\\\n");
    thal_text_printf(text, "\n# TYPE %s %s\n", name, type);
}

static void add_real(thal_text *text, double value)
{
    if (!isfinite(value)) {
        thal_text_add(text, isnan(value) ? "NaN" : value > 0 ? "+Inf" : "-Inf");
    } else if (fabs(value) < 1e15 && value == trunc(value)) {
        thal_text_add_i64(text, (int64_t)value);
    } else {
        /* Fifteen digits keep 0.1 from printing as 0.10000000000000001; seventeen are exact. */
        char digits[32];
        snprintf(digits, sizeof digits, "%.15g", value);
        if (strtod(digits, NULL) != value)
            snprintf(digits, sizeof digits, "%.17g", value);
        thal_text_add(text, digits);
    }
}

/* All that comes before the value. `extra` names one more label, with a number; it may be NULL. */
static void begin_line(thal_series series, const char *suffix, const char *extra, double number)
{
    thal_text *text = series.text;
    thal_text_add(text, series.name);
    thal_text_add(text, suffix);
    if (series.labels[0] || extra) {
        thal_text_add(text, "{");
        thal_text_add(text, series.labels);
        if (extra) {
            thal_text_add(text, series.labels[0] ? "," : "");
            thal_text_add(text, extra);
            thal_text_add(text, "=\"");
            add_real(text, number);
            thal_text_add(text, "\"");
        }
        thal_text_add(text, "}");
    }
    thal_text_add(text, " ");
}

void thal_series_count(thal_series series, const char *suffix, uint64_t value)
{
    begin_line(series, suffix, NULL, 0);
    thal_text_add_u64(series.text, value);
    thal_text_add(series.text, "\n");
}

void thal_series_real(thal_series series, const char *suffix, double value)
{
    begin_line(series, suffix, NULL, 0);
    add_real(series.text, value);
    thal_text_add(series.text, "\n");
}

void thal_exposition_gauge(thal_text *text, const char *name, double value, const char *help)
{
    thal_exposition_family(text, name, "gauge", help);
    thal_series_real((thal_series){text, name, ""}, "", value);
}

void thal_series_quantile(thal_series series, double quantile, double value)
{
    begin_line(series, "", "quantile", quantile);
    add_real(series.text, value);
    thal_text_add(series.text, "\n");
}

void thal_series_histogram(thal_series series, const double *bounds, size_t bound_count,
                           const uint64_t *counts, double sum)
{
    uint64_t total = 0;
    for (size_t i = 0; i <= bound_count; i++) {
        total += counts[i];
        begin_line(series, "_bucket", "le", i < bound_count ? bounds[i] : (double)INFINITY);
        thal_text_add_u64(series.text, total);
        thal_text_add(series.text, "\n");
    }
    thal_series_real(series, "_sum", sum);
    thal_series_count(series, "_count", total);
}

bool thal_histogram_bounds_are_valid(const double *bounds, size_t bound_count)
{
    for (size_t i = 0; i < bound_count; i++) {
        if (!isfinite(bounds[i]) || (i && bounds[i] <= bounds[i - 1]))
            return false;
    }
    return bound_count > 0;
}
