/* The series that backends and models create. Whatever is accepted here must leave the page
 * readable, because Prometheus drops a whole scrape for one bad line. */
#include "base/checked.h"
#include "observe/metrics/exposition.h"
#include "observe/metrics/registry.h"

#include <math.h>
#include <stdlib.h>

typedef struct family {
    thal_link link;
    thal_metrics *metrics;
    thal_metric_kind kind;
    char *name;
    char *help;
    thal_link series;
} family;

struct thal_metric {
    thal_link link;
    family *family;
    size_t handle_count;
    char *labels;
    double *bounds;
    size_t bound_count;

    pthread_mutex_t lock; /* Keeps a histogram's counts in step with its sum. */
    _Atomic double value; /* For a histogram, the sum. */
    uint64_t *counts;
};

static const char *const kind_names[] = {"counter", "gauge", "histogram"};

static bool is_reserved(const char *name)
{
    static const char *const prefixes[] = {"thalassa_", "nv_inference_", "nv_model_load_",
                                           "nv_cpu_",   "nv_cache_",     "nv_pinned_memory_"};
    for (size_t i = 0; i < THAL_COUNT(prefixes); i++) {
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    }
    return false;
}

static thal_status check_spec(const thal_metric_spec *spec)
{
    if (!thal_exposition_is_metric_name(spec->name))
        return thal_fail(THAL_INVALID_ARG, "Prometheus refuses this name; use letters, digits, '_' "
                                           "and ':', and do not start with a digit");
    if (is_reserved(spec->name))
        return thal_fail(THAL_INVALID_ARG,
                         "the name starts like those of the server's own series; rename it");
    if (spec->kind > THAL_METRIC_HISTOGRAM)
        return thal_fail(THAL_INVALID_ARG, "its kind must be counter, gauge or histogram");
    if (spec->kind != THAL_METRIC_HISTOGRAM)
        return spec->bucket_count
                   ? thal_fail(THAL_INVALID_ARG, "a %s takes no buckets; remove them",
                               kind_names[spec->kind])
                   : THAL_OK;
    for (size_t i = 0; i < spec->label_count; i++) {
        if (strcmp(spec->labels[i].key, "le") == 0)
            return thal_fail(THAL_INVALID_ARG, "a histogram has its own label 'le'; rename yours");
    }
    if (!thal_histogram_bounds_are_valid(spec->buckets, spec->bucket_count))
        return thal_fail(THAL_INVALID_ARG, "a histogram needs finite buckets in ascending order");
    return THAL_OK;
}

static thal_status render_labels(const thal_metric_spec *spec, thal_text *out_text)
{
    thal_pair *sorted = calloc(spec->label_count + 1, sizeof *sorted);
    if (!sorted)
        return thal_fail_memory();
    for (size_t i = 0; i < spec->label_count; i++)
        sorted[i] = spec->labels[i];
    thal_status status = thal_exposition_labels(out_text, sorted, spec->label_count);
    free(sorted);
    return status;
}

/* Whether a histogram called `histogram` writes lines called `name`. */
static bool is_part_of(const char *name, const char *histogram)
{
    size_t length = strlen(histogram);
    if (strncmp(name, histogram, length) != 0)
        return false;
    name += length;
    return strcmp(name, "_bucket") == 0 || strcmp(name, "_sum") == 0 || strcmp(name, "_count") == 0;
}

/* *out_family stays NULL if the name is free. */
static thal_status find_family(thal_metrics *metrics, const thal_metric_spec *spec,
                               family **out_family)
{
    THAL_LIST_EACH (link, &metrics->custom_families) {
        family *each = THAL_CONTAINER(link, family, link);
        bool same_name = strcmp(each->name, spec->name) == 0;
        if (same_name && each->kind == spec->kind) {
            *out_family = each;
            return THAL_OK;
        }
        if (same_name ||
            (each->kind == THAL_METRIC_HISTOGRAM && is_part_of(spec->name, each->name)) ||
            (spec->kind == THAL_METRIC_HISTOGRAM && is_part_of(each->name, spec->name)))
            return thal_fail(THAL_INVALID_ARG, "it clashes with the %s '%s'; rename one of them",
                             kind_names[each->kind], each->name);
    }
    return THAL_OK;
}

static void destroy_family_if_empty(family *self)
{
    if (!thal_list_is_empty(&self->series))
        return;
    thal_list_remove(&self->link);
    free(self->name);
    free(self->help);
    free(self);
}

static family *create_family(thal_metrics *metrics, const thal_metric_spec *spec)
{
    family *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->metrics = metrics;
    self->kind = spec->kind;
    self->name = strdup(spec->name);
    self->help = strdup(spec->help ? spec->help : "");
    thal_list_init(&self->series);
    thal_list_insert(&metrics->custom_families, &self->link);
    if (self->name && self->help)
        return self;
    destroy_family_if_empty(self);
    return NULL;
}

static void destroy_series(thal_metric *metric)
{
    thal_list_remove(&metric->link);
    pthread_mutex_destroy(&metric->lock);
    free(metric->labels);
    free(metric->bounds);
    free(metric->counts);
    free(metric);
}

