/* Chooses a reply's compression from the request's Accept-Encoding. */
#ifndef THAL_API_HTTP_ACCEPT_ENCODING_H
#define THAL_API_HTTP_ACCEPT_ENCODING_H

#include "net/compress.h"

/* The known coding with the highest quality; of equals, the first. */
thal_coding thal_http_choose_coding(thal_view accepted);

#endif
