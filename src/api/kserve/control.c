/* The JSON of the routes that list, describe, load and unload models. */
#include "api/kserve/mappings.h"

#include "base/base64.h"
#include "base/checked.h"

void thal_kserve_write_config(thal_pb response, thal_text *out_text)
{
    thal_pb_write_json(thal_pb_child(response, "config"), out_text);
}

thal_status thal_kserve_read_index(const thal_json *body, thal_pb request)
{
    const thal_json *ready = thal_json_member(body, "ready");
    if (ready && ready->kind != THAL_JSON_BOOL)
        return thal_fail(THAL_INVALID_ARG, "'ready' must be true or false, not %s",
                         thal_json_describe(ready).text);
    thal_pb_set_int(request, "ready", ready && ready->as.boolean);
    return THAL_OK;
}

void thal_kserve_write_index(thal_pb response, thal_text *out_text)
{
    static const char *const fields[] = {"name", "version", "state", "reason"};
    thal_text_add(out_text, "[");
    for (size_t i = 0; i < thal_pb_count(response, "models"); i++) {
        thal_pb model = thal_pb_child_at(response, "models", i);
        thal_text_add(out_text, i ? ",{" : "{");
        for (size_t j = 0; j < THAL_COUNT(fields); j++) {
            thal_view value = thal_pb_view(model, fields[j]);
            if (j && !value.size)
                continue;
            thal_text_printf(out_text, "%s\"%s\":", j ? "," : "", fields[j]);
            thal_text_add_json_string(out_text, value.data, value.size);
        }
        thal_text_add(out_text, "}");
    }
    thal_text_add(out_text, "]");
}

static thal_status find_parameters(const thal_json *body, const thal_json **out_parameters)
{
    const thal_json *found = thal_json_member(body, "parameters");
    *out_parameters = found && found->kind == THAL_JSON_OBJECT ? found : NULL;
    if (!found || found->kind == THAL_JSON_NULL || *out_parameters)
        return THAL_OK;
    return thal_fail(THAL_INVALID_ARG, "'parameters' must be an object, not %s",
                     thal_json_describe(found).text);
}

static thal_status read_load_parameter(const thal_json *given, thal_pb request)
{
    if (strlen(given->key) != given->key_size)
        return thal_fail(THAL_INVALID_ARG, "the parameter '%s' has a NUL in its name", given->key);
    bool is_file = strncmp(given->key, "file:", strlen("file:")) == 0;
    if (given->kind != THAL_JSON_STRING)
        return thal_fail(THAL_INVALID_ARG,
                         "parameter '%s' is %s, but must be a string that holds %s", given->key,
                         thal_json_describe(given).text,
                         is_file ? "the file in base64" : "the config as JSON");
    thal_pb parameter = thal_pb_put(request, "parameters", given->key);
    if (!is_file) {
        thal_pb_set_string(parameter, "string_param", given->as.string);
        return THAL_OK;
    }
    char *bytes = (char *)given->as.string; /* The tree is this request's own. */
    size_t size;
    if (!thal_base64_decode(bytes, given->size, bytes, &size))
        return thal_fail(THAL_INVALID_ARG, "parameter '%s' is not valid base64", given->key);
    thal_pb_set_bytes(parameter, "bytes_param", bytes, size);
    return THAL_OK;
}

thal_status thal_kserve_read_load(const thal_json *body, thal_pb request)
{
    const thal_json *parameters;
    THAL_TRY(find_parameters(body, &parameters));
    for (size_t i = 0; parameters && i < parameters->size; i++)
        THAL_TRY(read_load_parameter(&parameters->as.items[i], request));
    return THAL_OK;
}

thal_status thal_kserve_read_unload(const thal_json *body, thal_pb request)
{
    static const char key[] = "unload_dependents";
    const thal_json *parameters;
    THAL_TRY(find_parameters(body, &parameters));
    const thal_json *given = thal_json_member(parameters, key);
    if (given && given->kind != THAL_JSON_BOOL)
        return thal_fail(THAL_INVALID_ARG, "'%s' must be true or false, not %s", key,
                         thal_json_describe(given).text);
    if (given)
        thal_pb_set_int(thal_pb_put(request, "parameters", key), "bool_param", given->as.boolean);
    return THAL_OK;
}
