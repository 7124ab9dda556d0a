/* How a backend reads its model's configuration. backend.h describes each function. */
#ifndef THAL_MODEL_MODEL_SETTINGS_H
#define THAL_MODEL_MODEL_SETTINGS_H

#include "model/model.h"

const thal_model_info *thal_model_get_info(const thal_model *model);
const char *thal_model_parameter(thal_model *model, const char *key);
const char *thal_model_setting(thal_model *model, const char *path);
const char *thal_model_config_json(thal_model *model);
const char *thal_model_backend_setting_key(const thal_model *model, size_t index);
const char *thal_model_backend_setting(thal_model *model, const char *key);
THAL_MUST_USE thal_status thal_model_amend_config(thal_model *model, const char *json);

/* Logs a warning for each of the config's parameters that the backend never looked at. */
void thal_model_warn_unasked(const thal_model *model);

#endif
