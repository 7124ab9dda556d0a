/* Every request is a GET, so any may be repeated. A download that breaks goes on from where it
 * stopped, which If-Match makes safe. Redirects are never followed: an answer can change only the
 * region, so keys go to no host but the one that the user named, or Amazon's. */
#include "repository/storage/s3/s3.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"
#include "os/system.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define FIRST_PAUSE_NS (200 * THAL_NS_PER_MS)
#define LONGEST_PAUSE_NS (10 * THAL_NS_PER_S)

enum {
    MAX_BODY_BYTES = 16 << 20,
    RECEIVE_BYTES = 512 << 10
};

typedef struct request {
    thal_s3_session *session;
    const char *query;            /* For a listing. */
    const thal_s3_object *object; /* For a download. */
    int fd;
    uint64_t written;
    thal_text *body; /* Whatever is not the object's content. */

    /* Of the latest attempt. */
    long http_status;
    thal_s3_region named_region;
    thal_status fault; /* Why we ended it ourselves. No other attempt would help. */
    char detail[CURL_ERROR_SIZE];
} request;

static bool is_success(const request *self)
{
    return self->http_status == 200 || (self->object && self->http_status == 206);
}

static const char *header_value(const char *line, const char *name)
{
    size_t length = strlen(name);
    return strncasecmp(line, name, length) == 0 ? line + length + strspn(line + length, " \t")
                                                : NULL;
}

/* For stores that ignore If-Match. */
static bool is_other_version(const thal_s3_object *object, const char *etag)
{
    etag += etag[0] == '"';
    size_t length = strcspn(etag, "\"");
    return object->etag[0] &&
           (length != strlen(object->etag) || memcmp(etag, object->etag, length) != 0);
}

static size_t on_header(const char *bytes, size_t one, size_t size, void *context)
{
    (void)one;
    request *self = context;
    self->session->curl->easy_getinfo(self->session->handle, CURLINFO_RESPONSE_CODE,
                                      &self->http_status);
    char line[512];
    snprintf(line, sizeof line, "%.*s", (int)THAL_MIN(size, sizeof line - 1), bytes);
    line[strcspn(line, "\r\n")] = '\0';
    const char *region = header_value(line, "x-amz-bucket-region:");
    if (region)
        thal_s3_set_region(&self->named_region, region);
    if (!self->object || !is_success(self))
        return size;
    if (self->http_status == 200)
        self->written = 0; /* The whole object comes, even if only its end was asked for. */
    const char *etag = header_value(line, "etag:");
    if (etag && is_other_version(self->object, etag))
        self->fault = thal_s3_fail_changed();
    return self->fault ? 0 : size;
}

static thal_status write_content(request *self, const char *bytes, size_t size)
{
    if (size > self->object->size - self->written)
        return thal_fail(THAL_UNAVAILABLE,
                         "the store sends more than the %" PRIu64 " bytes that it listed; load the "
                         "model again when any upload has ended",
                         self->object->size);
    int error = thal_write_all_at(self->fd, bytes, size, self->written);
    if (error)
        return thal_s3_fail_disk(error);
    self->written += size;
    return THAL_OK;
}

static thal_status keep_body(request *self, const char *bytes, size_t size)
{
    if (size > MAX_BODY_BYTES - self->body->size)
        return thal_fail(THAL_UNAVAILABLE,
                         "the store's answer is longer than %d MiB; check that the endpoint is "
                         "the store's S3 port",
                         MAX_BODY_BYTES >> 20);
    thal_text_append(self->body, bytes, size);
    return self->body->failed ? thal_fail_memory() : THAL_OK;
}

static size_t on_body(const char *bytes, size_t one, size_t size, void *context)
{
    (void)one;
    request *self = context;
    bool is_content = self->object && is_success(self);
    if (!self->fault)
        self->fault = is_content ? write_content(self, bytes, size) : keep_body(self, bytes, size);
    return self->fault ? 0 : size;
}

