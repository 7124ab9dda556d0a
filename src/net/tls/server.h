/* What a port needs to serve TLS. Put it in the port's thal_address; its sockets then carry the
 * same byte streams as any others. */
#ifndef THAL_NET_TLS_SERVER_H
#define THAL_NET_TLS_SERVER_H

#include "base/status.h"

typedef struct thal_tls thal_tls;

/* Its strings are borrowed, and must outlive what is made from it. The files are PEM. */
typedef struct thal_tls_options {
    const char *certificate_file; /* The server's certificate, then those that sign it. */
    const char *key_file;
    const char *root_file; /* If set, a client needs a certificate that leads to one of these. */
    const char *protocol;  /* Its name in ALPN. */
    uint64_t handshake_timeout_ms;
    const char *flag_prefix; /* "--http" or "--grpc", for messages. */
} thal_tls_options;

/* Blocks to read the files. The result may be used from any thread, and is NULL on failure. The
 * process must ignore SIGPIPE. */
THAL_MUST_USE thal_status thal_tls_create(const thal_tls_options *options, thal_tls **out_tls);

/* Blocks to read the files again, for handshakes that begin from now on. After a failure, which an
 * expired certificate is too, the old ones stay in force. Accepts NULL. */
THAL_MUST_USE thal_status thal_tls_reload(thal_tls *tls);

/* After the listeners that use it. Accepts NULL. */
void thal_tls_destroy(thal_tls *tls);

#endif
