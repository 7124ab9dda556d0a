/* The Prometheus series that a model has created. For the supervising thread. */
#ifndef THAL_PYTHON_METRICS_H
#define THAL_PYTHON_METRICS_H

#include "connection.h"

typedef struct python_metrics {
    python_connection *connection;
    thal_metric **series; /* The process names each by its index. A closed one is NULL. */
    size_t count;
} python_metrics;

void metrics_on_create(python_metrics *metrics, wire_reader *reader);
/* `change` is the host's metric_add or metric_set. */
void metrics_on_update(python_metrics *metrics, wire_reader *reader,
                       thal_status (*change)(thal_metric *metric, double value));
void metrics_on_value(python_metrics *metrics, wire_reader *reader);
void metrics_on_close(python_metrics *metrics, wire_reader *reader);

/* For a process that has gone. */
void metrics_close_all(python_metrics *metrics);

#endif
