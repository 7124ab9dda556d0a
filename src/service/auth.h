/* Decides from a request's headers whether it may use an API, for HTTP and gRPC alike. Any thread
 * may use a thal_auth, and none waits. Its messages never contain a key. */
#ifndef THAL_SERVICE_AUTH_H
#define THAL_SERVICE_AUTH_H

#include "base/status.h"
#include "base/view.h"

typedef struct thal_auth thal_auth;

/* Every route and method belongs to one. */
typedef enum thal_api {
    THAL_API_NONE, /* Always refused, so that nothing is left open by being forgotten. */
    THAL_API_HEALTH,
    THAL_API_METADATA,
    THAL_API_INFERENCE,
    THAL_API_SHARED_MEMORY,
    THAL_API_MODEL_CONFIG,
    THAL_API_MODEL_REPOSITORY,
    THAL_API_STATISTICS,
    THAL_API_TRACE,
    THAL_API_LOGGING,
    THAL_API_METRICS,
    THAL_API_CONSOLE, /* Always open: its files hold no data, and must load to ask for a key. */
    THAL_API_COUNT,
} thal_api;

typedef enum thal_protocol {
    THAL_PROTOCOL_HTTP,
    THAL_PROTOCOL_GRPC,
    THAL_PROTOCOL_COUNT,
} thal_protocol;

/* Its strings are borrowed, and must outlive the thal_auth. */
typedef struct thal_auth_options {
    const char *key_file; /* One API key a line. May be NULL. */
    struct {
        const char *const *rules; /* Each is "API,API:HEADER=VALUE". */
        size_t count;
    } restricted[THAL_PROTOCOL_COUNT];
} thal_auth_options;

/* Blocks to read the file. *out_auth is NULL if there is nothing to guard, and the functions below
 * then let every request in. */
THAL_MUST_USE thal_status thal_auth_create(const thal_auth_options *options, thal_auth **out_auth);
void thal_auth_destroy(thal_auth *auth);

/* Blocks to read the key file again, if there is one; on one thread at a time. After a failure the
 * old keys stay in force. Accepts NULL. */
THAL_MUST_USE thal_status thal_auth_reload(thal_auth *auth);

/* What a request's headers have proved so far. Start with zeroes and `protocol`. */
typedef struct thal_credentials {
    thal_protocol protocol;

    /* Private. */
    unsigned key_count;
    bool has_valid_key;
    unsigned unlocked; /* A bit for each restricted API. */
} thal_credentials;

/* Whether a header of this name carries a secret, and so must be neither logged nor forwarded. */
bool thal_auth_is_secret(const thal_auth *auth, thal_view name);

void thal_auth_read_header(const thal_auth *auth, thal_view name, thal_view value,
                           thal_credentials *credentials);

typedef enum thal_refusal {
    THAL_REFUSAL_UNAUTHENTICATED,
    THAL_REFUSAL_RESTRICTED,
    THAL_REFUSAL_NO_API,
} thal_refusal;

/* After the last header. *out_refusal is set on failure. */
THAL_MUST_USE thal_status thal_auth_admit(const thal_auth *auth, thal_api api,
                                          const thal_credentials *credentials,
                                          thal_refusal *out_refusal);

#endif
