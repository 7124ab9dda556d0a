/* XGBoost's JSON, UBJSON and old binary models. */
#include "forest.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* XGBoost's kinds of prediction, which index `requests`. */
enum {
    VALUES,
    MARGINS,
    CONTRIBUTIONS,
};

/* Both formats end with the version. The UBJSON reader would run past the end of a part. */
static bool is_whole(const char *bytes, size_t size)
{
    enum {
        TAIL_SIZE = 64
    };
    while (size && bytes[size - 1] && strchr(" \t\r\n", bytes[size - 1]))
        size--;
    size_t tail = size < TAIL_SIZE ? size : TAIL_SIZE;
    return bytes[size - 1] == '}' &&
           (bytes[1] != 'L' || memmem(bytes + size - tail, tail, "version", strlen("version")));
}

static thal_status read_booster(const fil_forest *self, const char *bytes, size_t size)
{
    const xgboost_api *api = &self->xgboost;
    if (api->XGBoosterLoadModelFromBuffer(self->booster, bytes, size) == 0)
        return THAL_OK;
    const char *path = self->host->model_info(self->model)->path;
    if (bytes[0] != '{')
        return self->host->fail(THAL_INVALID_ARG,
                                "'%s' is in XGBoost's old binary format, which 3.1 and later "
                                "cannot read; run `pip install 'xgboost-cpu<3.1'`, and either keep "
                                "that or use it to save the model as .json",
                                path);
    const char *message = api->XGBGetLastError();
    return self->host->fail(THAL_INVALID_ARG,
                            "XGBoost cannot read '%s', which may be truncated or from a newer "
                            "release: %.*s",
                            path, (int)strcspn(message, "\n"), message);
}

/* The booster's settings give numbers as strings. `key` ends with the opening quote. */
static size_t count_in(const char *settings, const char *key)
{
    const char *found = strstr(settings, key);
    size_t count = found ? strtoul(found + strlen(key), NULL, 10) : 0;
    return count ? count : 1;
}

static thal_status read_counts(fil_forest *self)
{
    uint64_t features;
    uint64_t size;
    const char *settings;
    THAL_TRY(
        fil_check_xgboost(self, self->xgboost.XGBoosterGetNumFeature(self->booster, &features)));
    THAL_TRY(fil_check_xgboost(
        self, self->xgboost.XGBoosterSaveJsonConfig(self->booster, &size, &settings)));
    size_t classes = count_in(settings, "\"num_class\":\"");
    self->feature_count = features;
    self->score_count = classes > 1 ? classes : count_in(settings, "\"num_target\":\"");
    self->has_targets = classes == 1 && self->score_count > 1;
    self->predicts_class = strstr(settings, "\"multi:softmax\"") != NULL;
    self->is_linear = strstr(settings, "\"gblinear\"") != NULL;
    return THAL_OK;
}

/* NULL if the file has no such attribute. It lasts until the next call. */
static const char *attribute(const fil_forest *self, const char *key)
{
    const char *value = NULL;
    int found = 0;
    return self->xgboost.XGBoosterGetAttr(self->booster, key, &value, &found) == 0 && found ? value
                                                                                            : NULL;
}

/* An XGBClassifier or XGBRegressor predicts with the trees up to its best iteration, where a
 * Booster uses all. Before XGBoost 2 it also saved its `missing`. */
static thal_status follow_estimator(fil_forest *self, unsigned long *out_iterations)
{
    const char *estimator = attribute(self, "scikit_learn");
    if (!estimator)
        return THAL_OK;
    const thal_json *settings;
    THAL_TRY(fil_parse_json(self, &self->arena, estimator, strlen(estimator), &settings));
    const thal_json *missing = thal_json_member(settings, "missing");
    double value;
    if (missing && thal_json_to_double(missing, &value))
        self->missing = (float)value;
    const char *best = attribute(self, "best_iteration");
    if (best && !self->is_linear)
        *out_iterations = strtoul(best, NULL, 10) + 1;
    return THAL_OK;
}

static thal_status write_requests(fil_forest *self)
{
    unsigned long iterations = 0; /* All. */
    self->missing = NAN;
    if (!self->follows_triton)
        THAL_TRY(follow_estimator(self, &iterations));
    THAL_TRY(fil_read_number(self, "missing", &self->missing));
    char missing[32];
    if (isfinite(self->missing))
        snprintf(missing, sizeof missing, "%.9e", (double)self->missing);
    else
        snprintf(missing, sizeof missing, "%s", self->missing == INFINITY ? "Infinity" : "NaN");
    for (int kind = VALUES; kind <= CONTRIBUTIONS; kind++) {
        self->requests[kind] = thal_arena_printf(
            &self->arena,
            "{\"type\":%d,\"training\":false,\"iteration_begin\":0,\"iteration_end\":%lu,"
            "\"strict_shape\":true,\"missing\":%s,\"cache_id\":0}",
            kind, iterations, missing);
        if (!self->requests[kind])
            return fil_fail_memory(self);
    }
    return THAL_OK;
}

