/* The parts of the S3 client behind remote.h. All of it may block. */
#ifndef THAL_REPOSITORY_STORAGE_S3_S3_H
#define THAL_REPOSITORY_STORAGE_S3_S3_H

#include "base/arena.h"
#include "base/status.h"
#include "base/text.h"
#include "net/curl.h"
#include "net/tls/openssl.h"

#include <stdatomic.h>
#include <time.h>

enum {
    THAL_S3_MAX_KEY = 1024
};

/* address.c: where a repository is. */

typedef struct thal_s3_address {
    const char *url;      /* As the user wrote it. */
    const char *endpoint; /* As in "http://host:9000". NULL for Amazon's own. */
    const char *bucket;
    const char *prefix; /* Empty, or ends with a slash. */
} thal_s3_address;

/* `default_endpoint` serves a URL that names none, and may be NULL. */
THAL_MUST_USE thal_status thal_s3_parse_address(thal_arena *arena, const char *url,
                                                const char *default_endpoint,
                                                thal_s3_address *out_address);

/* Adds the URL of an object, or of the bucket if `key` is empty. */
void thal_s3_add_url(thal_text *text, const thal_s3_address *address, const char *region,
                     const char *key);

/* Adds a query's value, encoded in the one way that a signature allows. */
void thal_s3_add_value(thal_text *text, const char *value);

/* Whether every part between slashes is a name: not empty, "." or "..". It may end with a slash. */
bool thal_s3_is_plain_path(const char *path);

typedef struct thal_s3_region {
    char name[64];
} thal_s3_region;

/* False, changing nothing, unless `name` is fit to be one label of a host name. */
bool thal_s3_set_region(thal_s3_region *region, const char *name);

/* credentials.c: the keys to sign with. */

typedef struct thal_s3_credentials {
    const char *key_id; /* NULL for anonymous requests. */
    const char *secret;
    const char *token;  /* May be NULL. */
    const char *source; /* Where the keys came from, for messages. */
    const char *region; /* May be NULL. */
} thal_s3_credentials;

/* Reads the environment and the files afresh. No failure quotes a secret. */
THAL_MUST_USE thal_status thal_s3_find_credentials(thal_arena *arena, const char *url,
                                                   thal_s3_credentials *out_credentials);

/* request.c: signed requests, with retries. */

/* For one thread at a time. */
typedef struct thal_s3_session {
    thal_arena arena;
    const thal_s3_address *address;
    const atomic_bool *is_stopped; /* Set by another thread, to end requests. */
    const thal_curl *curl;
    CURL *handle;
    thal_s3_credentials credentials;
    thal_openssl openssl;  /* Open if there are keys. */
    thal_s3_region region; /* Changes when the store names another. */
    unsigned max_attempts;
    unsigned timeout_s;
} thal_s3_session;

typedef struct thal_s3_object {
    const char *key;
    const char *etag;     /* Without quotes. Empty if the store gives none. */
    const char *modified; /* As the store wrote it, or empty. */
    uint64_t size;
} thal_s3_object;

/* Replaces `body`, which the caller owns even on failure, with the answer to a bucket's query. */
THAL_MUST_USE thal_status thal_s3_query(thal_s3_session *session, const char *query,
                                        thal_text *body);

/* Writes just this version of the object to the empty file `fd`, or fails. */
THAL_MUST_USE thal_status thal_s3_get(thal_s3_session *session, const thal_s3_object *object,
                                      int fd);

/* signature.c: AWS Signature Version 4. */

typedef struct thal_s3_signature {
    const char *lines[5]; /* Headers to send, Host among them. Never log them. */
    size_t count;
} thal_s3_signature;

/* Signs a GET with the session's keys. `url` is from thal_s3_add_url, and any query after it has
 * its names sorted and its values from thal_s3_add_value. */
THAL_MUST_USE thal_status thal_s3_sign(const thal_s3_session *session, thal_arena *arena,
                                       const char *url, time_t now,
                                       thal_s3_signature *out_signature);

/* errors.c: error messages. */

THAL_MUST_USE thal_status thal_s3_explain_refusal(thal_s3_session *session, long http_status,
                                                  const char *body);
THAL_MUST_USE thal_status thal_s3_explain_transport(const thal_s3_session *session, CURLcode code,
                                                    const char *detail);
THAL_MUST_USE thal_status thal_s3_fail_changed(void);
THAL_MUST_USE thal_status thal_s3_fail_disk(int error);

/* xml.c: as much XML as S3 writes. Elements do not nest in others of their own name. */

typedef struct thal_s3_xml {
    const char *start;
    const char *end;
} thal_s3_xml;

/* Finds the content of the next whole element of that name, and moves `rest` past it. */
bool thal_s3_xml_next(thal_s3_xml *rest, const char *name, thal_s3_xml *out_content);

/* The decoded text of the first such element, "" if there is none. NULL if it is malformed, longer
 * than any that S3 writes, or if memory is short. */
char *thal_s3_xml_text(thal_arena *arena, thal_s3_xml parent, const char *name);

/* listing.c: the objects under a prefix. */

typedef struct thal_s3_listing {
    thal_s3_object *objects; /* Sorted by key, each once, and all under the prefix asked for. */
    size_t count;
} thal_s3_listing;

/* Reads every page into the session's arena. If `shallow`, a folder is listed in place of its
 * contents, as an object whose key ends with a slash. */
THAL_MUST_USE thal_status thal_s3_list(thal_s3_session *session, const char *prefix, bool shallow,
                                       thal_s3_listing *out_listing);

uint64_t thal_s3_stamp(const thal_s3_listing *listing);

/* download.c: copies all that is under `prefix`, as it was at one moment, or fails. */

THAL_MUST_USE thal_status thal_s3_download(thal_s3_session *session, const char *prefix,
                                           const char *directory);

#endif
