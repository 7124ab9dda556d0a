/* Where a client's calls go. Any number of threads may read one. */
#ifndef THAL_ENDPOINT_H
#define THAL_ENDPOINT_H

#include "net/tls/client.h"
#include "tools/client/client.h"

#include <netdb.h>

typedef struct thal_endpoint {
    thal_client_options options;
    thal_arena arena;
    const char *address;  /* HOST:PORT */
    const char *prefix;   /* The url's path, without a closing slash. */
    thal_pair *headers;   /* As many as the options have, with names in lower case. */
    thal_tls_client *tls; /* NULL without TLS. */
    struct addrinfo *candidates;
    const struct addrinfo *chosen;
} thal_endpoint;

/* Blocks to resolve the name. Deinitialise it after a failure too. */
THAL_MUST_USE thal_status thal_endpoint_init(thal_endpoint *endpoint,
                                             const thal_client_options *options);
void thal_endpoint_deinit(thal_endpoint *endpoint);

/* Once a call has succeeded, `chosen` is an address that answers. */
const thal_endpoint *thal_client_endpoint(const thal_client *client);

/* Adds /v2/models/MODEL[/versions/VERSION], percent-encoded. */
void thal_add_model_path(thal_text *path, const char *model, const char *version);
void thal_add_path_segment(thal_text *path, const char *segment);

#endif