static thal_status load(fil_forest *self, char *bytes, size_t size)
{
    xgboost_api *api = &self->xgboost;
    const thal_symbol symbols[] = {XGBOOST_FUNCTIONS(FIL_SYMBOL)};
    THAL_TRY(fil_bind(self, symbols, sizeof symbols / sizeof *symbols));
    if (bytes[0] == '{' && !is_whole(bytes, size))
        return fil_fail_truncated(self);
    api->XGBRegisterLogCallback(fil_ignore_log);
    THAL_TRY(fil_check_xgboost(self, api->XGBoosterCreate(NULL, 0, &self->booster)));
    THAL_TRY(read_booster(self, bytes, size));
    THAL_TRY(fil_check_xgboost(self, api->XGBoosterSetParam(self->booster, "nthread", "1")));
    THAL_TRY(read_counts(self));
    THAL_TRY(write_requests(self));
    THAL_TRY(fil_create_columns(self));
    return self->follows_triton ? THAL_OK : fil_read_xgboost_columns(self);
}

static void unload(fil_forest *self)
{
    self->xgboost.XGBoosterFree(self->booster);
}

/* XGBoost owns it, until this thread next predicts. */
typedef struct prediction {
    const uint64_t *shape;
    uint64_t rank;
    const float *values;
} prediction;

static thal_status copy_out(const fil_forest *self, prediction result, size_t count, float *values)
{
    size_t given = 1;
    for (uint64_t i = 0; i < result.rank; i++)
        given *= result.shape[i];
    if (given != count)
        return self->host->fail(THAL_INTERNAL, "XGBoost gave %zu values where %zu were due", given,
                                count);
    memcpy(values, result.values, count * sizeof *values);
    return THAL_OK;
}

static thal_status predict_in_place(const fil_forest *self, const char *kind, fil_rows rows,
                                    size_t count, float *values)
{
    char array[160];
    snprintf(array, sizeof array,
             "{\"data\":[%" PRIuPTR ",true],\"shape\":[%zu,%zu],\"typestr\":\"<f4\",\"version\":3}",
             (uintptr_t)rows.data, rows.count, self->feature_count);
    prediction result;
    THAL_TRY(fil_check_xgboost(
        self, self->xgboost.XGBoosterPredictFromDense(
                  self->booster, array, kind, NULL, &result.shape, &result.rank, &result.values)));
    return copy_out(self, result, count, values);
}

static thal_status predict_from_copy(const fil_forest *self, const char *kind, fil_rows rows,
                                     size_t count, float *values)
{
    const xgboost_api *api = &self->xgboost;
    void *matrix;
    THAL_TRY(fil_check_xgboost(
        self, api->XGDMatrixCreateFromMat_omp((const float *)rows.data, rows.count,
                                              self->feature_count, self->missing, &matrix, 1)));
    prediction result;
    thal_status status = fil_check_xgboost(
        self, api->XGBoosterPredictFromDMatrix(self->booster, matrix, kind, &result.shape,
                                               &result.rank, &result.values));
    if (!status)
        status = copy_out(self, result, count, values);
    api->XGDMatrixFree(matrix);
    return status;
}

static void softmax(float *values, size_t count)
{
    float highest = values[0];
    float sum = 0;
    for (size_t i = 1; i < count; i++)
        highest = fmaxf(highest, values[i]);
    for (size_t i = 0; i < count; i++) {
        values[i] = expf(values[i] - highest);
        sum += values[i];
    }
    for (size_t i = 0; i < count; i++)
        values[i] /= sum;
}

static thal_status predict(const fil_forest *self, fil_quantity quantity, fil_rows rows,
                           float *out_values)
{
    size_t count = rows.count * fil_values_per_row(self, quantity);
    if (quantity == FIL_CONTRIBUTIONS)
        return predict_from_copy(self, self->requests[CONTRIBUTIONS], rows, count, out_values);
    const char *kind = self->requests[self->predicts_class ? MARGINS : VALUES];
    THAL_TRY(self->is_linear ? predict_from_copy(self, kind, rows, count, out_values)
                             : predict_in_place(self, kind, rows, count, out_values));
    for (size_t row = 0; row < rows.count && self->predicts_class; row++)
        softmax(out_values + row * self->score_count, self->score_count);
    return THAL_OK;
}

const fil_engine fil_xgboost = {"libxgboost.so", /* reads_doubles */ false, load, unload, predict};
