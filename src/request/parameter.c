#include "request/parameter.h"

#include <inttypes.h>
#include <string.h>

thal_status thal_parameters_add(thal_arena *arena, thal_parameter **parameters, size_t *count,
                                const thal_parameter *parameter)
{
    thal_parameter copy = *parameter;
    copy.name = thal_arena_string(arena, parameter->name);
    if (copy.kind == THAL_PARAMETER_STRING) {
        copy.as.string = thal_arena_string(arena, parameter->as.string);
        if (!copy.as.string)
            return thal_fail_memory();
    }
    thal_parameter *grown = thal_arena_grow(arena, *parameters, *count, sizeof copy);
    if (!grown || !copy.name)
        return thal_fail_memory();
    grown[(*count)++] = copy;
    *parameters = grown;
    return THAL_OK;
}

static thal_status fail_kind(const thal_parameter *parameter, const char *expected)
{
    static const char *const kinds[] = {"a boolean", "an integer", "an integer",
                                        "a fractional number", "a string"};
    return thal_fail(THAL_INVALID_ARG, "parameter '%s' is %s, but must be %s", parameter->name,
                     kinds[parameter->kind], expected);
}

static thal_status take_count(const thal_parameter *parameter, const char *expected,
                              uint64_t *out_value)
{
    if (parameter->kind == THAL_PARAMETER_INT && parameter->as.integer < 0)
        return thal_fail(THAL_INVALID_ARG, "parameter '%s' is %" PRId64 ", but must be 0 or more",
                         parameter->name, parameter->as.integer);
    if (parameter->kind != THAL_PARAMETER_INT && parameter->kind != THAL_PARAMETER_UINT)
        return fail_kind(parameter, expected);
    *out_value = parameter->as.unsigned_integer;
    return THAL_OK;
}

static thal_status take_flag(const thal_parameter *parameter, uint32_t flag, uint32_t *flags)
{
    if (parameter->kind != THAL_PARAMETER_BOOL)
        return fail_kind(parameter, "true or false");
    *flags = parameter->as.boolean ? *flags | flag : *flags & ~flag;
    return THAL_OK;
}

thal_status thal_parameter_take_known(thal_arena *arena, const thal_parameter *parameter,
                                      thal_request_body *body, bool *out_taken)
{
    const char *name = parameter->name;
    *out_taken = true;
    if (strcmp(name, "priority") == 0)
        return take_count(parameter, "an integer", &body->priority);
    if (strcmp(name, "timeout") == 0)
        return take_count(parameter, "an integer number of microseconds", &body->timeout_us);
    if (strcmp(name, "sequence_start") == 0)
        return take_flag(parameter, THAL_SEQUENCE_START, &body->sequence_flags);
    if (strcmp(name, "sequence_end") == 0)
        return take_flag(parameter, THAL_SEQUENCE_END, &body->sequence_flags);
    if (strcmp(name, "sequence_id") == 0) {
        if (parameter->kind != THAL_PARAMETER_STRING)
            return take_count(parameter, "an integer or a string", &body->sequence_id);
        body->sequence_name = thal_arena_string(arena, parameter->as.string);
        return body->sequence_name ? THAL_OK : thal_fail_memory();
    }
    *out_taken = false;
    if (strncmp(name, "triton_", strlen("triton_")) == 0)
        return thal_fail(THAL_INVALID_ARG,
                         "parameter keys starting with 'triton_' are reserved; rename '%s'", name);
    return THAL_OK;
}
