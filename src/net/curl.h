/* libcurl, for the requests that the server itself makes. It is opened on first use, so a server
 * that makes none pays nothing for it and its TLS library. Thread-safe; all of it may block.
 * Use nothing newer than libcurl 7.61, which RHEL 8 has. */
#ifndef THAL_CURL_H
#define THAL_CURL_H

#include "base/status.h"

/* curl's type checks work only on direct calls, so pass `easy_setopt` long or curl_off_t. */
#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>

/* X(name) for each function curl_<name> that the server calls. */
#define THAL_CURL_CALLS(X)                                                                         \
    X(global_init)                                                                                 \
    X(easy_init)                                                                                   \
    X(easy_setopt)                                                                                 \
    X(easy_perform)                                                                                \
    X(easy_getinfo)                                                                                \
    X(easy_strerror)                                                                               \
    X(easy_cleanup)                                                                                \
    X(slist_append)                                                                                \
    X(slist_free_all)

typedef struct thal_curl {
#define THAL_CURL_DECLARE(name) __typeof__(curl_##name) *(name);
    THAL_CURL_CALLS(THAL_CURL_DECLARE)
#undef THAL_CURL_DECLARE
} thal_curl;

/* The table lasts as long as the process. A failure says how to install the library. */
THAL_MUST_USE thal_status thal_curl_load(const thal_curl **out_curl);

/* A handle for one thread at a time, which the caller ends with `easy_cleanup`; NULL when memory is
 * short. It speaks only HTTP and HTTPS, follows no redirect and raises no signal. The environment
 * names its proxy (http_proxy, HTTPS_PROXY, NO_PROXY) and any other CA certificates to trust
 * (CURL_CA_BUNDLE, SSL_CERT_FILE, SSL_CERT_DIR). Timeouts are the caller's to set. */
CURL *thal_curl_create_handle(const thal_curl *curl);

/* Whether a transfer failed because of the peer's certificate, or of the CA certificates. */
bool thal_curl_is_distrust(CURLcode code);

#endif
