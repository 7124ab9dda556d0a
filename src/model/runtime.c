#include "model/runtime.h"

#include "os/os.h"
#include "os/system.h"

#include <string.h>

/* Each busy instance holds a thread, so this only guards against a runaway instance count. */
enum {
    MAX_EXECUTORS = 4096
};

thal_status thal_runtime_init(thal_runtime *runtime)
{
    runtime->cpu_count = thal_system_cpu_count();
    THAL_TRY(thal_pool_create("executor", MAX_EXECUTORS, &runtime->executors));
    /* On a single core, executors run as SCHED_BATCH, so a loop reads all waiting requests before
     * a batch starts. Under full load a tiny model gains 8% in requests/s, and its p99 grows by 12%
     * (100 pairs of runs). With more cores, an executor could end up behind another program. */
    thal_pool_set_preparation(runtime->executors, thal_os_give_way_on_one_core);
    THAL_TRY(thal_pool_create("row-check", runtime->cpu_count, &runtime->row_checks));
    THAL_TRY(thal_timers_create(&runtime->timers));
    THAL_TRY(thal_intake_create(&runtime->intake));
    THAL_TRY(thal_heap_trimmer_create(runtime->timers, runtime->executors, &runtime->heap_trimmer));
    return thal_watches_create(&runtime->watches);
}

void thal_runtime_deinit(thal_runtime *runtime)
{
    thal_heap_trimmer_destroy(runtime->heap_trimmer);
    thal_pool_destroy(runtime->row_checks);
    thal_pool_destroy(runtime->executors);
    thal_watches_destroy(runtime->watches);
    thal_timers_destroy(runtime->timers);
    thal_intake_destroy(runtime->intake);
}

const char *thal_runtime_setting(const thal_runtime *runtime, const char *backend, const char *key)
{
    const char *for_all = NULL;
    const char *for_backend = NULL;
    for (size_t i = 0; i < runtime->setting_count; i++) {
        const thal_backend_setting *setting = &runtime->settings[i];
        if (strcmp(setting->key, key) != 0)
            continue;
        if (!setting->backend[0])
            for_all = setting->value;
        else if (strcmp(setting->backend, backend) == 0)
            for_backend = setting->value;
    }
    return for_backend ? for_backend : for_all;
}
