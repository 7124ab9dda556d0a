/* Turns a body into an inference request and submits it, for any route that runs a model. */
#ifndef THAL_API_HTTP_SUBMIT_H
#define THAL_API_HTTP_SUBMIT_H

#include "api/http/job.h"

/* On the loop. Creates the job's request if it has none, decodes it, forwards headers and submits
 * it, as job->submission says: in the compute pool if `decoding_work` bytes are too many for a
 * loop. Either the job is answered with an error, or `on_response` runs, with the job's task free.
 */
void thal_http_submit(thal_http_job *job, size_t decoding_work);

#endif
