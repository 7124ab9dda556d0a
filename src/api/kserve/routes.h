/* KServe's HTTP API, to put in a server's options. */
#ifndef THAL_API_KSERVE_ROUTES_H
#define THAL_API_KSERVE_ROUTES_H

#include "api/http/server.h"

extern const thal_http_api thal_kserve_api;

#endif
