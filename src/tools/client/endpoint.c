#include "tools/client/endpoint.h"

#include "base/checked.h"

#include <ctype.h>
#include <signal.h>
#include <strings.h>

static bool has_control(const char *text)
{
    for (; *text; text++) {
        if (iscntrl((unsigned char)*text))
            return true;
    }
    return false;
}

static thal_status read_header(thal_arena *arena, const char *text, thal_pair *out_header)
{
    size_t size = strcspn(text, ": ");
    /* The text is never quoted: it may hold a key. */
    if (!size || text[size] != ':' || has_control(text))
        return thal_fail(THAL_INVALID_ARG, "write each header as NAME:VALUE, on one line");
    char *name = thal_arena_copy(arena, text, size);
    if (!name)
        return thal_fail_memory();
    for (size_t i = 0; i < size; i++)
        name[i] = (char)tolower((unsigned char)name[i]);
    const char *value = text + size + 1;
    *out_header = (thal_pair){name, value + strspn(value, " ")};
    return THAL_OK;
}

static thal_status resolve(thal_endpoint *endpoint, const char *host, const char *port)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int error = getaddrinfo(host, port, &hints, &endpoint->candidates);
    if (error) {
        endpoint->candidates = NULL;
        return thal_fail(THAL_UNAVAILABLE, "cannot find the host '%s' (%s); check the address",
                         host, gai_strerror(error));
    }
    endpoint->chosen = endpoint->candidates;
    return THAL_OK;
}

static bool has_tls_scheme(const char *url)
{
    return strncasecmp(url, "https://", 8) == 0 || strncasecmp(url, "grpcs://", 8) == 0;
}

static thal_status prepare_tls(thal_endpoint *endpoint, const char *url, const char *host)
{
    const thal_client_options *options = &endpoint->options;
    const thal_tls_client_options *tls = &options->tls;
    bool asked = options->use_tls || thal_tls_client_has_files(tls);
    if (!asked && !has_tls_scheme(url))
        return THAL_OK;
    if (!has_tls_scheme(url) && strstr(url, "://"))
        return thal_fail(THAL_INVALID_ARG,
                         "'%s' is an address without TLS; write https://%s, or leave out the TLS "
                         "flags",
                         url, endpoint->address);
    /* OpenSSL does not send with MSG_NOSIGNAL. */
    signal(SIGPIPE, SIG_IGN);
    const char *protocol = options->protocol == THAL_CLIENT_GRPC ? "h2" : "http/1.1";
    return thal_tls_client_create(tls, host, protocol, &endpoint->tls);
}

static thal_status read_url(thal_endpoint *endpoint, const char *url)
{
    thal_arena *arena = &endpoint->arena;
    const char *scheme_end = strstr(url, "://");
    const char *start = scheme_end ? scheme_end + 3 : url;
    size_t size = strcspn(start, "/");
    size_t path_size = strlen(start + size);
    path_size -= path_size && start[size + path_size - 1] == '/';
    char *host = thal_arena_copy(arena, start, size);
    endpoint->prefix = thal_arena_copy(arena, start + size, path_size);
    if (!host || !endpoint->prefix)
        return thal_fail_memory();

    const char *port = endpoint->options.protocol == THAL_CLIENT_GRPC ? "8001" : "8000";
    if (has_tls_scheme(url))
        port = "443";
    char *colon = strrchr(host, ':');
    if (colon && !strchr(colon, ']')) {
        *colon = '\0';
        port = colon + 1;
    }
    uint64_t number;
    if (!host[0] || has_control(url) || strchr(url, ' ') ||
        !thal_parse_u64(port, strlen(port), &number) || !number || number > UINT16_MAX)
        return thal_fail(THAL_INVALID_ARG, "'%s' is not an address; write HOST:PORT", url);
    endpoint->address = thal_arena_printf(arena, "%s:%s", host, port);
    if (!endpoint->address)
        return thal_fail_memory();
    if (host[0] == '[')
        host[strcspn(host, "]")] = '\0';
    host += host[0] == '[';
    THAL_TRY(prepare_tls(endpoint, url, host));
    return resolve(endpoint, host, port);
}

thal_status thal_endpoint_init(thal_endpoint *endpoint, const thal_client_options *options)
{
    *endpoint = (thal_endpoint){.options = *options};
    if (!options->timeout_ns)
        endpoint->options.timeout_ns = UINT64_C(600000000000);
    endpoint->headers = THAL_ARENA_NEW(&endpoint->arena, thal_pair, options->header_count + 1);
    if (!endpoint->headers)
        return thal_fail_memory();
    for (size_t i = 0; i < options->header_count; i++)
        THAL_TRY(read_header(&endpoint->arena, options->headers[i], &endpoint->headers[i]));
    return read_url(endpoint, options->url ? options->url : "localhost");
}

void thal_endpoint_deinit(thal_endpoint *endpoint)
{
    if (endpoint->candidates)
        freeaddrinfo(endpoint->candidates);
    thal_tls_client_destroy(endpoint->tls);
    thal_arena_deinit(&endpoint->arena);
}

void thal_add_path_segment(thal_text *path, const char *segment)
{
    thal_text_add(path, "/");
    for (; *segment; segment++) {
        if (isalnum((unsigned char)*segment) || strchr("-._~", *segment))
            thal_text_append(path, segment, 1);
        else
            thal_text_printf(path, "%%%02X", (unsigned char)*segment);
    }
}

void thal_add_model_path(thal_text *path, const char *model, const char *version)
{
    thal_text_add(path, "/v2/models");
    if (model)
        thal_add_path_segment(path, model);
    if (model && version && version[0]) {
        thal_text_add(path, "/versions");
        thal_add_path_segment(path, version);
    }
}