/* libcurl calls this at least once a second. */
static int on_progress(void *context, curl_off_t expected, curl_off_t received, curl_off_t to_send,
                       curl_off_t sent)
{
    (void)expected, (void)received, (void)to_send, (void)sent;
    const request *self = context;
    return atomic_load(self->session->is_stopped);
}

/* A NULL line is one for which memory was short. */
static bool add_header(const thal_curl *curl, struct curl_slist **headers, const char *line)
{
    struct curl_slist *longer = line ? curl->slist_append(*headers, line) : NULL;
    if (longer)
        *headers = longer;
    return longer != NULL;
}

static bool add_headers(request *self, thal_arena *arena, const char *url,
                        struct curl_slist **headers)
{
    const thal_curl *curl = self->session->curl;
    const thal_s3_object *object = self->object;
    thal_s3_signature signature = {0};
    if (self->session->credentials.key_id)
        self->fault = thal_s3_sign(self->session, arena, url, time(NULL), &signature);
    bool added = !self->fault;
    for (size_t i = 0; i < signature.count; i++)
        added &= add_header(curl, headers, signature.lines[i]);
    if (!object || !object->etag[0])
        return added;
    added &= add_header(curl, headers, thal_arena_printf(arena, "If-Match: \"%s\"", object->etag));
    if (self->written && self->written < object->size)
        added &= add_header(curl, headers,
                            thal_arena_printf(arena, "Range: bytes=%" PRIu64 "-", self->written));
    return added;
}

/* The handle outlives a session, for its connection, so each attempt sets every option. */
static bool set_options(request *self, const char *url, const struct curl_slist *headers)
{
    const thal_s3_session *session = self->session;
    const char *ca_bundle = thal_system_variable("AWS_CA_BUNDLE");
#define SET(option, value) (session->curl->easy_setopt(session->handle, option, value) == CURLE_OK)
    return SET(CURLOPT_URL, url) && SET(CURLOPT_HTTPHEADER, headers) &&
           SET(CURLOPT_HEADERFUNCTION, on_header) && SET(CURLOPT_HEADERDATA, self) &&
           SET(CURLOPT_WRITEFUNCTION, on_body) && SET(CURLOPT_WRITEDATA, self) &&
           SET(CURLOPT_XFERINFOFUNCTION, on_progress) && SET(CURLOPT_XFERINFODATA, self) &&
           SET(CURLOPT_NOPROGRESS, 0L) && SET(CURLOPT_ERRORBUFFER, self->detail) &&
           SET(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L) &&
           SET(CURLOPT_BUFFERSIZE, (long)RECEIVE_BYTES) &&
           SET(CURLOPT_CONNECTTIMEOUT, (long)session->timeout_s) &&
           SET(CURLOPT_LOW_SPEED_TIME, (long)session->timeout_s) &&
           SET(CURLOPT_LOW_SPEED_LIMIT, 1024L) && (!ca_bundle || SET(CURLOPT_CAINFO, ca_bundle));
#undef SET
}

static CURLcode attempt(request *self)
{
    const thal_s3_session *session = self->session;
    const thal_curl *curl = session->curl;
    self->http_status = 0;
    self->body->size = 0;
    self->named_region.name[0] = self->detail[0] = '\0';

    thal_text url = {0};
    thal_s3_add_url(&url, session->address, session->region.name,
                    self->object ? self->object->key : "");
    if (self->query)
        thal_text_printf(&url, "?%s", self->query);
    const char *url_string = thal_text_string(&url);
    thal_arena arena = {0};
    struct curl_slist *headers = NULL;
    CURLcode code = CURLE_OUT_OF_MEMORY;
    if (!url.failed && add_headers(self, &arena, url_string, &headers) &&
        set_options(self, url_string, headers))
        code = curl->easy_perform(session->handle);
    curl->easy_setopt(session->handle, CURLOPT_NOPROGRESS, 1L);
    curl->easy_setopt(session->handle, CURLOPT_ERRORBUFFER, NULL);
    curl->easy_setopt(session->handle, CURLOPT_HTTPHEADER, NULL);
    curl->slist_free_all(headers);
    thal_arena_deinit(&arena);
    thal_text_deinit(&url);

    if (!code && self->object && is_success(self) && self->written != self->object->size) {
        snprintf(self->detail, sizeof self->detail, "%" PRIu64 " of %" PRIu64 " bytes came",
                 self->written, self->object->size);
        return CURLE_PARTIAL_FILE;
    }
    return code;
}

