#include "cli/flags/serve_options.h"

#include "base/checked.h"
#include "cli/flags/settings.h"
#include "os/system.h"
#include "schedule/limiter.h"

static thal_status complete_paths(thal_serve_options *options, bool as_triton)
{
    thal_flag_list loose = options->given.loose_paths;
    thal_flag_list repositories = options->given.repositories;
    size_t count = loose.count + repositories.count;
    if (!count && !options->example)
        return thal_fail(THAL_INVALID_ARG, "%s",
                         as_triton ? "--model-repository must be specified; give it the folder "
                                     "that holds your models"
                                   : "name what to serve: thalassa serve PATH, where PATH is a "
                                     "model repository, one model's folder or a model file; or "
                                     "try: thalassa serve --example");
    const char **paths = THAL_ARENA_NEW(&options->arena, const char *, count);
    if (!paths)
        return thal_fail_memory();
    for (size_t i = 0; i < count; i++)
        paths[i] = i < loose.count ? loose.items[i] : repositories.items[i - loose.count];
    options->service.models.paths = paths;
    options->service.models.path_count = count;
    options->service.models.loose_paths = loose.count > 0;
    return THAL_OK;
}

static thal_status complete_settings(thal_serve_options *options)
{
    thal_arena *arena = &options->arena;
    thal_flag_list metrics = options->given.metrics_settings;
    thal_pair *pairs = THAL_ARENA_NEW(arena, thal_pair, metrics.count);
    if (!pairs)
        return thal_fail_memory();
    for (size_t i = 0; i < metrics.count; i++) {
        thal_backend_setting setting = {0};
        THAL_TRY(thal_setting_split(arena, metrics.items[i], &setting));
        pairs[i] = (thal_pair){setting.key, setting.value};
    }
    options->service.metrics.settings = pairs;
    options->service.metrics.setting_count = metrics.count;
    THAL_TRY(thal_trace_flags_collect(&options->given.trace, arena,
                                      &options->service.trace_settings,
                                      &options->service.trace_setting_count));
    return thal_settings_collect(arena, options->given.backend_settings, options->given.python,
                                 &options->service.backend_settings,
                                 &options->service.backend_setting_count);
}

/* Reads NAME:COUNT[:DEVICE]. The name lives in the arena. */
static thal_status parse_resource_limit(thal_arena *arena, const char *text,
                                        thal_resource_limit *out_limit)
{
    const char *count_at = strchr(text, ':');
    const char *device_at = count_at ? count_at + 1 + strcspn(count_at + 1, ":") : NULL;
    uint64_t count;
    uint64_t device = 0;
    if (!count_at || count_at == text ||
        !thal_parse_u64(count_at + 1, (size_t)(device_at - count_at - 1), &count) ||
        (*device_at && !thal_parse_u64(device_at + 1, strlen(device_at + 1), &device)) ||
        count > UINT32_MAX || device > INT32_MAX)
        return thal_fail(THAL_INVALID_ARG,
                         "--rate-limit-resource is '%s'; write NAME:COUNT or NAME:COUNT:DEVICE, "
                         "such as R1:4",
                         text);
    *out_limit =
        (thal_resource_limit){thal_arena_copy(arena, text, (size_t)(count_at - text)),
                              (uint32_t)count, *device_at ? (int32_t)device : THAL_EVERY_DEVICE};
    return out_limit->name ? THAL_OK : thal_fail_memory();
}

static thal_status complete_resource_limits(thal_serve_options *options)
{
    thal_flag_list given = options->given.resource_limits;
    thal_resource_limit *limits = THAL_ARENA_NEW(&options->arena, thal_resource_limit, given.count);
    if (!limits)
        return thal_fail_memory();
    for (size_t i = 0; i < given.count; i++)
        THAL_TRY(parse_resource_limit(&options->arena, given.items[i], &limits[i]));
    options->service.resource_limits = limits;
    options->service.resource_limit_count = given.count;
    return THAL_OK;
}

static thal_status read_cache_setting(thal_arena *arena, const char *text, size_t *out_size)
{
    static const thal_flag_type type = {.kind = THAL_FLAG_SIZE, .min = 0, .max = INT64_MAX};
    thal_backend_setting setting = {0};
    THAL_TRY(thal_setting_split(arena, text, &setting));
    if (strcmp(setting.backend, "local") != 0)
        return thal_fail(THAL_UNSUPPORTED,
                         "this server has no '%s' cache; write local,size=SIZE for one in its own "
                         "memory",
                         setting.backend);
    if (strcmp(setting.key, "size") != 0)
        return thal_fail(THAL_INVALID_ARG,
                         "the local cache has no setting '%s'; write local,size=SIZE", setting.key);
    int64_t size;
    THAL_TRY(thal_flag_read(&type, setting.value, &size));
    *out_size = (size_t)size;
    return THAL_OK;
}

