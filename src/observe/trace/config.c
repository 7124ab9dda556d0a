#include "observe/trace/config.h"

#include "base/checked.h"
#include "base/log.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    LONGEST_QUOTE = 64,
};

static bool is_word(thal_view text, const char *word)
{
    return text.size == strlen(word) && strncasecmp(text.data, word, text.size) == 0;
}

static thal_status parse_level(thal_view text, int64_t *level)
{
    if (is_word(text, "TIMESTAMPS") || is_word(text, "MIN") || is_word(text, "MAX"))
        *level |= THAL_TRACE_TIMESTAMPS;
    else if (is_word(text, "TENSORS"))
        *level |= THAL_TRACE_TENSORS;
    else if (is_word(text, "OFF") || is_word(text, "false"))
        *level = 0;
    else
        return thal_fail(THAL_INVALID_ARG,
                         "'%.*s' is not a trace level; write OFF, TIMESTAMPS or TENSORS",
                         (int)THAL_MIN(text.size, LONGEST_QUOTE), text.data);
    return THAL_OK;
}

static thal_status parse_number(thal_view text, int64_t least, int64_t most, int64_t *out_value)
{
    size_t sign = text.size && text.data[0] == '-';
    uint64_t magnitude;
    if (thal_parse_u64(text.data + sign, text.size - sign, &magnitude) &&
        magnitude <= (uint64_t)most) {
        *out_value = sign ? -(int64_t)magnitude : (int64_t)magnitude;
        if (*out_value >= least)
            return THAL_OK;
    }
    return thal_fail(THAL_INVALID_ARG,
                     "'%.*s' does not fit; write a whole number from %" PRId64 " to %" PRId64,
                     (int)THAL_MIN(text.size, LONGEST_QUOTE), text.data, least, most);
}

thal_status thal_trace_parse(thal_trace_key key, thal_view text, int64_t *value)
{
    if (key == THAL_TRACE_LEVEL)
        return parse_level(text, value);
    if (key == THAL_TRACE_COUNT)
        return parse_number(text, -1, INT32_MAX, value);
    return parse_number(text, key == THAL_TRACE_RATE, UINT32_MAX, value);
}

static thal_status set_resource(thal_trace_config *config, thal_arena *arena, const char *key,
                                const char *value)
{
    for (size_t i = 0; i < config->resource_count; i++) {
        if (strcmp(config->resource[i].key, key) == 0) {
            config->resource[i].value = value;
            return THAL_OK;
        }
    }
    config->resource =
        thal_arena_grow(arena, config->resource, config->resource_count, sizeof(thal_pair));
    if (!config->resource)
        return thal_fail_memory();
    config->resource[config->resource_count++] = (thal_pair){key, value};
    return THAL_OK;
}

static thal_status read_resource(thal_trace_config *config, thal_arena *arena, const char *text)
{
    size_t size = strcspn(text, "=");
    if (!size || !text[size])
        return thal_fail(THAL_INVALID_ARG,
                         "'%s' is not an attribute; write NAME=VALUE, as in service.name=search",
                         text);
    const char *key = thal_arena_copy(arena, text, size);
    return key ? set_resource(config, arena, key, text + size + 1) : thal_fail_memory();
}

static thal_status read_url(thal_trace_config *config, thal_arena *arena, const char *url)
{
    const char *separator = strstr(url, "://");
    const char *host = separator ? separator + 3 : url;
    thal_view scheme = {url, (size_t)(host - url)};
    if (!*host || (separator && !is_word(scheme, "http://") && !is_word(scheme, "https://")))
        return thal_fail(THAL_INVALID_ARG, "write the collector's OTLP/HTTP address, such as "
                                           "http://localhost:4318/v1/traces");
    const char *at = memrchr(host, '@', strcspn(host, "/"));
    config->url = url;
    config->public_url = thal_arena_printf(arena, "%.*s%s", THAL_VIEW(scheme), at ? at + 1 : host);
    return config->public_url ? THAL_OK : thal_fail_memory();
}

static thal_status read_mode(thal_trace_config *config, thal_view mode)
{
    config->opentelemetry = is_word(mode, "opentelemetry");
    if (config->opentelemetry || is_word(mode, "triton"))
        return THAL_OK;
    return thal_fail(THAL_INVALID_ARG, "'%s' is not a trace mode; write triton or opentelemetry",
                     mode.data);
}

