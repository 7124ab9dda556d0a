/* Answers INPUT0 as OUTPUT0, but only for one row at a time, so the server must retry its batches.
 * It logs each run, and waits in it while the file that FUSSY_GATE names exists. With
 * FUSSY_STATEFUL set, it cannot be run again. FUSSY_READY_GATE holds up `is_ready` in the same way.
 */
#include "thalassa/backend.h"

#include <stdlib.h>
#include <unistd.h>

static thal_status load(const thal_host *host, thal_model *model, void **out_state)
{
    (void)model;
    *out_state = (void *)host;
    return THAL_OK;
}

static void unload(void *state)
{
    (void)state;
}

static void wait_at(const char *variable)
{
    for (const char *gate = getenv(variable); gate && access(gate, F_OK) == 0;)
        usleep(1000);
}

static thal_status run(void *state, thal_batch *batch, const thal_run *tensors)
{
    const thal_host *host = state;
    thal_tensor output = tensors->inputs[0];
    host->log(THAL_LOG_INFO, "running %d rows", (int)output.shape[0]);
    wait_at("FUSSY_GATE");
    if (output.shape[0] > 1)
        return host->fail(THAL_INTERNAL, "too many rows");
    output.name = "OUTPUT0";
    return host->batch_output(batch, &output);
}

static bool is_repeatable(void *state)
{
    (void)state;
    return !getenv("FUSSY_STATEFUL");
}

static bool has_readiness_check(void *state)
{
    (void)state;
    return getenv("FUSSY_READY_GATE");
}

static bool is_ready(void *state)
{
    const thal_host *host = state;
    host->log(THAL_LOG_INFO, "checking readiness");
    wait_at("FUSSY_READY_GATE");
    return true;
}

const thal_backend *thal_backend_entry(void)
{
    static const thal_backend backend = {
        .version = THAL_BACKEND_VERSION,
        .size = sizeof backend,
        .load = load,
        .unload = unload,
        .run = run,
        .is_repeatable = is_repeatable,
        .is_ready = is_ready,
        .has_readiness_check = has_readiness_check,
    };
    return &backend;
}
