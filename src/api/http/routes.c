#include "api/http/routes.h"

#include "api/http/console.h"
#include "api/http/metrics.h"
#include "base/checked.h"

#include <ctype.h>
#include <stdlib.h>

#define GET THAL_HTTP_GET
#define POST THAL_HTTP_POST

static const thal_http_route console_routes[] = {
    {GET, "/", &thal_http_console, .api = THAL_API_CONSOLE},
    {GET, "/console/*", &thal_http_console, .api = THAL_API_CONSOLE},
    {0},
};

static const thal_http_route metrics_routes[] = {
    {GET, "/metrics", &thal_http_metrics, .api = THAL_API_METRICS},
    {GET, "/metrics/", &thal_http_metrics, .api = THAL_API_METRICS},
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
    const char *advice;
    if (job->server->options.metrics_only)
        advice = "this is the metrics port, which serves only /metrics";
    else if (thal_view_is(path, "/metrics"))
        advice = "metrics are on a port of their own, which --metrics-port sets";
    else if (thal_view_is(path, "/"))
        advice = "--allow-console=false has turned the console off";
    else
        advice = job->server->options.apis[0]->advice;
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

/* The server's tables, in the order in which they are searched. NULL after the last. */
static const thal_http_route *table_at(const thal_http_options *options, size_t index)
{
    if (options->metrics_only)
        return index == 0 ? metrics_routes : NULL;
    if (index < options->api_count)
        return options->apis[index]->routes;
    return index == options->api_count && options->allow_console ? console_routes : NULL;
}

size_t thal_http_largest_state(const thal_http_options *options)
{
    size_t size = 0;
    const thal_http_route *route;
    for (size_t i = 0; (route = table_at(options, i)); i++) {
        for (; route->pattern; route++)
            size = THAL_MAX(size, route->handler->state_size);
    }
    return size;
}

static const thal_http_route *find_route(thal_view path, thal_http_job *job)
{
    const thal_http_route *route;
    for (size_t i = 0; (route = table_at(&job->server->options, i)); i++) {
        for (; route->pattern; route++) {
            if (matches(route->pattern, path, job))
                return route;
        }
    }
    return NULL;
}

bool thal_http_route_job(thal_http_job *job)
{
    const thal_http1_head *head = thal_exchange_head(job->exchange);
    const thal_http_route *route = find_route(head->path, job);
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
    bool is_valid;
    text[thal_percent_decode(text, segment.size, &is_valid)] = '\0';
    if (!is_valid)
        return thal_fail(THAL_INVALID_ARG,
                         "'%.*s' in the path is not valid percent-encoding, or holds a NUL; "
                         "write a percent sign as %%25",
                         THAL_VIEW(segment));
    *out_text = text;
    return THAL_OK;
}