static thal_metric *create_series(family *owner, const thal_metric_spec *spec, const char *labels)
{
    thal_metric *metric = calloc(1, sizeof *metric);
    if (!metric)
        return NULL;
    metric->family = owner;
    metric->handle_count = 1;
    metric->labels = strdup(labels);
    metric->bound_count = spec->bucket_count;
    metric->bounds = calloc(spec->bucket_count + 1, sizeof *metric->bounds);
    metric->counts = calloc(spec->bucket_count + 1, sizeof *metric->counts);
    pthread_mutex_init(&metric->lock, NULL);
    thal_list_insert(&owner->series, &metric->link);
    if (!metric->labels || !metric->bounds || !metric->counts) {
        destroy_series(metric);
        return NULL;
    }
    for (size_t i = 0; i < spec->bucket_count; i++)
        metric->bounds[i] = spec->buckets[i];
    return metric;
}

static thal_status share_series(thal_metric *metric, const thal_metric_spec *spec,
                                thal_metric **out_metric)
{
    bool same = metric->bound_count == spec->bucket_count;
    for (size_t i = 0; same && i < metric->bound_count; i++)
        same = metric->bounds[i] == spec->buckets[i];
    if (!same)
        return thal_fail(THAL_INVALID_ARG, "it exists with these labels and other buckets; use "
                                           "the same buckets, or other labels");
    metric->handle_count++;
    *out_metric = metric;
    return THAL_OK;
}

static thal_status add_series(thal_metrics *metrics, const thal_metric_spec *spec,
                              const char *labels, thal_metric **out_metric)
{
    family *owner = NULL;
    THAL_TRY(find_family(metrics, spec, &owner));
    if (!owner && !(owner = create_family(metrics, spec)))
        return thal_fail_memory();
    THAL_LIST_EACH (link, &owner->series) {
        thal_metric *metric = THAL_CONTAINER(link, thal_metric, link);
        if (strcmp(metric->labels, labels) == 0)
            return share_series(metric, spec, out_metric);
    }
    *out_metric = create_series(owner, spec, labels);
    if (*out_metric)
        return THAL_OK;
    destroy_family_if_empty(owner);
    return thal_fail_memory();
}

thal_status thal_metric_create(thal_metrics *metrics, const thal_metric_spec *spec,
                               thal_metric **out_metric)
{
    *out_metric = NULL;
    thal_metric_spec bounded = *spec;
    /* Prometheus's own clients let the last bucket, which is implied, be written out. */
    if (spec->bucket_count > 1 && spec->buckets[spec->bucket_count - 1] == (double)INFINITY)
        bounded.bucket_count--;
    thal_text text = {0};
    thal_status status = check_spec(&bounded);
    if (!status)
        status = render_labels(&bounded, &text);
    if (!status) {
        pthread_mutex_lock(&metrics->custom_lock);
        status = add_series(metrics, &bounded, thal_text_string(&text), out_metric);
        pthread_mutex_unlock(&metrics->custom_lock);
    }
    thal_text_deinit(&text);
    return thal_status_prefix(status, "cannot create the metric '%s'", spec->name);
}

thal_status thal_metric_add(thal_metric *metric, double value)
{
    const family *owner = metric->family;
    if (isnan(value))
        return thal_fail(THAL_INVALID_ARG, "cannot add NaN to the metric '%s'", owner->name);
    if (owner->kind == THAL_METRIC_COUNTER && value < 0)
        return thal_fail(THAL_INVALID_ARG,
                         "cannot add %g to the counter '%s'; use a gauge for a value that falls",
                         value, owner->name);
    pthread_mutex_lock(&metric->lock);
    metric->value = metric->value + value;
    metric->counts[thal_histogram_bucket(metric->bounds, metric->bound_count, value)]++;
    pthread_mutex_unlock(&metric->lock);
    return THAL_OK;
}

thal_status thal_metric_set(thal_metric *metric, double value)
{
    const family *owner = metric->family;
    if (owner->kind != THAL_METRIC_GAUGE)
        return thal_fail(THAL_UNSUPPORTED, "cannot set the %s '%s'; only a gauge can be set",
                         kind_names[owner->kind], owner->name);
    pthread_mutex_lock(&metric->lock);
    metric->value = value;
    pthread_mutex_unlock(&metric->lock);
    return THAL_OK;
}

double thal_metric_value(const thal_metric *metric)
{
    return metric->value;
}

void thal_metric_destroy(thal_metric *metric)
{
    if (!metric)
        return;
    family *owner = metric->family;
    thal_metrics *metrics = owner->metrics;
    pthread_mutex_lock(&metrics->custom_lock);
    if (--metric->handle_count == 0) {
        destroy_series(metric);
        destroy_family_if_empty(owner);
    }
    pthread_mutex_unlock(&metrics->custom_lock);
}

static void write_family(family *self, thal_text *text)
{
    thal_exposition_family(text, self->name, kind_names[self->kind], self->help);
    THAL_LIST_EACH (link, &self->series) {
        thal_metric *metric = THAL_CONTAINER(link, thal_metric, link);
        thal_series series = {text, self->name, metric->labels};
        pthread_mutex_lock(&metric->lock);
        if (self->kind == THAL_METRIC_HISTOGRAM)
            thal_series_histogram(series, metric->bounds, metric->bound_count, metric->counts,
                                  metric->value);
        else
            thal_series_real(series, "", metric->value);
        pthread_mutex_unlock(&metric->lock);
    }
}

void thal_custom_series_write(thal_metrics *metrics, thal_text *text)
{
    pthread_mutex_lock(&metrics->custom_lock);
    THAL_LIST_EACH (link, &metrics->custom_families)
        write_family(THAL_CONTAINER(link, family, link), text);
    pthread_mutex_unlock(&metrics->custom_lock);
}
