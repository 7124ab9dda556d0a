/* A backend that says that it never blocks, and then stalls the event loop that calls it. It reads
 * the FIFO that a request's first parameter names to its end, and answers with no outputs. */
#include <thalassa/backend.h>

#include <stdio.h>
#include <stdlib.h>

static thal_status load(const thal_host *host, thal_model *model, void **out_model_state)
{
    (void)model;
    *out_model_state = (void *)host;
    return THAL_OK;
}

static void unload(void *model_state)
{
    (void)model_state;
}

static void execute(void *instance_state, thal_batch *batch, thal_request *const *requests,
                    size_t count)
{
    const thal_host *host = instance_state;
    for (size_t i = 0; i < count; i++) {
        FILE *fifo = fopen(host->request_body(requests[i])->parameters[0].as.string, "re");
        if (!fifo || fgetc(fifo) != EOF || fclose(fifo) != 0)
            abort();
        host->respond(requests[i], &(thal_response_body){0}, true);
    }
    host->batch_finish(batch);
}

const thal_backend *thal_backend_entry(void)
{
    static const thal_backend backend = {
        .version = THAL_BACKEND_VERSION,
        .size = sizeof backend,
        .flags = THAL_BACKEND_NONBLOCKING,
        .load = load,
        .unload = unload,
        .execute = execute,
    };
    return &backend;
}