static thal_status complete_cache(thal_serve_options *options)
{
    thal_flag_list given = options->given.cache_settings;
    size_t *size = &options->service.cache_size;
    if (given.count && *size)
        return thal_fail(THAL_INVALID_ARG, "--response-cache-byte-size is an older form of "
                                           "--cache-config; give only one of them");
    for (size_t i = 0; i < given.count; i++)
        THAL_TRY(thal_status_prefix(read_cache_setting(&options->arena, given.items[i], size),
                                    "--cache-config"));
    return THAL_OK;
}

static void complete_address(thal_address *address, const char *host, const char *port_flag)
{
    if (!address->host)
        address->host = host;
    address->port_flag = port_flag;
}

static void complete_front_ends(thal_serve_options *options, bool as_triton)
{
    const char *host = options->given.host;
    if (!host)
        host = as_triton ? "0.0.0.0" : "127.0.0.1";
    thal_http_options *http = &options->http;
    complete_address(&http->address, host, "--http-port");
    complete_address(&options->grpc.address, host, "--grpc-port");
    complete_address(&options->metrics.address, http->address.host, "--metrics-port");

    http->idle_timeout_ms = (uint64_t)options->given.idle_timeout_s * 1000;
    http->cors_origins = options->given.cors_origins.items;
    http->cors_origin_count = options->given.cors_origins.count;
    http->allowed_hosts = options->given.allowed_hosts.items;
    http->allowed_host_count = options->given.allowed_hosts.count;
    options->grpc.idle_timeout_ms = http->idle_timeout_ms;
    options->grpc.limits = http->limits;
    options->grpc.max_header_size = http->max_header_size;

    thal_address metrics_address = options->metrics.address;
    options->metrics = *http;
    options->metrics.address = metrics_address;
    options->metrics.metrics_only = true;
    options->metrics.allow_console = false;
    options->metrics.forward_pattern = NULL;
}

static thal_status complete_control(thal_serve_options *options)
{
    thal_repository_options *models = &options->service.models;
    thal_flag_list first = options->given.first_models;
    models->first_models = first.items;
    models->first_model_count = first.count;
    if (first.count && models->mode != THAL_CONTROL_EXPLICIT)
        return thal_fail(THAL_INVALID_ARG, "--load-model needs --model-control-mode=explicit");
    for (size_t i = 0; i < first.count && first.count > 1; i++) {
        if (strcmp(first.items[i], "*") == 0)
            return thal_fail(THAL_INVALID_ARG,
                             "--load-model=* means every model; give it alone, or only names");
    }
    if (models->memory_budget && !models->on_demand)
        return thal_fail(THAL_INVALID_ARG,
                         "--model-memory-budget needs --load-on-demand=true, or a model that was "
                         "unloaded for room would never come back");
    return THAL_OK;
}

static void complete_service(thal_serve_options *options)
{
    thal_service_options *service = &options->service;
    service->auto_complete =
        !options->given.disable_auto_complete && !options->given.strict_model_config;
    if (service->config_name && !service->config_name[0])
        service->config_name = NULL;
    service->metrics.gpu_metrics &= options->allow_metrics;
    if (!service->byte_budget)
        service->byte_budget = (size_t)THAL_MIN(thal_system_memory_bytes() / 2, PTRDIFF_MAX);
    if (!options->loop_count)
        options->loop_count = thal_system_cpu_count();
    if (options->given.http_thread_count)
        options->loop_count = THAL_MIN(options->loop_count, options->given.http_thread_count);
    /* Even an idle server needs a moment to close its connections and unload. */
    options->exit_timeout_s = THAL_MAX(options->exit_timeout_s, 1);
}

thal_status thal_serve_options_init(thal_serve_options *options, char *const *arguments,
                                    size_t count, bool as_triton)
{
    *options = (thal_serve_options){.given.grpc_tls.mutual = -1};
    options->parser = (thal_flag_parser){
        .table = thal_serve_flags(),
        .arena = &options->arena,
        .options = options,
        .positionals = as_triton ? NULL : &options->given.loose_paths,
    };
    THAL_TRY(thal_flags_parse(&options->parser, arguments, count));
    if (options->help || options->version)
        return THAL_OK;
    return thal_serve_options_complete(options, as_triton);
}

thal_status thal_serve_options_complete(thal_serve_options *options, bool as_triton)
{
    THAL_TRY(complete_paths(options, as_triton));
    THAL_TRY(complete_settings(options));
    THAL_TRY(complete_cache(options));
    THAL_TRY(complete_resource_limits(options));
    THAL_TRY(complete_control(options));
    complete_front_ends(options, as_triton);
    complete_service(options);
    return thal_gpu_parse_capability(options->given.least_gpu_capability,
                                     &options->service.least_gpu_capability_tenths);
}

void thal_serve_options_deinit(thal_serve_options *options)
{
    thal_arena_deinit(&options->arena);
}
