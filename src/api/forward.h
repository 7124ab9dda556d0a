/* Picks the HTTP headers or gRPC metadata that reach a model as request parameters. Thread-safe. */
#ifndef THAL_API_FORWARD_H
#define THAL_API_FORWARD_H

#include "base/view.h"
#include "request/request.h"

typedef struct thal_forward thal_forward;

/* `pattern` is a regular expression in RE2's common syntax, unanchored and case-blind. If it is
 * NULL or empty then *out_forward is NULL, which the other functions take as matching nothing. */
THAL_MUST_USE thal_status thal_forward_create(const char *pattern, thal_forward **out_forward);
void thal_forward_destroy(thal_forward *forward);

/* A name of more than 255 bytes never matches. */
bool thal_forward_matches(const thal_forward *forward, thal_view name);

/* Adds the header as a string parameter if it matches. Refuses the names of parameters that the
 * protocol reserves. */
THAL_MUST_USE thal_status thal_forward_header(const thal_forward *forward, thal_view name,
                                              thal_view value, thal_request *request);

#endif
