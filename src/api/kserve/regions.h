/* The JSON of the shared memory routes. */
#ifndef THAL_API_KSERVE_REGIONS_H
#define THAL_API_KSERVE_REGIONS_H

#include "proto/message.h"
#include "json/json.h"

THAL_MUST_USE thal_status thal_http_read_system_region(const thal_json *body, thal_pb request);
THAL_MUST_USE thal_status thal_http_read_cuda_region(const thal_json *body, thal_pb request);

/* Either kind's status, as an array. */
void thal_http_write_regions(thal_pb response, thal_text *out_text);

#endif