static const char *body_text(request *self, const char *element)
{
    const char *body = thal_text_string(self->body);
    const char *text =
        thal_s3_xml_text(&self->session->arena, (thal_s3_xml){body, body + strlen(body)}, element);
    return text ? text : "";
}

static bool follow_region(request *self)
{
    thal_s3_session *session = self->session;
    if (!self->named_region.name[0] &&
        !thal_s3_set_region(&self->named_region, body_text(self, "Region")))
        return false;
    if (strcmp(self->named_region.name, session->region.name) == 0)
        return false;
    thal_log(THAL_LOG_INFO, "the bucket '%s' is in the region %s, not %s", session->address->bucket,
             self->named_region.name, session->region.name);
    session->region = self->named_region;
    return true;
}

static bool may_pass(request *self, CURLcode code)
{
    if (code)
        return !thal_curl_is_distrust(code) && code != CURLE_URL_MALFORMAT &&
               code != CURLE_OUT_OF_MEMORY;
    return self->http_status == 408 || self->http_status == 429 ||
           (self->http_status >= 500 && self->http_status != 501) ||
           strcmp(body_text(self, "Code"), "RequestTimeout") == 0;
}

/* The clock's low digits add jitter, so servers that failed together do not retry together. */
static void pause_after(const thal_s3_session *session, unsigned attempts)
{
    uint64_t most_ns = THAL_MIN(FIRST_PAUSE_NS << THAL_MIN(attempts - 1, 16), LONGEST_PAUSE_NS);
    uint64_t ns = most_ns - thal_now_ns() % 1000 * (most_ns / 2000);
    uint64_t end_ns = thal_now_ns() + ns;
    while (thal_now_ns() < end_ns && !atomic_load(session->is_stopped))
        nanosleep(&(struct timespec){.tv_nsec = 50 * THAL_NS_PER_MS}, NULL);
}

static thal_status perform(request *self)
{
    thal_s3_session *session = self->session;
    bool has_moved = false;
    for (unsigned attempts = 1; !atomic_load(session->is_stopped);) {
        CURLcode code = attempt(self);
        if (self->fault || (!code && is_success(self)))
            return self->fault;
        if (code == CURLE_ABORTED_BY_CALLBACK)
            break;
        if (!code && !has_moved && follow_region(self)) {
            has_moved = true;
            continue;
        }
        thal_status status = code ? thal_s3_explain_transport(session, code, self->detail)
                                  : thal_s3_explain_refusal(session, self->http_status,
                                                            thal_text_string(self->body));
        if (attempts >= session->max_attempts || !may_pass(self, code))
            return attempts > 1 ? thal_status_prefix(status, "after %u attempts", attempts)
                                : status;
        thal_log_status(THAL_LOG_VERBOSE,
                        thal_status_prefix(status, "trying '%s' again", session->address->url));
        pause_after(session, attempts++);
    }
    return thal_fail(THAL_CANCELLED, "the server is stopping");
}

thal_status thal_s3_query(thal_s3_session *session, const char *query, thal_text *body)
{
    return perform(&(request){.session = session, .query = query, .body = body});
}

thal_status thal_s3_get(thal_s3_session *session, const thal_s3_object *object, int fd)
{
    thal_text body = {0};
    thal_status status =
        perform(&(request){.session = session, .object = object, .fd = fd, .body = &body});
    thal_text_deinit(&body);
    return status;
}
