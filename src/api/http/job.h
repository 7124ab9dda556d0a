/* One HTTP request, from its headers to its answer. Each connection reuses one job.
 *
 * A job belongs to one thread at a time: its loop's, the compute pool's or the service's. Only
 * its loop may answer it, and may meanwhile cancel `request`. */
#ifndef THAL_API_HTTP_JOB_H
#define THAL_API_HTTP_JOB_H

#include "api/forward.h"
#include "api/http/server.h"
#include "base/checked.h"
#include "net/http1/server.h"

struct thal_http_server {
    thal_http_options options;
    thal_service *service;
    const thal_tracer *tracer;
    thal_forward *forward;
    thal_pool *metrics_pool; /* Separate, so that a scrape never waits behind large bodies. */
    thal_http1_handlers handlers;
    thal_http1_server *http1;
};

/* The headers that are picked out in one pass. `data` is NULL for one that was not sent. */
typedef struct thal_http_headers {
    thal_view origin;
    thal_view preflight_method;
    thal_view preflight_headers;
    thal_view content_encoding;
    thal_view accept_encoding;
    thal_view json_size; /* Inference-Header-Content-Length. */
} thal_http_headers;

typedef struct thal_http_job thal_http_job;

/* How a route turns its body into a request, and takes the responses. */
typedef struct thal_http_submission {
    /* Fills in the job's request, whose model is set, from its body. On any thread. */
    thal_status (*decode)(thal_http_job *job);
    thal_response_callback *on_response; /* Its context is the job. */
    unsigned flags;                      /* For thal_service_infer. */
} thal_http_submission;

struct thal_http_job {
    thal_http_server *server;
    thal_exchange *exchange;
    thal_http_headers headers;
    const thal_http_route *route;
    thal_view name; /* From the path, still percent-encoded. */
    thal_view version;
    thal_exchange_body body;
    thal_task task;
    thal_status status;
    thal_text text; /* The body of the reply. */
    size_t text_charged;

    /* For a route that runs a model; see submit.h. */
    thal_http_submission submission;
    thal_request *request;

    alignas(max_align_t) char state[]; /* The handler's own. It starts as zeroes. */
};

static inline thal_http_job *thal_http_job_of(thal_task *task)
{
    return THAL_CONTAINER(task, thal_http_job, task);
}

/* Runs `step` with the job's task, later, on its loop or in the compute pool. */
void thal_http_job_post(thal_http_job *job, void (*step)(thal_task *task));
void thal_http_job_offload(thal_http_job *job, void (*step)(thal_task *task));

/* These answer the job, which must not be touched afterwards. The first two take `error`. */
void thal_http_job_fail(thal_http_job *job, thal_status error);
/* The same, from any thread. */
void thal_http_job_fail_later(thal_http_job *job, thal_status error);
/* Sends `text`, which has no type when it is empty. */
void thal_http_job_reply(thal_http_job *job, int status, const char *content_type);

/* Begins a reply of server-sent events, which are then written as chunks of the exchange. */
void thal_http_job_begin_events(thal_http_job *job, int status);

/* From now on the budget counts `size` bytes for the job's text. Replying counts the rest. */
void thal_http_job_charge_text(thal_http_job *job, size_t size);

void thal_http_job_drop_body(thal_http_job *job);

/* Frees what an answered job holds, except its handler's state. */
void thal_http_job_finish(thal_http_job *job);

#endif
