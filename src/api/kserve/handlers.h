/* What serves each of the routes in routes.c. */
#ifndef THAL_API_KSERVE_HANDLERS_H
#define THAL_API_KSERVE_HANDLERS_H

#include "api/http/routes.h"
#include "json/json.h"

extern const thal_http_handler thal_kserve_infer;

/* Flat JSON in, and JSON or server-sent events out. */
extern const thal_http_handler thal_kserve_generate;
extern const thal_http_handler thal_kserve_generate_stream;

/* How a route maps to its operation. All of it is optional. */
typedef struct thal_kserve_mapping {
    const char *name_field; /* The request's field for the name in the path. */
    /* Fills in the request from a JSON body that is not empty. */
    thal_status (*read)(const thal_json *body, thal_pb request);
    /* Appends the reply's JSON. Without it the reply is empty. */
    void (*write)(thal_pb response, thal_text *out_text);
    const char *verdict_field; /* The status is 200 if this is true, else 400. */
    bool unknown_is_400;
    bool takes_files; /* Its body may be large. */
} thal_kserve_mapping;

/* Calls the route's `operation`, and answers with its result. The route's `data` is a mapping. */
extern const thal_http_handler thal_kserve_operation;

#endif
