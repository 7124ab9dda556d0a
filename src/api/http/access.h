/* Who may make a request. Each check runs before the body, and returns false if it has answered. */
#ifndef THAL_API_HTTP_ACCESS_H
#define THAL_API_HTTP_ACCESS_H

#include "api/http/job.h"

/* Refuses browsers under an unknown name. For CORS, adds the headers that an allowed origin needs,
 * refuses others, and answers preflights. */
bool thal_http_admit_origin(thal_http_job *job);

/* The limit on connections, and the credentials. The job must have its route. */
bool thal_http_admit_client(thal_http_job *job);

#endif
