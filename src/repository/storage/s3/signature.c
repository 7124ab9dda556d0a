/* AWS Signature Version 4, which the libcurl of Ubuntu 22.04 and RHEL 8 and 9 cannot compute for
 * S3. Only the headers that S3 demands are signed. None of their values has a space, so each is in
 * canonical form already. */
#include "repository/storage/s3/s3.h"

#include "base/checked.h"

#include <stdio.h>

#define ALGORITHM "AWS4-HMAC-SHA256"
#define SHA256_OF_NOTHING "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

typedef struct digest {
    unsigned char bytes[SHA256_DIGEST_LENGTH];
} digest;

typedef struct hex_digest {
    char text[2 * SHA256_DIGEST_LENGTH + 1];
} hex_digest;

typedef struct timestamp {
    char day[sizeof "YYYYMMDD"];
    char second[sizeof "YYYYMMDDThhmmssZ"];
} timestamp;

static hex_digest to_hex(const digest *value)
{
    hex_digest hex;
    for (size_t i = 0; i < sizeof value->bytes; i++)
        snprintf(hex.text + 2 * i, 3, "%02x", value->bytes[i]);
    return hex;
}

static thal_status fail_openssl(const thal_openssl *api)
{
    return thal_fail(THAL_INTERNAL, "OpenSSL cannot sign the request (%s); check its openssl.cnf",
                     thal_openssl_take_reason(api));
}

static thal_status hash(const thal_openssl *api, const char *text, digest *out_digest)
{
    bool done = api->SHA256((const unsigned char *)text, strlen(text), out_digest->bytes);
    return done ? THAL_OK : fail_openssl(api);
}

/* The HMAC of each text is the key for the next. */
static thal_status chain_hmacs(const thal_openssl *api, const char *first_key,
                               const char *const *texts, size_t count, digest *out_digest)
{
    const void *key = first_key;
    size_t key_size = strlen(first_key);
    for (size_t i = 0; i < count; i++) {
        digest next;
        if (!api->EVP_Q_mac(NULL, "HMAC", NULL, "SHA256", NULL, key, key_size,
                            (const unsigned char *)texts[i], strlen(texts[i]), next.bytes,
                            sizeof next.bytes, NULL))
            return fail_openssl(api);
        *out_digest = next;
        key = out_digest->bytes;
        key_size = sizeof out_digest->bytes;
    }
    return THAL_OK;
}

static thal_status authorize(const thal_s3_session *session, thal_arena *arena,
                             const timestamp *time, const char *request, const char *names,
                             const char **out_line)
{
    const char *region = session->region.name;
    digest request_hash, signature;
    THAL_TRY(hash(&session->openssl, request, &request_hash));
    const char *key = thal_arena_printf(arena, "AWS4%s", session->credentials.secret);
    const char *to_sign =
        thal_arena_printf(arena, ALGORITHM "\n%s\n%s/%s/s3/aws4_request\n%s", time->second,
                          time->day, region, to_hex(&request_hash).text);
    if (!key || !to_sign)
        return thal_fail_memory();
    const char *texts[] = {time->day, region, "s3", "aws4_request", to_sign};
    THAL_TRY(chain_hmacs(&session->openssl, key, texts, THAL_COUNT(texts), &signature));
    *out_line = thal_arena_printf(
        arena,
        "Authorization: " ALGORITHM
        " Credential=%s/%s/%s/s3/aws4_request, SignedHeaders=%s, Signature=%s",
        session->credentials.key_id, time->day, region, names, to_hex(&signature).text);
    return *out_line ? THAL_OK : thal_fail_memory();
}

/* The scheme's own port is left out, or a proxy that drops it would spoil the signature. */
static char *host_of(thal_arena *arena, const char *url)
{
    const char *start = strstr(url, "://") + 3;
    char *host = thal_arena_copy(arena, start, strcspn(start, "/"));
    char *port = host ? strrchr(host, ':') : NULL;
    if (port && strcmp(port, strncmp(url, "https:", 6) == 0 ? ":443" : ":80") == 0)
        *port = '\0';
    return host;
}

static bool format_time(time_t now, timestamp *out_time)
{
    struct tm utc;
    return gmtime_r(&now, &utc) && strftime(out_time->day, sizeof out_time->day, "%Y%m%d", &utc) &&
           strftime(out_time->second, sizeof out_time->second, "%Y%m%dT%H%M%SZ", &utc);
}

thal_status thal_s3_sign(const thal_s3_session *session, thal_arena *arena, const char *url,
                         time_t now, thal_s3_signature *out_signature)
{
    *out_signature = (thal_s3_signature){0};
    timestamp time;
    if (!format_time(now, &time))
        return thal_fail(THAL_INTERNAL, "this machine's clock is wrong; set it, as with NTP");
    const char *host = host_of(arena, url);
    if (!host)
        return thal_fail_memory();
    const char *token = session->credentials.token;
    const struct {
        const char *name, *value;
    } sorted[] = {{"host", host},
                  {"x-amz-content-sha256", SHA256_OF_NOTHING},
                  {"x-amz-date", time.second},
                  {"x-amz-security-token", token}};

    thal_s3_signature signature = {0};
    const char *names = "", *headers = "";
    for (size_t i = 0; i < THAL_COUNT(sorted) && sorted[i].value; i++) {
        const char *name = sorted[i].name, *value = sorted[i].value;
        const char *line = thal_arena_printf(arena, "%s: %s", name, value);
        names = thal_arena_printf(arena, "%s%s%s", names, i ? ";" : "", name);
        headers = thal_arena_printf(arena, "%s%s:%s\n", headers, name, value);
        if (!line || !names || !headers)
            return thal_fail_memory();
        signature.lines[signature.count++] = line;
    }
    const char *path = strchr(strstr(url, "://") + 3, '/');
    size_t path_size = strcspn(path, "?");
    const char *query = path + path_size + (path[path_size] == '?');
    const char *request = thal_arena_printf(arena, "GET\n%.*s\n%s\n%s\n%s\n" SHA256_OF_NOTHING,
                                            (int)path_size, path, query, headers, names);
    if (!request)
        return thal_fail_memory();
    THAL_TRY(authorize(session, arena, &time, request, names, &signature.lines[signature.count++]));
    *out_signature = signature;
    return THAL_OK;
}
