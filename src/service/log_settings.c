/* The LogSettings operation. Unknown settings are ignored, and a bad one changes nothing. */
#include "service/operations.h"

#include "base/checked.h"
#include "base/log.h"

static const char *const switches[] = {[THAL_LOG_ERROR] = "log_error",
                                       [THAL_LOG_WARNING] = "log_warning",
                                       [THAL_LOG_INFO] = "log_info"};
static const char *const formats[] = {
    [THAL_LOG_DEFAULT] = "default", [THAL_LOG_ISO8601] = "ISO8601", [THAL_LOG_JSON] = "json"};

static thal_pb find(thal_pb request, const char *name)
{
    return thal_pb_find(request, "settings", name);
}

static thal_status check_type(thal_pb request, const char *name, const char *field,
                              const char *expected)
{
    thal_pb setting = find(request, name);
    if (!setting.message || thal_pb_has(setting, field))
        return THAL_OK;
    return thal_fail(THAL_INVALID_ARG, "'%s' has the wrong type; give %s", name, expected);
}

static thal_status read_format(thal_pb setting, thal_log_format *out_format)
{
    for (thal_log_format format = 0; format < THAL_COUNT(formats); format++) {
        if (thal_view_is(thal_pb_view(setting, "string_param"), formats[format])) {
            *out_format = format;
            return THAL_OK;
        }
    }
    return thal_fail(THAL_INVALID_ARG,
                     "invalid argument for log_format, got: '%.64s'; give default, ISO8601 or json",
                     thal_pb_string(setting, "string_param"));
}

static thal_status apply(thal_pb request)
{
    if (find(request, "log_file").message)
        return thal_fail(THAL_UNSUPPORTED, "log file location can not be updated through network "
                                           "protocol; start the server with --log-file");
    for (size_t i = 0; i < THAL_COUNT(switches); i++)
        THAL_TRY(check_type(request, switches[i], "bool_param", "true or false"));
    THAL_TRY(check_type(request, "log_verbose_level", "uint32_param", "a whole number from 0"));
    THAL_TRY(check_type(request, "log_format", "string_param", "a string"));

    thal_pb setting = find(request, "log_format");
    if (setting.message) {
        thal_log_format format = THAL_LOG_DEFAULT;
        THAL_TRY(read_format(setting, &format));
        thal_log_set_format(format);
    }
    for (thal_log_level level = 0; level < THAL_COUNT(switches); level++) {
        setting = find(request, switches[level]);
        if (setting.message)
            thal_log_set_level(level, (uint32_t)thal_pb_int(setting, "bool_param"));
    }
    setting = find(request, "log_verbose_level");
    if (setting.message)
        thal_log_set_level(THAL_LOG_VERBOSE, (uint32_t)thal_pb_int(setting, "uint32_param"));
    return THAL_OK;
}

static thal_pb put(thal_pb response, const char *name)
{
    return thal_pb_put(response, "settings", name);
}

thal_status thal_operation_log_settings(thal_service *service, thal_pb request, thal_pb response)
{
    (void)service;
    THAL_TRY(apply(request));
    thal_log_options now = thal_log_current_options();
    thal_pb_set_string(put(response, "log_file"), "string_param", now.path ? now.path : "");
    thal_pb_set_int(put(response, "log_info"), "bool_param", now.info);
    thal_pb_set_int(put(response, "log_warning"), "bool_param", now.warnings);
    thal_pb_set_int(put(response, "log_error"), "bool_param", now.errors);
    thal_pb_set_int(put(response, "log_verbose_level"), "uint32_param", now.verbosity);
    thal_pb_set_string(put(response, "log_format"), "string_param", formats[now.format]);
    return THAL_OK;
}
