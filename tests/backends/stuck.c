/* A backend whose models never finish unloading. */
#include <thalassa/backend.h>

#include <unistd.h>

static thal_status load(const thal_host *host, thal_model *model, void **out_model_state)
{
    (void)host, (void)model;
    *out_model_state = NULL;
    return THAL_OK;
}

static void unload(void *model_state)
{
    (void)model_state;
    for (;;)
        pause();
}

static thal_status run(void *instance_state, thal_batch *batch, const thal_run *tensors)
{
    (void)instance_state, (void)batch, (void)tensors;
    return THAL_OK;
}

const thal_backend *thal_backend_entry(void)
{
    static const thal_backend backend = {
        .version = THAL_BACKEND_VERSION,
        .size = sizeof backend,
        .load = load,
        .unload = unload,
        .run = run,
    };
    return &backend;
}
