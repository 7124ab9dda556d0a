/* What guards the ports: TLS and authentication, made from the flags. */
#ifndef THAL_PROTECTION_H
#define THAL_PROTECTION_H

#include "cli/flags/serve_options.h"

/* Each is NULL unless the flags ask for it. */
typedef struct thal_protection {
    thal_tls *http_tls;
    thal_tls *grpc_tls;
    thal_tls *metrics_tls;
    thal_auth *auth;
} thal_protection;

/* Reads the certificates and keys. The options must outlive it, and it needs deinit even after a
 * failure. */
THAL_MUST_USE thal_status thal_protection_init(thal_protection *protection,
                                               const thal_serve_options *options);

/* Reads them again, while the ports serve. What cannot be used is logged, and leaves the old keys,
 * or that port's old certificates, in force. Returns whether all of it could be. */
bool thal_protection_reload(const thal_protection *protection);

void thal_protection_deinit(thal_protection *protection);

#endif
