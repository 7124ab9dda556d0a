#include "repository/storage/s3/s3.h"

#include <stdio.h>

#define WORD "abcdefghijklmnopqrstuvwxyz0123456789-"
#define NAME WORD "ABCDEFGHIJKLMNOPQRSTUVWXYZ._"
#define FORMS "write s3://bucket/path or s3://[https://]host:port/bucket/path"

static bool holds_only(const char *text, const char *allowed)
{
    return text[0] && !text[strspn(text, allowed)];
}

static size_t scheme_length(const char *text)
{
    if (strncmp(text, "http://", 7) == 0)
        return 7;
    return strncmp(text, "https://", 8) == 0 ? 8 : 0;
}

bool thal_s3_is_plain_path(const char *path)
{
    while (*path) {
        size_t length = strcspn(path, "/");
        if (length <= 2 && strspn(path, ".") == length)
            return false;
        path += length + (path[length] == '/');
    }
    return true;
}

bool thal_s3_set_region(thal_s3_region *region, const char *name)
{
    if (strlen(name) >= sizeof region->name ||
        !holds_only(name, WORD "ABCDEFGHIJKLMNOPQRSTUVWXYZ_"))
        return false;
    snprintf(region->name, sizeof region->name, "%s", name);
    return true;
}

/* Takes "[scheme://]host[:port]" off the front of `*text`. Messages leave it out, because it may
 * hold a password. */
static thal_status take_endpoint(thal_arena *arena, const char **text, const char **out_endpoint)
{
    const char *start = *text;
    const char *host = start + scheme_length(start);
    size_t length = strcspn(host, "/");
    const char *port = host[0] == '[' ? memchr(host, ']', length) : host;
    port = port ? memchr(port, ':', length - (size_t)(port - host)) : NULL;
    if (!length || strspn(host, NAME ":[]") != length ||
        (port && port + 1 + strspn(port + 1, "0123456789") != host + length))
        return thal_fail(THAL_INVALID_ARG,
                         "an S3 endpoint is a host and a port, with no user or password; put keys "
                         "in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and " FORMS);
    *text = host + length;
    *out_endpoint = thal_arena_printf(arena, "%s%.*s", host == start ? "http://" : "",
                                      (int)(*text - start), start);
    return *out_endpoint ? THAL_OK : thal_fail_memory();
}

static thal_status use_default_endpoint(thal_arena *arena, const char *text, const char **out)
{
    bool has_scheme = scheme_length(text) != 0;
    if (has_scheme)
        THAL_TRY(thal_status_prefix(take_endpoint(arena, &text, out), "AWS_ENDPOINT_URL"));
    if (!has_scheme || text[strspn(text, "/")])
        return thal_fail(THAL_INVALID_ARG, "AWS_ENDPOINT_URL must be http://host[:port] or "
                                           "https://host[:port], with no path");
    return THAL_OK;
}

/* Doubled slashes count as one, as they do in Triton. */
static char *to_prefix(thal_arena *arena, const char *path)
{
    char *prefix = thal_arena_alloc(arena, strlen(path) + 2, 1);
    for (char *end = prefix; prefix && *(path += strspn(path, "/"));) {
        size_t length = strcspn(path, "/");
        end = mempcpy(end, path, length);
        *end++ = '/';
        path += length;
    }
    return prefix;
}

thal_status thal_s3_parse_address(thal_arena *arena, const char *url, const char *default_endpoint,
                                  thal_s3_address *out_address)
{
    thal_s3_address address = {.url = thal_arena_string(arena, url)};
    const char *rest = url + strlen("s3://");
    if (memchr(rest, ':', strcspn(rest, "/")))
        THAL_TRY(take_endpoint(arena, &rest, &address.endpoint));
    else if (default_endpoint)
        THAL_TRY(use_default_endpoint(arena, default_endpoint, &address.endpoint));
    rest += strspn(rest, "/");
    size_t length = strcspn(rest, "/");
    address.bucket = thal_arena_copy(arena, rest, length);
    address.prefix = to_prefix(arena, rest + length);
    if (!address.url || !address.bucket || !address.prefix)
        return thal_fail_memory();
    if (!holds_only(address.bucket, NAME) || !thal_s3_is_plain_path(address.bucket))
        return thal_fail(THAL_INVALID_ARG, "'%s' names no valid bucket; " FORMS, url);
    if (!thal_s3_is_plain_path(address.prefix))
        return thal_fail(THAL_INVALID_ARG, "'%s' has '.' or '..' in it; write the path in full",
                         url);
    *out_address = address;
    return THAL_OK;
}

static void add_encoded(thal_text *text, const char *string, const char *kept)
{
    for (; *string; string++) {
        if (strchr(kept, *string))
            thal_text_append(text, string, 1);
        else
            thal_text_printf(text, "%%%02X", (unsigned char)*string);
    }
}

void thal_s3_add_value(thal_text *text, const char *value)
{
    add_encoded(text, value, NAME "~");
}

void thal_s3_add_url(thal_text *text, const thal_s3_address *address, const char *region,
                     const char *key)
{
    const char *domain = strncmp(region, "cn-", 3) == 0 ? "amazonaws.com.cn" : "amazonaws.com";
    const char *slash = key[0] ? "/" : "";
    if (address->endpoint)
        thal_text_printf(text, "%s/%s%s", address->endpoint, address->bucket, slash);
    else if (holds_only(address->bucket, WORD))
        thal_text_printf(text, "https://%s.s3.%s.%s/", address->bucket, region, domain);
    else /* Amazon's certificates do not cover a bucket with dots in a host name. */
        thal_text_printf(text, "https://s3.%s.%s/%s%s", region, domain, address->bucket, slash);
    add_encoded(text, key, NAME "~/");
}
