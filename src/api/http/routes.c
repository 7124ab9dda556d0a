#include "api/http/routes.h"

#include "api/http/console.h"
#include "api/kserve/control.h"
#include "api/kserve/generate.h"
#include "api/kserve/infer.h"
#include "api/kserve/operation.h"
#include "api/kserve/regions.h"
#include "api/kserve/settings_json.h"
#include "base/checked.h"

#include <ctype.h>
#include <stdlib.h>

#define GET THAL_HTTP_GET
#define POST THAL_HTTP_POST

/* The first pattern that matches wins. */
static const thal_http_route api_routes[] = {
    {POST, "/v2/models/*#/infer", .api = THAL_API_INFERENCE, .plan = thal_http_plan_infer,
     .start = thal_http_start_infer},
    {POST, "/v2/models/*#/generate", .api = THAL_API_INFERENCE, .plan = thal_http_plan_generate,
     .start = thal_http_start_generate},
    {POST, "/v2/models/*#/generate_stream", .api = THAL_API_INFERENCE,
     .plan = thal_http_plan_generate, .start = thal_http_start_generate_stream},

    {GET, "/v2/health/live", "ServerLive", .verdict_field = "live"},
    {GET, "/v2/health/ready", "ServerReady", .verdict_field = "ready"},
    {GET, "/v2", "ServerMetadata", .write = thal_pb_write_json},
    {GET, "/openapi.json", .api = THAL_API_METADATA, .start = thal_http_start_openapi},
    {GET, "/v2/models/stats", "ModelStatistics", .write = thal_pb_write_json},
    {GET, "/v2/models/*#", "ModelMetadata", "name", .write = thal_pb_write_json},
    {GET, "/v2/models/*#/ready", "ModelReady", "name", .verdict_field = "ready"},
    {GET, "/v2/models/*#/config", "ModelConfig", "name", .write = thal_http_write_config},
    {GET, "/v2/models/*#/stats", "ModelStatistics", "name", .write = thal_pb_write_json,
     .unknown_is_400 = true},
    {GET | POST, "/v2/trace/setting", "TraceSetting", .read = thal_http_read_trace_settings,
     .write = thal_http_write_trace_settings},
    {GET | POST, "/v2/models/*/trace/setting", "TraceSetting", "model_name",
     .read = thal_http_read_trace_settings, .write = thal_http_write_trace_settings},
    {GET | POST, "/v2/logging", "LogSettings", .read = thal_http_read_log_settings,
     .write = thal_http_write_log_settings},
    {POST, "/v2/repository/index", "RepositoryIndex", .read = thal_http_read_index,
     .write = thal_http_write_index},

    {POST, "/v2/repository/models/*/load", "RepositoryModelLoad", "model_name",
     .read = thal_http_read_load, .takes_files = true},
    {POST, "/v2/repository/models/*/unload", "RepositoryModelUnload", "model_name",
     .read = thal_http_read_unload},

    /* The service refuses these whatever they ask, so only their paths are translated. */

    {GET, "/v2/systemsharedmemory/status", .operation = "SystemSharedMemoryStatus",
     .write = thal_http_write_regions},
    {GET, "/v2/systemsharedmemory/region/*/status", "SystemSharedMemoryStatus",
     .name_field = "name", .write = thal_http_write_regions},
    {POST, "/v2/systemsharedmemory/region/*/register", "SystemSharedMemoryRegister",
     .name_field = "name", .read = thal_http_read_system_region},
    {POST, "/v2/systemsharedmemory/unregister", .operation = "SystemSharedMemoryUnregister"},
    {POST, "/v2/systemsharedmemory/region/*/unregister", "SystemSharedMemoryUnregister",
     .name_field = "name"},
    {GET, "/v2/cudasharedmemory/status", .operation = "CudaSharedMemoryStatus",
     .write = thal_http_write_regions},
    {GET, "/v2/cudasharedmemory/region/*/status", "CudaSharedMemoryStatus", .name_field = "name",
     .write = thal_http_write_regions},
    {POST, "/v2/cudasharedmemory/region/*/register", "CudaSharedMemoryRegister",
     .name_field = "name", .read = thal_http_read_cuda_region},
    {POST, "/v2/cudasharedmemory/unregister", .operation = "CudaSharedMemoryUnregister"},
    {POST, "/v2/cudasharedmemory/region/*/unregister", "CudaSharedMemoryUnregister",
     .name_field = "name"},
    {0},
};

static const thal_http_route console_routes[] = {
    {GET, "/", .api = THAL_API_CONSOLE, .start = thal_http_start_console},
    {GET, "/console/*", .api = THAL_API_CONSOLE, .start = thal_http_start_console},
    {0},
};

