#include "api/http/access.h"

#include "api/http/routes.h"

bool thal_http_admit_client(thal_http_job *job)
{
    static const int statuses[] = {[THAL_REFUSAL_UNAUTHENTICATED] = 401,
                                   [THAL_REFUSAL_RESTRICTED] = 403,
                                   [THAL_REFUSAL_NO_API] = 500};
    const thal_auth *auth = job->server->options.auth;
    thal_credentials credentials = {.protocol = THAL_PROTOCOL_HTTP};
    thal_view headers = thal_exchange_head(job->exchange)->headers;
    for (thal_view name, value; auth && thal_http1_next_header(&headers, &name, &value);)
        thal_auth_read_header(auth, name, value, &credentials);

    const thal_http_route *route = job->route;
    thal_api api = route->operation ? thal_operation_api(thal_service_operation(route->operation))
                                    : route->api;
    if (api != THAL_API_HEALTH && api != THAL_API_METRICS &&
        thal_exchange_is_over_limit(job->exchange)) {
        thal_http_job_fail(job, thal_connection_limit_explain(job->server->options.address.limit));
        return false;
    }
    thal_refusal refusal;
    thal_status status = thal_auth_admit(auth, api, &credentials, &refusal);
    if (!status)
        return true;
    if (api == THAL_API_METRICS)
        status = thal_status_prefix(status,
                                    "metrics are closed, unless --allow-metrics-without-key=true");
    if (refusal == THAL_REFUSAL_UNAUTHENTICATED)
        thal_exchange_add_header(job->exchange, "WWW-Authenticate", "Bearer");
    thal_exchange_fail(job->exchange, statuses[refusal], status);
    return false;
}
