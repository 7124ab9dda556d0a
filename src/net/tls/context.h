/* What a server's and a client's TLS have in common: versions, ciphers, and the reading of
 * certificates and keys. Private to the TLS files. */
#ifndef THAL_NET_TLS_CONTEXT_H
#define THAL_NET_TLS_CONTEXT_H

#include "net/tls/openssl.h"

typedef struct thal_tls_context {
    thal_openssl api;
    SSL_CTX *handle;
    bool asked_for_password;
} thal_tls_context;

typedef struct thal_tls_file {
    const char *path;
    const char *flag; /* What named it, for messages. */
    bool is_der;      /* Otherwise it is PEM. */
} thal_tls_file;

/* Opens OpenSSL. The context starts zeroed and must not move. Deinitialise it after a failure. */
THAL_MUST_USE thal_status thal_tls_context_init(thal_tls_context *context, bool is_client);
void thal_tls_context_deinit(thal_tls_context *context);

/* Loads this side's own certificate and key. */
THAL_MUST_USE thal_status thal_tls_context_load_identity(thal_tls_context *context,
                                                         thal_tls_file certificate,
                                                         thal_tls_file key);

/* Adds the CA certificates of a PEM file to those that may sign the peer's certificate. */
THAL_MUST_USE thal_status thal_tls_context_trust(thal_tls_context *context, thal_tls_file roots);

#endif
