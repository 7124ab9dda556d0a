#include "http/cors.h"

static bool same_text(thal_span a, thal_span b)
{
    return a.size && a.size == b.size && strncasecmp(a.data, b.data, a.size) == 0;
}

/* The scheme is not compared, because a proxy in front may have taken TLS off. */
static bool is_own(thal_span origin, thal_span host)
{
    thal_span_split(&origin, '/');
    thal_span_split(&origin, '/');
    return same_text(origin, host);
}

static bool is_listed(thal_span origin, const thal_http_options *options)
{
    for (size_t i = 0; i < options->cors_origin_count; i++) {
        thal_span listed = {options->cors_origins[i], strlen(options->cors_origins[i])};
        /* As copied from an address bar. */
        if (listed.size && listed.data[listed.size - 1] == '/')
            listed.size--;
        if (thal_span_equals(listed, "*") || same_text(listed, origin))
            return true;
    }
    return false;
}

static void answer_preflight(thal_http_job *job)
{
    thal_exchange *exchange = job->exchange;
    thal_exchange_add_header(exchange, "Access-Control-Allow-Methods", "GET, POST");
    if (job->headers.preflight_headers.size)
        thal_exchange_add_header_span(exchange, "Access-Control-Allow-Headers",
                                      job->headers.preflight_headers);
    thal_exchange_add_header(exchange, "Access-Control-Max-Age", "600");
    thal_http_job_reply(job, 204, NULL);
}

bool thal_http_admit_origin(thal_http_job *job)
{
    thal_exchange *exchange = job->exchange;
    const thal_http1_head *head = thal_exchange_head(exchange);
    thal_span origin = job->headers.origin;
    if (!origin.data || is_own(origin, head->host))
        return true;
    if (!is_listed(origin, &job->server->options)) {
        thal_exchange_fail(exchange, 403,
                           thal_fail(THAL_INVALID_ARG,
                                     "web pages from another origin may not call this server; to "
                                     "allow this one, start it with --cors-origin=%.*s",
                                     THAL_SPAN(origin)));
        return false;
    }
    thal_exchange_add_header_span(exchange, "Access-Control-Allow-Origin", origin);
    thal_exchange_add_header(exchange, "Vary", "Origin");
    if (job->headers.preflight_method.data && thal_span_equals(head->method, "OPTIONS")) {
        answer_preflight(job);
        return false;
    }
    thal_exchange_add_header(exchange, "Access-Control-Expose-Headers",
                             "Inference-Header-Content-Length");
    return true;
}
