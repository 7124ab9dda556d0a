/* What the instances of one Python model share. It does not change once they exist. */
#ifndef THAL_PYTHON_MODEL_H
#define THAL_PYTHON_MODEL_H

#include "environment/interpreter.h"

#include <stdatomic.h>

typedef struct python_model {
    const thal_host *host;
    thal_model *model;
    const thal_model_info *info;
    python_interpreter interpreter;
    char *worker_script;
    uint32_t concurrency;        /* Requests open at once; 0 for a batch at a time. */
    uint64_t execution_limit_ns; /* 0 for none. */
    uint64_t restart_wait_ns;
    thal_pair *settings; /* The --backend-config of this model's backend. */
    size_t setting_count;
    bool is_offered_gpu;
    bool repeatable;          /* A hosted framework says that running it has no side effects. */
    thal_instance_info first; /* The first instance, whose device the import uses. */
    /* The worker that imported the model to complete its config, until an instance takes it. */
    _Atomic(struct python_supervisor *) first_worker;
} python_model;

static inline thal_status python_copy_status(const thal_host *host, thal_status status)
{
    return host->fail(host->status_code(status), "%s", host->status_message(status));
}

static inline thal_status python_fail_memory(const thal_host *host)
{
    return host->fail(THAL_UNAVAILABLE,
                      "the server is out of memory; retry later or send less data");
}

#endif
