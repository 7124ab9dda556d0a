/* The service's state. Private to this folder. */
#ifndef THAL_SERVICE_STATE_H
#define THAL_SERVICE_STATE_H

#include "repository/repository.h"
#include "service/cache/cache.h"
#include "service/service.h"
#include "service/shm/regions.h"

typedef enum thal_phase {
    THAL_PHASE_STARTING,
    THAL_PHASE_SERVING,
    THAL_PHASE_DRAINING, /* Not ready, but still serving. */
    THAL_PHASE_STOPPING, /* Only requests that are under way may make more. */
} thal_phase;

struct thal_service {
    thal_service_options options;
    thal_schema *schema;
    thal_budget budget;
    thal_runtime runtime;
    thal_tracer tracer;
    thal_access_log *access_log;
    thal_repository *repository;
    thal_pool *compute_pool;
    thal_pool *call_pool;
    thal_regions regions;
    thal_cache *cache; /* NULL if there is none. */
    _Atomic(thal_phase) phase;
    thal_pins requests;            /* One for each that has been accepted and not answered. */
    thal_name_set stateful_models; /* Those whose requests have reached a stateful model. */
    thal_task unloading;
    thal_latch unloaded;
};

/* Fills the host table, including the entries that lead back into the service. */
void thal_service_fill_host(thal_host *host);

/* Whether that version is loaded and can serve. May block briefly. */
bool thal_service_model_is_ready(thal_service *service, const char *name, int64_t number);

/* These block, and are refused unless the control mode is explicit. */
THAL_MUST_USE thal_status thal_service_load_model(thal_service *service, const char *name,
                                                  const thal_override *override);
THAL_MUST_USE thal_status thal_service_unload_model(thal_service *service, const char *name,
                                                    bool steps);

#endif
