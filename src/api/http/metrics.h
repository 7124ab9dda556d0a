/* The page that Prometheus scrapes. */
#ifndef THAL_API_HTTP_METRICS_H
#define THAL_API_HTTP_METRICS_H

#include "api/http/routes.h"

extern const thal_http_handler thal_http_metrics;

#endif
