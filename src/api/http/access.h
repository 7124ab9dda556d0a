/* Checks a request's credentials, and the limit on connections. */
#ifndef THAL_API_HTTP_ACCESS_H
#define THAL_API_HTTP_ACCESS_H

#include "api/http/job.h"

/* For a job that has its route and no body yet. Answers it and returns false if it is refused. */
bool thal_http_admit_client(thal_http_job *job);

#endif
