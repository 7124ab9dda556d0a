/* Keeps other sites' web pages from using the server through a visitor's browser. */
#include "api/http/access.h"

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

/* Whether a Host is a name that anyone could point at this machine: not an address or localhost. */
static bool is_rebindable(thal_view host)
{
    if (*host.data == '[')
        return false;
    thal_view name = thal_http1_split(&host, ':');
    bool is_address = true;
    for (thal_view label, rest = name; rest.size;) {
        label = thal_http1_split(&rest, '.');
        if (!rest.size && thal_view_is_any_case(label, "localhost"))
            return false;
        uint64_t number;
        is_address &= thal_parse_u64(label.data, label.size, &number);
    }
    return !is_address;
}

/* A site can point its own name at a visitor's machine (DNS rebinding), and its pages then look
 * like the server's own. Only a plain loopback server is checked: it has no name of its own, and
 * with TLS the browser would refuse the certificate. */
static bool may_be_rebound(thal_view host, const thal_address *address)
{
    const char *own = address->host;
    bool is_local = strncmp(own, "127.", strlen("127.")) == 0 || strcmp(own, "::1") == 0 ||
                    strcmp(own, "[::1]") == 0 || strcasecmp(own, "localhost") == 0;
    return is_local && !address->tls && is_rebindable(host);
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

bool thal_http_admit_origin(thal_http_job *job)
{
    thal_exchange *exchange = job->exchange;
    const thal_http1_head *head = thal_exchange_head(exchange);
    thal_view origin = job->headers.origin;
    if (!origin.data ||
        (is_own(origin, head->host) && !may_be_rebound(head->host, &job->server->options.address)))
        return true;
    if (!is_listed(origin, &job->server->options)) {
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