static const thal_http_route metrics_routes[] = {
    {GET, "/metrics", .api = THAL_API_METRICS, .start = thal_http_start_metrics},
    {GET, "/metrics/", .api = THAL_API_METRICS, .start = thal_http_start_metrics},
    {0},
};

static thal_view take_segment(const char **at, const char *end)
{
    const char *start = *at;
    const char *slash = memchr(start, '/', (size_t)(end - start));
    *at = slash ? slash : end;
    return (thal_view){start, (size_t)(*at - start)};
}

static bool is_number(thal_view text)
{
    for (size_t i = 0; i < text.size; i++) {
        if (!isdigit((unsigned char)text.data[i]))
            return false;
    }
    return text.size > 0;
}

static bool matches(const char *pattern, thal_view path, thal_http_job *job)
{
    static const char versions[] = "/versions/";
    const size_t versions_size = sizeof versions - 1;
    const char *at = path.data;
    const char *end = at + path.size;
    job->name = job->version = (thal_view){"", 0};
    for (; *pattern; pattern++) {
        if (*pattern == '*') {
            job->name = take_segment(&at, end);
            if (!job->name.size)
                return false;
        } else if (*pattern == '#') {
            if ((size_t)(end - at) <= versions_size || memcmp(at, versions, versions_size) != 0)
                continue;
            at += versions_size;
            job->version = take_segment(&at, end);
            if (!is_number(job->version))
                return false;
        } else if (at < end && *at == *pattern) {
            at++;
        } else {
            return false;
        }
    }
    return at == end;
}

static void refuse_path(thal_http_job *job, thal_view path)
{
    const char *advice = "models answer at /v2/models/NAME/infer or "
                         "/v2/models/NAME/versions/NUMBER/infer, and POST /v2/repository/index "
                         "lists them";
    if (job->server->options.metrics_only)
        advice = "this is the metrics port, which serves only /metrics";
    else if (thal_view_is(path, "/metrics"))
        advice = "metrics are on a port of their own, which --metrics-port sets";
    else if (thal_view_is(path, "/"))
        advice = "--allow-console=false has turned the console off";
    thal_http_job_fail(job, thal_fail(THAL_NOT_FOUND, "Not Found: there is no route '%.*s'; %s",
                                      THAL_VIEW(path), advice));
}

static void refuse_method(thal_http_job *job, const thal_http1_head *head)
{
    static const char *const names[] = {[GET] = "GET", [POST] = "POST", [GET | POST] = "GET, POST"};
    const char *allowed = names[job->route->methods];
    thal_exchange_add_header(job->exchange, "Allow", allowed);
    thal_exchange_fail(job->exchange, 405,
                       thal_fail(THAL_INVALID_ARG, "Method Not Allowed: '%.*s' takes %s, not %.*s",
                                 THAL_VIEW(head->path), allowed, THAL_VIEW(head->method)));
}

static const thal_http_route *find_route(const thal_http_route *routes, thal_view path,
                                         thal_http_job *job)
{
    for (const thal_http_route *route = routes; route->pattern; route++) {
        if (matches(route->pattern, path, job))
            return route;
    }
    return NULL;
}

bool thal_http_route_job(thal_http_job *job)
{
    const thal_http1_head *head = thal_exchange_head(job->exchange);
    const thal_http_options *options = &job->server->options;
    const thal_http_route *route =
        find_route(options->metrics_only ? metrics_routes : api_routes, head->path, job);
    if (!route && options->allow_console)
        route = find_route(console_routes, head->path, job);
    if (!route) {
        refuse_path(job, head->path);
        return false;
    }
    job->route = route;
    if (((route->methods & POST) && thal_view_is(head->method, "POST")) ||
        ((route->methods & GET) && thal_view_is(head->method, "GET")))
        return true;
    refuse_method(job, head);
    return false;
}

thal_status thal_http_decode_segment(thal_view segment, thal_arena *arena, const char **out_text)
{
    char *text = thal_arena_copy(arena, segment.data, segment.size);
    if (!text)
        return thal_fail_memory();
    char *to = text;
    for (const char *from = text; *from; from++, to++) {
        *to = *from;
        if (*from != '%')
            continue;
        bool valid = isxdigit((unsigned char)from[1]) && isxdigit((unsigned char)from[2]);
        *to = (char)(valid ? strtol((char[]){from[1], from[2], '\0'}, NULL, 16) : 0);
        if (!*to)
            return thal_fail(THAL_INVALID_ARG,
                             "'%.*s' in the path is not valid percent-encoding, or holds a NUL; "
                             "write a percent sign as %%25",
                             THAL_VIEW(segment));
        from += 2;
    }
    *to = '\0';
    *out_text = text;
    return THAL_OK;
}
