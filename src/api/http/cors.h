/* Keeps other sites' web pages from using the server through a visitor's browser. */
#ifndef THAL_API_HTTP_CORS_H
#define THAL_API_HTTP_CORS_H

#include "api/http/job.h"

/* Adds the headers that an allowed origin needs. Returns false if it has answered the job
 * instead, because that is refused or is a preflight. */
bool thal_http_admit_origin(thal_http_job *job);

#endif
