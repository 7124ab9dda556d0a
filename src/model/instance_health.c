/* An instance's health, which its backend and the watchdog set. */
#include "model/instance.h"

void thal_instance_set_health(thal_instance *instance, thal_health health, const char *reason)
{
    if (health == THAL_HEALTH_DOWN) {
        pthread_mutex_lock(&instance->reason_lock);
        thal_status_free(instance->down_reason);
        instance->down_reason =
            thal_fail(THAL_UNAVAILABLE, "model '%s' has no working instance: %s",
                      instance->model->info.name, reason ? reason : "the backend gave no reason");
        pthread_mutex_unlock(&instance->reason_lock);
    }
    atomic_store(&instance->health, health);
    thal_feeder *feeder = atomic_load(&instance->feeder);
    if (feeder && feeder->on_health)
        feeder->on_health(feeder);
}

thal_status thal_instance_explain_down(thal_instance *instance)
{
    pthread_mutex_lock(&instance->reason_lock);
    thal_status status = thal_status_clone(instance->down_reason);
    pthread_mutex_unlock(&instance->reason_lock);
    return status;
}
