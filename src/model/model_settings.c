#include "model/model_settings.h"

#include "base/log.h"
#include "base/spelling.h"

const thal_model_info *thal_model_get_info(const thal_model *model)
{
    return &model->info;
}

const char *thal_model_parameter(thal_model *model, const char *key)
{
    pthread_mutex_lock(&model->settings_lock);
    const char **asked =
        thal_arena_grow(&model->arena, model->asked_parameters, model->asked_count, sizeof *asked);
    const char *copy = thal_arena_string(&model->arena, key);
    if (asked && copy) {
        asked[model->asked_count++] = copy;
        model->asked_parameters = asked;
    }
    thal_pb parameter = thal_pb_find(model->config->message, "parameters", key);
    const char *value = parameter.message ? thal_pb_string(parameter, "string_value") : NULL;
    pthread_mutex_unlock(&model->settings_lock);
    return value;
}

const char *thal_model_setting(thal_model *model, const char *path)
{
    pthread_mutex_lock(&model->settings_lock);
    const char *value = thal_pb_lookup(model->config->message, path);
    pthread_mutex_unlock(&model->settings_lock);
    return value;
}

const char *thal_model_config_json(thal_model *model)
{
    pthread_mutex_lock(&model->settings_lock);
    model->asked_for_all = true;
    thal_text json = {0};
    thal_pb_write_json(model->config->message, &json);
    const char *copy = json.failed ? NULL : thal_arena_copy(&model->arena, json.data, json.size);
    pthread_mutex_unlock(&model->settings_lock);
    thal_text_deinit(&json);
    return copy;
}

const char *thal_model_backend_setting_key(const thal_model *model, size_t index)
{
    return index < model->runtime->setting_count ? model->runtime->settings[index].key : NULL;
}

const char *thal_model_backend_setting(thal_model *model, const char *key)
{
    const char *value = thal_runtime_setting(model->runtime, model->config->backend, key);
    return value || !model->info.script ? value
                                        : thal_runtime_setting(model->runtime, "python", key);
}

thal_status thal_model_amend_config(thal_model *model, const char *json)
{
    if (model->loaded)
        return thal_fail(THAL_INTERNAL, "a backend can amend the config only during `load`");
    return thal_config_amend(model->config, json);
}

static void warn_if_unasked(const thal_model *model, const char *key)
{
    thal_spelling spelling = {.typed = key};
    for (size_t i = 0; i < model->asked_count; i++) {
        if (strcmp(model->asked_parameters[i], key) == 0)
            return;
        thal_spelling_offer(&spelling, model->asked_parameters[i]);
    }
    thal_log(THAL_LOG_WARNING, "model '%s': backend '%s' does not act on parameter '%s'%s%s%s",
             model->info.name, model->config->backend, key, spelling.best ? "; did you mean '" : "",
             spelling.best ? spelling.best : "", spelling.best ? "'?" : "");
}

void thal_model_warn_unasked(const thal_model *model)
{
    if (model->asked_for_all)
        return;
    thal_arena arena = {0};
    for (thal_pb_entry entry = {0}; thal_pb_next(model->config->message, "parameters", &entry);) {
        const char *key = thal_arena_copy(&arena, entry.key.data, entry.key.size);
        if (key && strcmp(key, THAL_AUTOMATIC_BATCHING) != 0)
            warn_if_unasked(model, key);
    }
    thal_arena_deinit(&arena);
}
