/* The parameters of Triton's FIL backend, and the tensors that follow from them. */
#include "forest.h"

#include "common/settings.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

static thal_status fail_parameter(const fil_forest *self, const char *key, const char *expected)
{
    return self->host->fail(THAL_INVALID_ARG, "parameter '%s' is \"%s\"; write %s", key,
                            self->host->model_parameter(self->model, key), expected);
}

/* The readers leave *value alone if the parameter is not set. */
static thal_status read_flag(const fil_forest *self, const char *key, bool *value)
{
    const char *text = self->host->model_parameter(self->model, key);
    if (!text)
        return THAL_OK;
    *value = strcasecmp(text, "true") == 0 || strcmp(text, "1") == 0;
    if (*value || strcasecmp(text, "false") == 0 || strcmp(text, "0") == 0)
        return THAL_OK;
    return fail_parameter(self, key, "\"true\" or \"false\"");
}

static thal_status read_number(const fil_forest *self, const char *key, float *value)
{
    const char *text = self->host->model_parameter(self->model, key);
    if (!text)
        return THAL_OK;
    char *end;
    *value = strtof(text, &end);
    return end != text && !*end && isfinite(*value) ? THAL_OK
                                                    : fail_parameter(self, key, "a number");
}

thal_status fil_check_model_type(const fil_forest *self)
{
    static const char *const types[] = {"xgboost", "xgboost_json", "xgboost_ubj", "lightgbm"};
    const char *type = self->host->model_parameter(self->model, "model_type");
    const char *path = self->host->model_info(self->model)->path;
    const char *suffix = strrchr(path, '.');
    if (type ? strcmp(type, "treelite_checkpoint") == 0 : suffix && strcmp(suffix, ".tl") == 0)
        return self->host->fail(THAL_UNSUPPORTED,
                                "'%s' is a Treelite checkpoint, which this server cannot run; "
                                "serve the model that it was made from: XGBoost's or LightGBM's "
                                "own file, or a scikit-learn model saved as model.joblib",
                                path);
    bool is_known = !type;
    for (size_t i = 0; i < COUNT(types) && !is_known; i++)
        is_known = strcmp(type, types[i]) == 0;
    return is_known ? THAL_OK
                    : fail_parameter(self, "model_type",
                                     "xgboost, xgboost_json, xgboost_ubj or lightgbm");
}

/* These steer FIL's own kernels and parser, and cannot change an answer. */
static void note_tuning(const fil_forest *self)
{
    static const char *const keys[] = {
        "algo",          "storage_type",       "threads_per_tree",
        "blocks_per_sm", "transfer_threshold", "xgboost_allow_unknown_field",
        "layout",        "chunk_size",         "use_experimental_optimizations",
    };
    for (size_t i = 0; i < COUNT(keys); i++) {
        if (self->host->model_parameter(self->model, keys[i]))
            self->host->log(THAL_LOG_WARNING,
                            "model '%s': parameter '%s' tunes NVIDIA's FIL and has no effect on "
                            "XGBoost or LightGBM; the answers are the same",
                            self->host->model_info(self->model)->name, keys[i]);
    }
}

static const char *output_setting(const fil_forest *self, size_t index, const char *field)
{
    return thal_setting_of_item(self->host, self->model, "output", index, field);
}

/* Whether the config lists this output, and if so the last of its dims (0 if it has none). */
static bool find_output(const fil_forest *self, const char *name, long *out_width)
{
    const char *listed;
    for (size_t i = 0; (listed = output_setting(self, i, "name")); i++) {
        if (strcmp(listed, name) != 0)
            continue;
        const char *last = output_setting(self, i, "dims.1");
        if (!last)
            last = output_setting(self, i, "dims.0");
        *out_width = last ? strtol(last, NULL, 10) : 0;
        return true;
    }
    return false;
}

static thal_status choose_answer(fil_forest *self)
{
    bool probabilities = false;
    FIL_TRY(read_flag(self, "predict_proba", &probabilities));
    bool is_classifier = probabilities;
    FIL_TRY(read_flag(self, "is_classifier", &is_classifier));
    FIL_TRY(read_flag(self, "output_class", &is_classifier)); /* The older name, which wins. */
    self->threshold = 0.5F;
    FIL_TRY(read_number(self, "threshold", &self->threshold));

    long width = 0;
    find_output(self, "output__0", &width);
    if (!probabilities && (is_classifier || self->predicts_class))
        self->answer = FIL_ANSWER_CLASS;
    else if (probabilities && self->score_count == 1 && (width == 2 || (!width && is_classifier)))
        self->answer = FIL_ANSWER_BOTH_PROBABILITIES;
    return THAL_OK;
}

static void describe_tensors(fil_forest *self)
{
    int64_t features = (int64_t)self->feature_count;
    int64_t scores = (int64_t)self->score_count;
    const int64_t widths[] = {
        [FIL_ANSWER_SCORES] = scores, [FIL_ANSWER_CLASS] = 1, [FIL_ANSWER_BOTH_PROBABILITIES] = 2};
    int32_t shap_rank = scores > 1 ? 3 : 2;
    self->input_shape[0] = self->output_shape[0] = self->shap_shape[0] = -1;
    self->input_shape[1] = features;
    self->output_shape[1] = widths[self->answer];
    self->shap_shape[1] = scores;
    self->shap_shape[shap_rank - 1] = features + 1;
    self->specs[0] = (thal_tensor_spec){"input__0", THAL_TYPE_FP32, 2, self->input_shape, false};
    self->specs[1] = (thal_tensor_spec){"output__0", THAL_TYPE_FP32, 2, self->output_shape, false};
    self->specs[2] =
        (thal_tensor_spec){"treeshap_output", THAL_TYPE_FP32, shap_rank, self->shap_shape, false};
    /* SHAP values cost far more than a prediction, so auto-complete must not add them. */
    long width;
    size_t output_count = find_output(self, "treeshap_output", &width) ? 2 : 1;
    self->signature = (thal_signature){self->specs, 1, self->specs + 1, output_count};
}

/* Tables are scored thousands of rows at a time, which the usual default of 4 would refuse. */
static thal_status raise_default_batch_size(const fil_forest *self)
{
    const thal_host *host = self->host;
    const char *given = host->model_setting(self->model, "max_batch_size");
    if (!host->model_info(self->model)->auto_complete || (given && strcmp(given, "0") != 0) ||
        host->model_setting(self->model, "input.0.dims.0") || output_setting(self, 0, "dims.0") ||
        host->backend_setting(self->model, "default-max-batch-size"))
        return THAL_OK;
    return host->model_amend_config(self->model, "{\"max_batch_size\":32768}");
}

thal_status fil_configure(fil_forest *self)
{
    float threads = -1;
    FIL_TRY(read_number(self, "cpu_nthread", &threads));
    uint32_t cores = self->host->model_info(self->model)->cpu_count;
    self->thread_count = threads >= 1 && threads < (float)cores ? (size_t)threads : cores;
    note_tuning(self);
    FIL_TRY(choose_answer(self));
    describe_tensors(self);
    return raise_default_batch_size(self);
}
