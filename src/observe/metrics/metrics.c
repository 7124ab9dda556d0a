#include "observe/metrics/metrics.h"

#include "base/checked.h"
#include "base/spelling.h"
#include "observe/metrics/registry.h"

#include <stdlib.h>

#define DEFAULT_QUANTILES "0.5:0.05,0.9:0.01,0.95:0.001,0.99:0.001,0.999:0.001"

/* Reads a number from 0 to 1 and moves past it. */
static bool take_fraction(const char **cursor, double *out_value)
{
    char *end;
    *out_value = strtod(*cursor, &end);
    bool valid = end != *cursor && *out_value >= 0 && *out_value <= 1;
    *cursor = end;
    return valid;
}

static bool take_character(const char **cursor, char wanted)
{
    bool found = **cursor == wanted;
    *cursor += found;
    return found;
}

static bool add_quantile(thal_metrics *metrics, double quantile)
{
    for (size_t i = 0; i < metrics->quantile_count; i++) {
        if (metrics->quantiles[i] == quantile)
            return true;
    }
    if (metrics->quantile_count == THAL_MOST_QUANTILES)
        return false;
    metrics->quantiles[metrics->quantile_count++] = quantile;
    return true;
}

/* The error of each pair is validated but not used: the sketch has one precision for all. */
static thal_status set_quantiles(thal_metrics *metrics, const char *list)
{
    metrics->quantile_count = 0;
    const char *cursor = list;
    double quantile;
    double error;
    while (take_fraction(&cursor, &quantile) && take_character(&cursor, ':') &&
           take_fraction(&cursor, &error) && add_quantile(metrics, quantile)) {
        if (!*cursor)
            return THAL_OK;
        if (!take_character(&cursor, ','))
            break;
    }
    return thal_fail(THAL_INVALID_ARG,
                     "summary_quantiles is '%s'; give at most %d pairs of quantile:error, each "
                     "from 0 to 1, such as 0.5:0.05,0.99:0.001",
                     list, THAL_MOST_QUANTILES);
}

static thal_status apply_setting(thal_metrics *metrics, thal_pair setting)
{
    const struct {
        const char *key;
        bool *value;
    } switches[] = {
        {"counter_latencies", &metrics->counter_latencies},
        {"histogram_latencies", &metrics->histogram_latencies},
        {"summary_latencies", &metrics->summary_latencies},
    };
    if (strcmp(setting.key, "summary_quantiles") == 0)
        return set_quantiles(metrics, setting.value);
    thal_spelling spelling = {.typed = setting.key};
    thal_spelling_offer(&spelling, "summary_quantiles");
    for (size_t i = 0; i < THAL_COUNT(switches); i++) {
        thal_spelling_offer(&spelling, switches[i].key);
        if (strcmp(setting.key, switches[i].key) != 0)
            continue;
        if (thal_parse_bool(setting.value, switches[i].value))
            return THAL_OK;
        return thal_fail(THAL_INVALID_ARG, "%s is '%s'; write true or false", setting.key,
                         setting.value);
    }
    if (spelling.best)
        return thal_fail(THAL_INVALID_ARG, "there is no setting '%s'; did you mean '%s'?",
                         setting.key, spelling.best);
    return thal_fail(THAL_INVALID_ARG,
                     "there is no setting '%s'; use counter_latencies, histogram_latencies, "
                     "summary_latencies or summary_quantiles",
                     setting.key);
}

thal_status thal_metrics_create(const thal_metrics_options *options, const thal_budget *budget,
                                thal_metrics **out_metrics)
{
    *out_metrics = NULL;
    thal_metrics *metrics = calloc(1, sizeof *metrics);
    if (!metrics)
        return thal_fail_memory();
    metrics->budget = budget;
    metrics->cache = options->cache;
    metrics->cpu_metrics = options->cpu_metrics;
    metrics->interval_ms = options->interval_ms;
    metrics->counter_latencies = true;
    pthread_mutex_init(&metrics->lock, NULL);
    pthread_mutex_init(&metrics->custom_lock, NULL);
    thal_list_init(&metrics->models);
    thal_list_init(&metrics->custom_families);

    thal_status status = set_quantiles(metrics, DEFAULT_QUANTILES);
    for (size_t i = 0; !status && i < options->setting_count; i++)
        status = apply_setting(metrics, options->settings[i]);
    if (status) {
        thal_metrics_destroy(metrics);
        return thal_status_prefix(status, "--metrics-config");
    }
    if (metrics->cpu_metrics)
        thal_cpu_meter_update(&metrics->cpu);
    metrics->gpus = options->gpu_metrics ? options->gpus : NULL;
    metrics->gpu_meter = thal_gpu_meter_create(metrics->gpus);
    *out_metrics = metrics;
    return THAL_OK;
}

void thal_metrics_destroy(thal_metrics *metrics)
{
    if (!metrics)
        return;
    thal_gpu_meter_destroy(metrics->gpu_meter);
    pthread_mutex_destroy(&metrics->lock);
    pthread_mutex_destroy(&metrics->custom_lock);
    free(metrics);
}

void thal_metrics_write(thal_metrics *metrics, thal_text *out_text)
{
    pthread_mutex_lock(&metrics->lock);
    thal_model_series_write(metrics, out_text);
    thal_machine_series_write(metrics, out_text);
    pthread_mutex_unlock(&metrics->lock);
    thal_cache_series_write(metrics->cache, out_text);
    thal_gpu_series_write(metrics->gpu_meter, out_text);
    thal_custom_series_write(metrics, out_text);
}
