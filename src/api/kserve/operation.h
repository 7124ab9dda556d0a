/* Every route but inference. */
#ifndef THAL_API_KSERVE_OPERATION_H
#define THAL_API_KSERVE_OPERATION_H

#include "api/http/routes.h"

/* Calls the operation that the job's route names, and answers with its result. */
void thal_http_start_operation(thal_http_job *job);

void thal_http_start_metrics(thal_http_job *job);

/* For the routes whose JSON is not simply their message. */
void thal_http_write_config(thal_pb response, thal_text *out_text);
THAL_MUST_USE thal_status thal_http_read_index(const thal_json *body, thal_pb request);
void thal_http_write_index(thal_pb response, thal_text *out_text);

#endif
