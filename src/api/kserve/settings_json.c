/* The JSON of the trace and logging routes. */
#include "api/kserve/mappings.h"

#include "base/checked.h"

#include <inttypes.h>
#include <stdio.h>

static const char *const trace_keys[] = {
    "trace_level",        "trace_rate",         "trace_count", "log_frequency",
    "trace_file",         "trace_mode",         "url",         "bsp_max_export_batch_size",
    "bsp_schedule_delay", "bsp_max_queue_size",
};
static const char *const log_keys[] = {
    "log_file", "log_info", "log_warning", "log_error", "log_verbose_level", "log_format",
};

static bool is_plain_string(const thal_json *value)
{
    return value->kind == THAL_JSON_STRING && strlen(value->as.string) == value->size;
}

static thal_status add_trace_value(thal_pb setting, const char *key, const thal_json *value)
{
    char number[24];
    if (value->kind == THAL_JSON_INT)
        snprintf(number, sizeof number, "%" PRId64, value->as.integer);
    else if (!is_plain_string(value))
        return thal_fail(THAL_INVALID_ARG, "'%s' has %s; give strings, or null to clear it", key,
                         thal_json_describe(value).text);
    thal_pb_add_string(setting, "value", value->kind == THAL_JSON_INT ? number : value->as.string);
    return THAL_OK;
}

thal_status thal_kserve_read_trace_settings(const thal_json *body, thal_pb request)
{
    for (size_t i = 0; i < THAL_COUNT(trace_keys); i++) {
        const thal_json *value = thal_json_member(body, trace_keys[i]);
        bool is_array = value && value->kind == THAL_JSON_ARRAY;
        if (!value || (is_array && !value->size))
            continue;
        thal_pb setting = thal_pb_put(request, "settings", trace_keys[i]);
        size_t count = is_array ? value->size : value->kind != THAL_JSON_NULL;
        for (size_t j = 0; j < count; j++)
            THAL_TRY(
                add_trace_value(setting, trace_keys[i], is_array ? &value->as.items[j] : value));
    }
    return THAL_OK;
}

static void add_view(thal_text *text, thal_view view)
{
    thal_text_add_json_string(text, view.data, view.size);
}

void thal_kserve_write_trace_settings(thal_pb response, thal_text *out_text)
{
    for (size_t i = 0; i < THAL_COUNT(trace_keys); i++) {
        thal_pb setting = thal_pb_find(response, "settings", trace_keys[i]);
        if (!setting.message)
            continue;
        /* The first, the level, is always there and is the only array. */
        thal_text_printf(out_text, i ? ",\"%s\":" : "{\"%s\":[", trace_keys[i]);
        for (size_t j = 0; j < thal_pb_count(setting, "value"); j++) {
            thal_text_add(out_text, j ? "," : "");
            add_view(out_text, thal_pb_view_at(setting, "value", j));
        }
        thal_text_add(out_text, i ? "" : "]");
    }
    thal_text_add(out_text, "}");
}

/* A value that fits no field leaves its setting empty, which the service refuses. */
thal_status thal_kserve_read_log_settings(const thal_json *body, thal_pb request)
{
    for (size_t i = 0; i < THAL_COUNT(log_keys); i++) {
        const thal_json *value = thal_json_member(body, log_keys[i]);
        if (!value || value->kind == THAL_JSON_NULL)
            continue;
        thal_pb setting = thal_pb_put(request, "settings", log_keys[i]);
        uint64_t number;
        if (value->kind == THAL_JSON_BOOL)
            thal_pb_set_int(setting, "bool_param", value->as.boolean);
        else if (is_plain_string(value))
            thal_pb_set_string(setting, "string_param", value->as.string);
        else if (thal_json_to_u64(value, &number) && number <= UINT32_MAX)
            thal_pb_set_int(setting, "uint32_param", (int64_t)number);
    }
    return THAL_OK;
}

void thal_kserve_write_log_settings(thal_pb response, thal_text *out_text)
{
    for (size_t i = 0; i < THAL_COUNT(log_keys); i++) {
        thal_pb setting = thal_pb_find(response, "settings", log_keys[i]);
        thal_text_printf(out_text, "%s\"%s\":", i ? "," : "{", log_keys[i]);
        if (thal_pb_has(setting, "bool_param"))
            thal_text_add(out_text, thal_pb_int(setting, "bool_param") ? "true" : "false");
        else if (thal_pb_has(setting, "uint32_param"))
            thal_text_add_i64(out_text, thal_pb_int(setting, "uint32_param"));
        else
            add_view(out_text, thal_pb_view(setting, "string_param"));
    }
    thal_text_add(out_text, "}");
}
