/* The bodies of the routes that load and unload models. */
#ifndef THAL_API_KSERVE_CONTROL_H
#define THAL_API_KSERVE_CONTROL_H

#include "api/http/routes.h"

THAL_MUST_USE thal_status thal_http_read_load(const thal_json *body, thal_pb request);
THAL_MUST_USE thal_status thal_http_read_unload(const thal_json *body, thal_pb request);

#endif
