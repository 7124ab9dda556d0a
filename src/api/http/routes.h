/* Which path and method leads where. */
#ifndef THAL_API_HTTP_ROUTES_H
#define THAL_API_HTTP_ROUTES_H

#include "api/http/job.h"
#include "json/json.h"

enum {
    THAL_HTTP_GET = 1,
    THAL_HTTP_POST = 2,
};

/* The limit on the body of a route that takes no tensors or files. */
#define THAL_HTTP_LARGEST_SMALL_BODY ((size_t)32 << 10)

struct thal_http_route {
    unsigned methods;
    /* '*' stands for the job's name, and '#' for "/versions/" and its version, or for nothing. */
    const char *pattern;

    /* For a route that is one of the service's operations. */
    const char *operation;
    const char *name_field; /* The request's field for the name. */
    /* Optional. Fills in the request from a small JSON body that is not empty. */
    thal_status (*read)(const thal_json *body, thal_pb request);
    /* Optional; without it the reply is empty. Appends the reply's JSON. */
    void (*write)(thal_pb response, thal_text *out_text);
    const char *verdict_field; /* The status is 200 if this is true, else 400. */
    bool unknown_is_400;
    bool takes_files; /* Its body may be large. */

    /* For any other route. `plan` is optional, and runs before the body comes. */
    thal_api api;
    thal_status (*plan)(thal_http_job *job, thal_body_plan *plan);
    void (*start)(thal_http_job *job);
};

/* Sets the job's route, name and version; or answers it with 404 or 405, and returns false. */
bool thal_http_route_job(thal_http_job *job);

/* Percent-decodes a part of a path into the arena. */
THAL_MUST_USE thal_status thal_http_decode_segment(thal_view segment, thal_arena *arena,
                                                   const char **out_text);

#endif
