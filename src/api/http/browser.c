/* Programs reach a server under any name, such as a Service's or a proxy's, so the Host alone
 * cannot decide. And a rebound page's GET is plain HTTP to its own origin, so it has neither Origin
 * nor Sec-Fetch-Site. What gives it away is Accept-Language, which a script can change but not
 * remove. Some browsers let a script replace User-Agent, so that only ever counts against it. */
#include "api/http/browser.h"

static bool contains(thal_view text, const char *word)
{
    return text.size && memmem(text.data, text.size, word, strlen(word));
}

/* Every browser claims to be one of these two. "Mozilla/" would also match PowerShell. */
static bool names_a_browser(thal_view user_agent)
{
    return contains(user_agent, " Safari/") || contains(user_agent, " Firefox/");
}

bool thal_http_is_from_browser(const thal_http1_head *head)
{
    bool has_language = false;
    bool has_fetch_mode = false;
    for (thal_view name, value, rest = head->headers;
         thal_http1_next_header(&rest, &name, &value);) {
        if (thal_view_is_any_case(name, "sec-fetch-site") ||
            (thal_view_is_any_case(name, "user-agent") && names_a_browser(value)))
            return true;
        has_language |= thal_view_is_any_case(name, "accept-language");
        has_fetch_mode |= thal_view_is_any_case(name, "sec-fetch-mode");
    }
    /* Some programs send a language too. A browser's POST would have had an Origin. Node's fetch
     * sends Sec-Fetch-Mode without Sec-Fetch-Site, as no browser does and no script may. */
    return has_language && !has_fetch_mode && !thal_view_is(head->method, "POST");
}

thal_view thal_http_host_name(thal_view host)
{
    thal_view name = thal_http1_split(&host, ':');
    if (name.size && name.data[name.size - 1] == '.')
        name.size--;
    return name;
}

static bool is_address(thal_view name)
{
    for (size_t i = 0; i < name.size; i++) {
        if (name.data[i] != '.' && (name.data[i] < '0' || name.data[i] > '9'))
            return name.data[0] == '[';
    }
    return true;
}

/* A pattern is a name, or '*' and the end of one. */
static bool matches(thal_view name, const char *pattern)
{
    thal_view wanted = thal_http_host_name(thal_view_of(pattern + (*pattern == '*')));
    if (*pattern == '*' ? name.size <= wanted.size : name.size != wanted.size)
        return false;
    return strncasecmp(name.data + name.size - wanted.size, wanted.data, wanted.size) == 0;
}

static bool is_known(thal_view name, const thal_http_options *options)
{
    if (matches(name, "localhost") || matches(name, "*.localhost") ||
        matches(name, options->address.host))
        return true;
    for (size_t i = 0; i < options->allowed_host_count; i++) {
        if (matches(name, options->allowed_hosts[i]))
            return true;
    }
    /* The pages of these may call the server anyway. */
    for (size_t i = 0; i < options->cors_origin_count; i++) {
        const char *origin = options->cors_origins[i];
        const char *host = strstr(origin, "://");
        if (host ? host[3] != '*' && matches(name, host + 3) : strcmp(origin, "*") == 0)
            return true;
    }
    return false;
}

bool thal_http_may_be_rebound(thal_view host, const thal_http_options *options)
{
    /* With TLS, the browser has checked the name against the server's certificate. */
    if (!host.size || options->address.tls)
        return false;
    thal_view name = thal_http_host_name(host);
    return !is_address(name) && !is_known(name, options);
}
