/* The routes `generate` and `generate_stream`: flat JSON in, flat JSON or server-sent events out.
 */
#ifndef THAL_API_KSERVE_GENERATE_H
#define THAL_API_KSERVE_GENERATE_H

#include "api/http/job.h"

THAL_MUST_USE thal_status thal_http_plan_generate(thal_http_job *job, thal_body_plan *plan);

void thal_http_start_generate(thal_http_job *job);
void thal_http_start_generate_stream(thal_http_job *job);

#endif
