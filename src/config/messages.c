/* Errors and warnings that point into a config's file. */
#include "config/internal.h"

#include "base/log.h"
#include "os/file.h"

static thal_status locate(const thal_config *config, thal_pb message, const char *field,
                          thal_status status)
{
    const char *origin = thal_config_state_of(config)->origin;
    uint32_t line = thal_pb_line(message, field);
    return line ? thal_status_prefix(status, "%s:%u", origin, line)
                : thal_status_prefix(status, "%s", origin);
}

thal_status thal_config_fail(const thal_config *config, thal_pb message, const char *field,
                             const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    thal_status status = thal_fail_v(THAL_INVALID_ARG, format, arguments);
    va_end(arguments);
    return locate(config, message, field, status);
}

thal_status thal_config_join(thal_status first, thal_status second)
{
    if (!first || !second)
        return first ? first : second;
    thal_status both = thal_fail(thal_status_code(first), "%s" THAL_CONFIG_SEPARATOR "%s",
                                 thal_status_message(first), thal_status_message(second));
    thal_status_free(first);
    thal_status_free(second);
    return both;
}

void thal_config_warn(const thal_config *config, thal_pb message, const char *field,
                      const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    thal_status status = thal_fail_v(THAL_INVALID_ARG, format, arguments);
    va_end(arguments);
    thal_log_status(THAL_LOG_WARNING, locate(config, message, field, status));
}

thal_status thal_config_check_file_name(const thal_config *config, thal_pb message,
                                        const char *field)
{
    const char *name = thal_pb_string(message, field);
    if (thal_path_stays_inside(name))
        return THAL_OK;
    return thal_config_fail(config, message, field,
                            "%s \"%s\" leaves the model's folder; copy or link the file into the "
                            "folder, and name it without '..' or a leading '/'",
                            field, name);
}
