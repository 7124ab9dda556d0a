/* LightGBM's text models. */
#include "forest.h"

#include <stdlib.h>
#include <string.h>

static thal_status check(const fil_forest *self, int result)
{
    if (result == 0)
        return THAL_OK;
    const char *message = self->lightgbm.LGBM_GetLastError();
    return self->host->fail(THAL_INTERNAL, "LightGBM error: %.*s", (int)strcspn(message, "\n"),
                            message);
}

/* With tree_sizes, LightGBM jumps to each tree by its offset, on OpenMP's threads, and a file that
 * was edited or given CRLF line ends aborts the process. Without, it reads them in turn. */
static void hide_tree_sizes(char *text)
{
    char *line = strstr(text, "\ntree_sizes=");
    if (line)
        line[1] = '_';
}

static thal_status load(fil_forest *self, char *bytes, size_t size)
{
    lightgbm_api *api = &self->lightgbm;
    const thal_symbol symbols[] = {LIGHTGBM_FUNCTIONS(FIL_SYMBOL)};
    THAL_TRY(fil_bind(self, symbols, sizeof symbols / sizeof *symbols));
    if (!strstr(bytes, "\nend of trees"))
        return fil_fail_truncated(self);
    hide_tree_sizes(bytes);
    api->LGBM_RegisterLogCallback(fil_ignore_log);
    int iterations;
    int features;
    int classes;
    THAL_TRY(check(self, api->LGBM_BoosterLoadModelFromString(bytes, &iterations, &self->booster)));
    THAL_TRY(check(self, api->LGBM_BoosterGetNumFeature(self->booster, &features)));
    THAL_TRY(check(self, api->LGBM_BoosterGetNumClasses(self->booster, &classes)));
    self->feature_count = (size_t)features;
    self->score_count = (size_t)classes;
    THAL_TRY(fil_create_columns(self));
    return self->follows_triton ? THAL_OK : fil_read_lightgbm_columns(self, bytes, size);
}

static void unload(fil_forest *self)
{
    self->lightgbm.LGBM_BoosterFree(self->booster);
}

static thal_status predict(const fil_forest *self, fil_quantity quantity, fil_rows rows,
                           float *out_values)
{
    size_t count = rows.count * fil_values_per_row(self, quantity);
    double *values = calloc(count, sizeof *values);
    if (!values)
        return fil_fail_memory(self);
    int kind = quantity == FIL_SCORES ? LIGHTGBM_PREDICT_NORMAL : LIGHTGBM_PREDICT_CONTRIB;
    int type = rows.value_size == sizeof(double) ? LIGHTGBM_FLOAT64 : LIGHTGBM_FLOAT32;
    int64_t given;
    thal_status status =
        check(self, self->lightgbm.LGBM_BoosterPredictForMat(
                        self->booster, rows.data, type, (int32_t)rows.count,
                        (int32_t)self->feature_count, /* is_row_major */ 1, kind,
                        /* all iterations */ 0, -1, "num_threads=1", &given, values));
    for (size_t i = 0; i < count; i++)
        out_values[i] = (float)values[i];
    free(values);
    return status;
}

const fil_engine fil_lightgbm = {"lib_lightgbm.so", /* reads_doubles */ true, load, unload,
                                 predict};
