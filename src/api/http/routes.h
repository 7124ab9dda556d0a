/* Matches a request's path and method against tables of routes. An API's own folder has its table,
 * as in api/kserve/routes.c. */
#ifndef THAL_API_HTTP_ROUTES_H
#define THAL_API_HTTP_ROUTES_H

#include "api/http/job.h"

enum {
    THAL_HTTP_GET = 1,
    THAL_HTTP_POST = 2,
};

/* The plan for a body that holds no tensors or files. Routes that take only GET start with it. */
#define THAL_HTTP_LARGEST_SMALL_BODY ((size_t)32 << 10)
#define THAL_HTTP_SMALL_BODY                                                                       \
    ((thal_body_plan){.limit = THAL_HTTP_LARGEST_SMALL_BODY,                                       \
                      .limit_advice = "this route takes a small one at most"})

/* What serves a route. All three run on the job's loop. */
typedef struct thal_http_handler {
    size_t state_size; /* Of the job's `state`. */
    /* Optional. Runs before the body, which may never come, so it must keep no resource. */
    thal_status (*plan)(thal_http_job *job, thal_body_plan *plan);
    /* Runs when the body is whole, and must answer the job, now or later. */
    void (*start)(thal_http_job *job);
    /* Optional. Frees the state, once for each `start`, when the answer has been sent or dropped.
     */
    void (*finish)(thal_http_job *job);
} thal_http_handler;

/* A table of these ends with a zeroed one. The first pattern that matches wins. */
struct thal_http_route {
    unsigned methods;
    /* '*' stands for the job's name, and '#' for "/versions/" and its version, or for nothing. */
    const char *pattern;
    const thal_http_handler *handler;
    thal_api api;          /* Decides who may use the route. */
    const char *operation; /* If the route is this operation of the service, its API is used. */
    const void *data;      /* For the handler. */
};

/* Sets the job's route, name and version; or answers it with 404 or 405, and returns false. */
bool thal_http_route_job(thal_http_job *job);

/* The largest `state_size` of the routes that a server with these options has. */
size_t thal_http_largest_state(const thal_http_options *options);

/* Percent-decodes a part of a path into the arena. */
THAL_MUST_USE thal_status thal_http_decode_segment(thal_view segment, thal_arena *arena,
                                                   const char **out_text);

#endif
