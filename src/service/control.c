/* Loading and unloading on request, for clients and for models alike. */
#include "service/operations.h"

static thal_status check_allowed(const thal_service *service)
{
    if (service->options.models.mode != THAL_CONTROL_EXPLICIT)
        return thal_fail(THAL_UNAVAILABLE,
                         "explicit model load / unload is not allowed if polling is enabled or "
                         "model control is off; start with --model-control-mode=explicit");
    return THAL_OK;
}

thal_status thal_service_load_model(thal_service *service, const char *name,
                                    const thal_override *override)
{
    THAL_TRY(check_allowed(service));
    return thal_repository_load(service->repository, name, override);
}

thal_status thal_service_unload_model(thal_service *service, const char *name, bool steps)
{
    THAL_TRY(check_allowed(service));
    thal_repository_unload(service->repository, name, steps);
    return THAL_OK;
}

static thal_status copy_text(thal_arena *arena, thal_view text, const char **out_copy)
{
    if (memchr(text.data, '\0', text.size))
        return thal_fail(THAL_INVALID_ARG, "'%.*s' is followed by a NUL byte; remove it",
                         THAL_VIEW(text));
    *out_copy = thal_arena_copy(arena, text.data, text.size);
    return *out_copy ? THAL_OK : thal_fail_memory();
}

static thal_status read_name(thal_arena *arena, thal_pb request, const char **out_name)
{
    if (thal_pb_has(request, "repository_name"))
        return thal_fail(THAL_UNSUPPORTED,
                         "a model is found in any repository; leave repository_name empty");
    return copy_text(arena, thal_pb_view(request, "model_name"), out_name);
}

static thal_status read_override(thal_arena *arena, thal_pb request, thal_override *override)
{
    static const char prefix[] = "file:";
    thal_tensor *files = THAL_ARENA_NEW(arena, thal_tensor, thal_pb_count(request, "parameters"));
    if (!files)
        return thal_fail_memory();
    override->files = files;
    for (thal_pb_entry entry = {0}; thal_pb_next(request, "parameters", &entry);) {
        const char *key = "";
        THAL_TRY(copy_text(arena, entry.key, &key));
        bool is_file = strncmp(key, prefix, sizeof prefix - 1) == 0;
        if (!is_file && strcmp(key, "config") != 0)
            return thal_fail(THAL_INVALID_ARG,
                             "unrecognized load parameter '%s'; there are `config` and `file:PATH`",
                             key);
        const char *field = is_file ? "bytes_param" : "string_param";
        if (!thal_pb_has(entry.child, field))
            return thal_fail(THAL_INVALID_ARG, "load parameter '%s' must be a %s", key, field);
        thal_view value = thal_pb_view(entry.child, field);
        if (is_file)
            files[override->file_count++] = (thal_tensor){
                .name = key + sizeof prefix - 1, .data = value.data, .size = value.size};
        else if (value.size)
            THAL_TRY(copy_text(arena, value, &override->config_json));
    }
    return THAL_OK;
}

thal_status thal_operation_model_load(thal_service *service, thal_pb request, thal_pb response)
{
    (void)response;
    thal_arena arena = {0};
    const char *name = "";
    thal_override override = {0};
    thal_status status = read_name(&arena, request, &name);
    if (!status)
        status = read_override(&arena, request, &override);
    if (!status)
        status = thal_service_load_model(service, name, &override);
    thal_arena_deinit(&arena);
    return status;
}

thal_status thal_operation_model_unload(thal_service *service, thal_pb request, thal_pb response)
{
    (void)response;
    thal_arena arena = {0};
    const char *name = "";
    bool steps =
        thal_pb_int(thal_pb_find(request, "parameters", "unload_dependents"), "bool_param");
    thal_status status = read_name(&arena, request, &name);
    if (!status)
        status = thal_service_unload_model(service, name, steps);
    thal_arena_deinit(&arena);
    return status;
}
