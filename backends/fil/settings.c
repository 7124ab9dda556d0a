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

/* Leaves *value alone if the parameter is not set. */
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

thal_status fil_read_number(const fil_forest *self, const char *key, float *value)
{
    const char *text = self->host->model_parameter(self->model, key);
    if (!text)
        return THAL_OK;
    char *end;
    *value = strtof(text, &end);
    return end != text && !*end && isfinite(*value) ? THAL_OK
                                                    : fail_parameter(self, key, "a number");
}

static thal_status check_model_type(const fil_forest *self)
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

static const char *input_setting(const fil_forest *self, size_t index, const char *field)
{
    return thal_setting_of_item(self->host, self->model, "input", index, field);
}

static bool has_input_types(const fil_forest *self)
{
    size_t count = 0;
    for (; input_setting(self, count, "name"); count++) {
        const char *type = input_setting(self, count, "data_type");
        if (!type || strcmp(type, "TYPE_INVALID") == 0)
            return false;
    }
    return count > 0;
}

thal_status fil_read_mode(fil_forest *self)
{
    self->is_flexible = !has_input_types(self);
    THAL_TRY(read_flag(self, "flexible_inputs", &self->is_flexible));
    self->follows_triton = !self->is_flexible && has_input_types(self) &&
                           strcmp(input_setting(self, 0, "name"), FIL_MATRIX) == 0 &&
                           strcmp(input_setting(self, 0, "data_type"), "TYPE_FP32") == 0;
    return check_model_type(self);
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
    THAL_TRY(read_flag(self, "predict_proba", &probabilities));
    bool is_classifier = probabilities;
    THAL_TRY(read_flag(self, "is_classifier", &is_classifier));
    THAL_TRY(read_flag(self, "output_class", &is_classifier)); /* The older name, which wins. */
    self->threshold = 0.5F;
    THAL_TRY(fil_read_number(self, "threshold", &self->threshold));

    long width = 0;
    find_output(self, "output__0", &width);
    if (!probabilities && (is_classifier || self->predicts_class))
        self->answer = self->has_targets ? FIL_ANSWER_LABELS : FIL_ANSWER_CLASS;
    else if (probabilities && self->score_count == 1 && (width == 2 || (!width && is_classifier)))
        self->answer = FIL_ANSWER_BOTH_PROBABILITIES;
    return THAL_OK;
}

static void describe_outputs(fil_forest *self)
{
    int64_t features = (int64_t)self->feature_count;
    int64_t scores = (int64_t)self->score_count;
    const int64_t widths[] = {[FIL_ANSWER_SCORES] = scores,
                              [FIL_ANSWER_CLASS] = 1,
                              [FIL_ANSWER_LABELS] = scores,
                              [FIL_ANSWER_BOTH_PROBABILITIES] = 2};
    int32_t shap_rank = scores > 1 ? 3 : 2;
    self->output_shape[0] = self->shap_shape[0] = -1;
    self->output_shape[1] = widths[self->answer];
    self->shap_shape[1] = scores;
    self->shap_shape[shap_rank - 1] = features + 1;
    self->outputs[0] =
        (thal_tensor_spec){"output__0", THAL_TYPE_FP32, 2, self->output_shape, false};
    self->outputs[1] =
        (thal_tensor_spec){"treeshap_output", THAL_TYPE_FP32, shap_rank, self->shap_shape, false};
    /* SHAP values cost far more than a prediction, so auto-complete must not add them. */
    long width;
    self->signature.outputs = self->outputs;
    self->signature.output_count = find_output(self, "treeshap_output", &width) ? 2 : 1;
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

static void add_parameter(thal_text *json, const char *key, const char *value)
{
    thal_text_add_json_string(json, key, strlen(key));
    thal_text_add(json, ":{\"string_value\":");
    thal_text_add_json_string(json, value, strlen(value));
    thal_text_add(json, "},");
}

/* One category of each column that has some, so that tools can make up a valid row. */
static void add_examples(const fil_forest *self, thal_text *json)
{
    thal_text row = {0};
    for (size_t i = 0; i < self->feature_count && self->has_names; i++) {
        const fil_column *column = &self->columns[i];
        if (!column->category_count)
            continue;
        thal_text_add(&row, row.size ? "," : "{");
        thal_text_add_json_string(&row, column->name, strlen(column->name));
        thal_text_add(&row, ":");
        fil_write_category(column->categories, &row);
    }
    if (row.size && !self->host->model_parameter(self->model, "example_values")) {
        thal_text_add(&row, "}");
        add_parameter(json, "example_values", thal_text_string(&row));
    }
    json->failed |= row.failed;
    thal_text_deinit(&row);
}

/* Adds `flexible_inputs` to the config, where the server reads it and a saved copy keeps it. */
static thal_status declare_flexible(const fil_forest *self)
{
    const thal_host *host = self->host;
    thal_text json = {0};
    thal_text_add(&json, "{\"parameters\":{");
    for (size_t i = 0;; i++) {
        char path[48];
        snprintf(path, sizeof path, "parameters.#%zu", i);
        const char *key = host->model_setting(self->model, path);
        if (!key)
            break;
        thal_text value = {0};
        thal_text_printf(&value, "parameters.%s.string_value", key);
        const char *given = host->model_setting(self->model, thal_text_string(&value));
        json.failed |= value.failed;
        thal_text_deinit(&value);
        if (strcmp(key, "flexible_inputs") != 0)
            add_parameter(&json, key, given ? given : "");
    }
    add_examples(self, &json);
    thal_text_add(&json, "\"flexible_inputs\":{\"string_value\":\"true\"}}}");
    const char *text = thal_text_string(&json);
    thal_status status =
        json.failed ? fil_fail_memory(self) : host->model_amend_config(self->model, text);
    thal_text_deinit(&json);
    return status;
}

thal_status fil_configure(fil_forest *self)
{
    float threads = -1;
    THAL_TRY(fil_read_number(self, "cpu_nthread", &threads));
    uint32_t cores = self->host->model_info(self->model)->cpu_count;
    self->thread_count = threads >= 1 && threads < (float)cores ? (size_t)threads : cores;
    note_tuning(self);
    THAL_TRY(choose_answer(self));
    describe_outputs(self);
    THAL_TRY(fil_describe_inputs(self));
    if (self->is_flexible)
        THAL_TRY(declare_flexible(self));
    return raise_default_batch_size(self);
}
