/* Keeps other sites' web pages from using the server through a visitor's browser. */
#include "api/http/access.h"

#include "api/http/browser.h"

static bool same_text(thal_view a, thal_view b)
{
    return a.size && a.size == b.size && strncasecmp(a.data, b.data, a.size) == 0;
}

/* The scheme is not compared, because a proxy in front may have taken TLS off. */
static bool is_own(thal_view origin, thal_view host)
{
    thal_http1_split(&origin, '/');
    thal_http1_split(&origin, '/');
    return same_text(origin, host);
}

static bool is_listed(thal_view origin, const thal_http_options *options)
{
    for (size_t i = 0; i < options->cors_origin_count; i++) {
        thal_view listed = {options->cors_origins[i], strlen(options->cors_origins[i])};
        /* An origin that was copied from an address bar ends in a slash. */
        if (listed.size && listed.data[listed.size - 1] == '/')
            listed.size--;
        if (thal_view_is(listed, "*") || same_text(listed, origin))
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

static void refuse_host(thal_exchange *exchange, thal_view name)
{
    thal_exchange_fail(exchange, 403,
                       thal_fail(THAL_INVALID_ARG,
                                 "browsers may reach this server only under its address or a name "
                                 "that it knows; if this name is yours, start it with "
                                 "--allowed-host=%.*s",
                                 THAL_VIEW(name)));
}

bool thal_http_admit_origin(thal_http_job *job)
{
    thal_exchange *exchange = job->exchange;
    const thal_http1_head *head = thal_exchange_head(exchange);
    thal_view origin = job->headers.origin;
    const thal_http_options *options = &job->server->options;
    if (!origin.data || is_own(origin, head->host)) {
        if (!thal_http_may_be_rebound(head->host, options) ||
            (!origin.data && !thal_http_is_from_browser(head)))
            return true;
        refuse_host(exchange, thal_http_host_name(head->host));
        return false;
    }
    if (!is_listed(origin, options)) {
        thal_exchange_fail(exchange, 403,
                           thal_fail(THAL_INVALID_ARG,
                                     "web pages from another origin may not call this server; to "
                                     "allow this one, start it with --cors-origin=%.*s",
                                     THAL_VIEW(origin)));
        return false;
    }
    thal_exchange_add_header_span(exchange, "Access-Control-Allow-Origin", origin);
    thal_exchange_add_header(exchange, "Vary", "Origin");
    if (job->headers.preflight_method.data && thal_view_is(head->method, "OPTIONS")) {
        answer_preflight(job);
        return false;
    }
    thal_exchange_add_header(exchange, "Access-Control-Expose-Headers",
                             "Inference-Header-Content-Length");
    return true;
}
