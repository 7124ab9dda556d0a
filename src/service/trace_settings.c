/* The TraceSetting operation. A setting with no value is cleared; unknown ones are ignored. */
#include "service/operations.h"

#include <inttypes.h>
#include <stdio.h>

static const char *const names[THAL_TRACE_KEY_COUNT] = {"trace_level", "trace_rate", "trace_count",
                                                        "log_frequency"};

static thal_status read_values(thal_pb setting, thal_trace_key key, int64_t *out_value)
{
    size_t count = thal_pb_count(setting, "value");
    if (count > 1 && key != THAL_TRACE_LEVEL)
        return thal_fail(THAL_INVALID_ARG, "it has %zu values; give one", count);
    for (size_t i = 0; i < count; i++) {
        int64_t value = 0;
        THAL_TRY(thal_trace_parse(key, thal_pb_view_at(setting, "value", i), &value));
        if (!value && count > 1)
            return thal_fail(THAL_INVALID_ARG, "OFF cannot go with another level; give it alone");
        *out_value |= value;
    }
    return THAL_OK;
}

static thal_status read_change(thal_pb request, thal_trace_change *change)
{
    if (thal_pb_find(request, "settings", "trace_file").message)
        return thal_fail(THAL_UNSUPPORTED,
                         "trace file location can not be updated through network protocol; start "
                         "the server with --trace-config=triton,file=PATH");
    for (thal_trace_key key = 0; key < THAL_TRACE_KEY_COUNT; key++) {
        thal_pb setting = thal_pb_find(request, "settings", names[key]);
        if (!setting.message)
            continue;
        change->actions[key] = thal_pb_count(setting, "value") ? THAL_TRACE_SET : THAL_TRACE_CLEAR;
        THAL_TRY(thal_status_prefix(read_values(setting, key, &change->values.of[key]),
                                    "Unable to parse '%s'", names[key]));
    }
    return THAL_OK;
}

static void add_text(thal_pb response, const char *name, const char *value)
{
    thal_pb_add_string(thal_pb_put(response, "settings", name), "value", value);
}

static void add_number(thal_pb response, const char *name, int64_t value)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, value);
    add_text(response, name, text);
}

static void describe(const thal_trace_config *config, const int64_t *values, thal_pb response)
{
    if (!values[THAL_TRACE_LEVEL])
        add_text(response, "trace_level", "OFF");
    if (values[THAL_TRACE_LEVEL] & THAL_TRACE_TIMESTAMPS)
        add_text(response, "trace_level", "TIMESTAMPS");
    if (values[THAL_TRACE_LEVEL] & THAL_TRACE_TENSORS)
        add_text(response, "trace_level", "TENSORS");
    add_number(response, "trace_rate", values[THAL_TRACE_RATE]);
    add_number(response, "trace_count", values[THAL_TRACE_COUNT]);
    add_text(response, "trace_mode", config->opentelemetry ? "opentelemetry" : "triton");
    if (config->opentelemetry) {
        add_text(response, "url", config->public_url);
        add_number(response, "bsp_max_queue_size", config->queue_size);
        add_number(response, "bsp_schedule_delay", config->delay_ms);
        add_number(response, "bsp_max_export_batch_size", config->batch_size);
    } else {
        add_number(response, "log_frequency", values[THAL_TRACE_FREQUENCY]);
        add_text(response, "trace_file", config->file);
    }
}

static thal_status check_model(thal_service *service, const char *name)
{
    thal_version *version;
    thal_status status =
        thal_repository_acquire(service->repository, name, THAL_LATEST_VERSION, &version);
    if (status)
        return thal_operation_recode_invalid(status);
    thal_pins_remove(&version->pins);
    return THAL_OK;
}

thal_status thal_operation_trace_setting(thal_service *service, thal_pb request, thal_pb response)
{
    const char *model = thal_pb_string(request, "model_name");
    if (thal_pb_has(request, "model_name"))
        THAL_TRY(check_model(service, model));
    thal_trace_change change = {0};
    THAL_TRY(read_change(request, &change));
    thal_trace_values values;
    THAL_TRY(thal_tracer_change(&service->tracer, model, &change, &values));
    describe(&service->tracer.config, values.of, response);
    return THAL_OK;
}