static thal_status apply(thal_trace_config *config, thal_arena *arena, const char *key,
                         const char *value)
{
    static const char *const keys[THAL_TRACE_KEY_COUNT] = {"level", "rate", "count",
                                                           "log-frequency"};
    thal_view text = {value, strlen(value)};
    for (thal_trace_key i = 0; i < THAL_TRACE_KEY_COUNT; i++) {
        if (strcmp(key, keys[i]) == 0)
            return thal_trace_parse(i, text, &config->values.of[i]);
    }
    if (strcmp(key, "mode") == 0)
        return read_mode(config, text);
    if (strcmp(key, "url") == 0)
        return read_url(config, arena, value);
    if (strcmp(key, "resource") == 0)
        return read_resource(config, arena, value);
    if (strcmp(key, "bsp_max_queue_size") == 0)
        return parse_number(text, 1, INT32_MAX, &config->queue_size);
    if (strcmp(key, "bsp_schedule_delay") == 0)
        return parse_number(text, 0, INT32_MAX, &config->delay_ms);
    if (strcmp(key, "bsp_max_export_batch_size") == 0)
        return parse_number(text, 1, INT32_MAX, &config->batch_size);
    if (strcmp(key, "file") == 0)
        config->file = value;
    else
        thal_log(THAL_LOG_WARNING,
                 "--trace-config has no setting '%s'; it has level, rate, count, mode, file, "
                 "log-frequency, url, resource, bsp_max_queue_size, bsp_schedule_delay and "
                 "bsp_max_export_batch_size",
                 key);
    return THAL_OK;
}

static void percent_decode(char *text)
{
    bool is_valid;
    text[thal_percent_decode(text, strlen(text), &is_valid)] = '\0';
}

/* An error never quotes the headers, because they usually hold a key. */
static thal_status read_headers(thal_trace_config *config, thal_arena *arena, const char *list)
{
    char *rest = thal_arena_string(arena, list);
    if (!rest)
        return thal_fail_memory();
    for (char *item; (item = strsep(&rest, ","));) {
        char *equals = strchr(item, '=');
        if (equals) {
            *equals = ':';
            percent_decode(equals);
        }
        if (!equals || strpbrk(item, "\r\n"))
            return thal_fail(THAL_INVALID_ARG, "write NAME=VALUE,NAME=VALUE with no line breaks");
        config->headers =
            thal_arena_grow(arena, (void *)config->headers, config->header_count, sizeof(char *));
        if (!config->headers)
            return thal_fail_memory();
        config->headers[config->header_count++] = item + strspn(item, " ");
    }
    return THAL_OK;
}

static thal_status read_environment(thal_trace_config *config, thal_arena *arena)
{
    static const thal_pair variables[] = {
        {"url", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"},
        {"bsp_max_queue_size", "OTEL_BSP_MAX_QUEUE_SIZE"},
        {"bsp_schedule_delay", "OTEL_BSP_SCHEDULE_DELAY"},
        {"bsp_max_export_batch_size", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE"},
    };
    for (size_t i = 0; i < THAL_COUNT(variables); i++) {
        const char *value = getenv(variables[i].value);
        if (value && *value)
            THAL_TRY(thal_status_prefix(apply(config, arena, variables[i].key, value), "%s",
                                        variables[i].value));
    }
    const char *headers = getenv("OTEL_EXPORTER_OTLP_HEADERS");
    if (!headers || !*headers)
        return THAL_OK;
    return thal_status_prefix(read_headers(config, arena, headers), "OTEL_EXPORTER_OTLP_HEADERS");
}

static thal_status read_setting(thal_trace_config *config, thal_arena *arena,
                                const thal_trace_setting *setting)
{
    thal_status status = THAL_OK;
    if (*setting->mode)
        status =
            read_mode(&(thal_trace_config){0}, (thal_view){setting->mode, strlen(setting->mode)});
    if (!status)
        status = apply(config, arena, setting->key, setting->value);
    if (!setting->old_flag)
        return thal_status_prefix(status, "--trace-config %s", setting->key);
    thal_log(THAL_LOG_WARNING, "%s is deprecated; write --trace-config=%s%s%s=%s",
             setting->old_flag, setting->mode, *setting->mode ? "," : "", setting->key,
             setting->value);
    return thal_status_prefix(status, "%s", setting->old_flag);
}

thal_status thal_trace_config_read(const thal_trace_setting *settings, size_t count,
                                   thal_arena *arena, thal_trace_config *out_config)
{
    thal_trace_config *config = out_config;
    *config = (thal_trace_config){
        .values.of = {[THAL_TRACE_RATE] = 1000, [THAL_TRACE_COUNT] = -1},
        .file = "",
        .queue_size = 2048,
        .delay_ms = 5000,
        .batch_size = 512,
    };
    THAL_TRY(read_url(config, arena, "http://localhost:4318/v1/traces"));
    THAL_TRY(set_resource(config, arena, "service.name", "triton-inference-server"));
    /* OTEL_* variables may be meant for a model's own SDK, so the mode decides if they apply. */
    for (size_t i = 0; i < count; i++) {
        if (strcmp(settings[i].key, "mode") == 0)
            config->opentelemetry = strcasecmp(settings[i].value, "opentelemetry") == 0;
    }
    if (config->opentelemetry)
        THAL_TRY(read_environment(config, arena));
    for (size_t i = 0; i < count; i++)
        THAL_TRY(read_setting(config, arena, &settings[i]));
    return THAL_OK;
}
