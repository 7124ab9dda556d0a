/* The inference route. */
#ifndef THAL_API_KSERVE_INFER_H
#define THAL_API_KSERVE_INFER_H

#include "api/http/job.h"

/* Reads the headers that say what the body is and how to answer. */
THAL_MUST_USE thal_status thal_http_plan_infer(thal_http_job *job, thal_body_plan *plan);

void thal_http_start_infer(thal_http_job *job);

#endif
