/* Reading a model's config and signature, and a backend's settings. `key` names the value in an
 * error. */
#ifndef THAL_COMMON_SETTINGS_H
#define THAL_COMMON_SETTINGS_H

#include "base/checked.h"

#include <thalassa/backend.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    THAL_SETTING_MAX_COUNT = 4096
};

/* Leaves *value alone if `text` is NULL. */
static inline thal_status thal_setting_switch(const thal_host *host, const char *key,
                                              const char *text, bool *value)
{
    if (!text || thal_parse_bool(text, value))
        return THAL_OK;
    return host->fail(THAL_INVALID_ARG, "%s is '%s'; give true or false", key, text);
}

/* `text` may be NULL for 0. */
static inline thal_status thal_setting_count(const thal_host *host, const char *key,
                                             const char *text, int *out_count)
{
    *out_count = 0;
    char *end = NULL;
    long count = text ? strtol(text, &end, 10) : 0;
    if (text && (end == text || *end || count < 0 || count > THAL_SETTING_MAX_COUNT))
        return host->fail(THAL_INVALID_ARG, "%s is '%s'; give a whole number from 0 to %d", key,
                          text, THAL_SETTING_MAX_COUNT);
    *out_count = (int)count;
    return THAL_OK;
}

/* A field of an item of a list in the config, such as "input", 0, "name". NULL if it is not set. */
static inline const char *thal_setting_of_item(const thal_host *host, thal_model *model,
                                               const char *list, size_t index, const char *field)
{
    char path[96];
    snprintf(path, sizeof path, "%s.%zu.%s", list, index, field);
    return host->model_setting(model, path);
}

/* The index of the spec with that name, or `count` if there is none. Tensors mostly come in the
 * specs' order, so the search starts at *cursor, which is 0 at first and is left past the match. */
static inline size_t thal_spec_index(const thal_tensor_spec *specs, size_t count, const char *name,
                                     size_t *cursor)
{
    for (size_t i = 0; i < count; i++) {
        size_t index = *cursor + i < count ? *cursor + i : *cursor + i - count;
        if (strcmp(specs[index].name, name) == 0) {
            *cursor = index + 1;
            return index;
        }
    }
    return count;
}

/* Whether the config has sequence_batching, even an empty one. */
static inline bool thal_setting_has_sequences(const thal_host *host, thal_model *model)
{
    return host->model_setting(model, "sequence_batching.max_sequence_idle_microseconds") != NULL;
}

#endif
