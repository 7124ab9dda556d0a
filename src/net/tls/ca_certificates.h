/* Finds the CA certificates that this machine trusts. */
#ifndef THAL_NET_TLS_CA_CERTIFICATES_H
#define THAL_NET_TLS_CA_CERTIFICATES_H

#include "base/arena.h"
#include "net/tls/context.h"

/* Trusts those of SSL_CERT_FILE and SSL_CERT_DIR if either is set, and otherwise the system's.
 * *out_place says where they are, and lasts as long as `arena`. It is NULL if there are none. */
THAL_MUST_USE thal_status thal_tls_trust_system(thal_tls_context *context, thal_arena *arena,
                                                const char **out_place);

#endif
