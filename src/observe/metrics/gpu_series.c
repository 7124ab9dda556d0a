/* Each GPU's load, memory and power, read from NVML at each scrape.
 * NVML numbers devices in its own way, so they are found by UUID. */
#include "base/checked.h"
#include "base/log.h"
#include "device/nvml_library.h"
#include "observe/metrics/exposition.h"
#include "observe/metrics/registry.h"
#include "os/symbols.h"

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct metered_gpu {
    thal_nvml_device device;
    char labels[64];
    unsigned long long first_energy_mj;
} metered_gpu;

struct thal_gpu_meter {
#define DECLARE(symbol, ...) unsigned (*(symbol))(__VA_ARGS__);
    THAL_NVML_CALLS(DECLARE)
#undef DECLARE
    metered_gpu gpus[THAL_MOST_GPUS];
    size_t count;
};

enum {
    UTILIZATION,
    MEMORY_TOTAL,
    MEMORY_USED,
    POWER_USAGE,
    POWER_LIMIT,
    ENERGY,
    FAMILY_COUNT,
};

static const struct {
    const char *name;
    const char *type;
    const char *help;
} families[FAMILY_COUNT] = {
    [UTILIZATION] = {"nv_gpu_utilization", "gauge", "Share of time that it was busy, from 0 to 1"},
    [MEMORY_TOTAL] = {"nv_gpu_memory_total_bytes", "gauge", "The GPU's memory"},
    [MEMORY_USED] = {"nv_gpu_memory_used_bytes", "gauge", "The GPU's memory that is in use"},
    [POWER_USAGE] = {"nv_gpu_power_usage", "gauge", "Watts that the GPU draws"},
    [POWER_LIMIT] = {"nv_gpu_power_limit", "gauge", "Watts that the GPU may draw"},
    [ENERGY] = {"nv_energy_consumption", "counter", "Joules used since the server started"},
};

static bool start_library(thal_gpu_meter *meter)
{
    void *library = dlopen(THAL_NVML_LIBRARY, RTLD_LAZY | RTLD_LOCAL);
    if (!library)
        return false;
#define ENTRY(name, ...) THAL_SYMBOL(#name, meter->name)
    const thal_symbol symbols[] = {THAL_NVML_CALLS(ENTRY)};
#undef ENTRY
    return !THAL_SYMBOLS_BIND(library, symbols) && !meter->nvmlInit_v2();
}

static void add_gpu(thal_gpu_meter *meter, const thal_gpu *gpu)
{
    metered_gpu *metered = &meter->gpus[meter->count];
    snprintf(metered->labels, sizeof metered->labels, "gpu_uuid=\"%s\"", gpu->uuid);
    /* MIG slices of one GPU share its UUID, and a series may appear only once. */
    for (size_t i = 0; i < meter->count; i++) {
        if (strcmp(meter->gpus[i].labels, metered->labels) == 0)
            return;
    }
    unsigned error = meter->nvmlDeviceGetHandleByUUID(gpu->uuid, &metered->device);
    if (error) {
        thal_log(THAL_LOG_WARNING, "GPU %d has no metrics (NVML error %u); check nvidia-smi",
                 gpu->number, error);
        return;
    }
    meter->nvmlDeviceGetTotalEnergyConsumption(metered->device, &metered->first_energy_mj);
    meter->count++;
}

thal_gpu_meter *thal_gpu_meter_create(const thal_gpus *gpus)
{
    thal_gpu_meter *meter = gpus && gpus->count ? calloc(1, sizeof *meter) : NULL;
    if (!meter)
        return NULL;
    if (!start_library(meter)) {
        thal_log(THAL_LOG_WARNING,
                 "there are no GPU metrics, because " THAL_NVML_LIBRARY " is missing or does not "
                 "start; make nvidia-smi work here, or pass --allow-gpu-metrics=false");
        free(meter);
        return NULL;
    }
    for (size_t i = 0; i < gpus->count; i++)
        add_gpu(meter, &gpus->devices[i]);
    return meter;
}

void thal_gpu_meter_destroy(thal_gpu_meter *meter)
{
    if (meter)
        meter->nvmlShutdown();
    free(meter);
}

/* NaN for what this GPU does not report. */
static void read_gpu(const thal_gpu_meter *meter, const metered_gpu *gpu, double *out_values)
{
    for (size_t i = 0; i < FAMILY_COUNT; i++)
        out_values[i] = NAN;
    thal_nvml_utilization utilization;
    if (!meter->nvmlDeviceGetUtilizationRates(gpu->device, &utilization))
        out_values[UTILIZATION] = utilization.gpu / 100.0;
    thal_nvml_memory memory;
    if (!meter->nvmlDeviceGetMemoryInfo(gpu->device, &memory)) {
        out_values[MEMORY_TOTAL] = (double)memory.total;
        out_values[MEMORY_USED] = (double)memory.used;
    }
    unsigned power_mw;
    if (!meter->nvmlDeviceGetPowerUsage(gpu->device, &power_mw))
        out_values[POWER_USAGE] = power_mw / 1000.0;
    if (!meter->nvmlDeviceGetPowerManagementLimit(gpu->device, &power_mw))
        out_values[POWER_LIMIT] = power_mw / 1000.0;
    unsigned long long energy_mj;
    if (!meter->nvmlDeviceGetTotalEnergyConsumption(gpu->device, &energy_mj))
        out_values[ENERGY] = (double)(energy_mj - THAL_MIN(gpu->first_energy_mj, energy_mj)) / 1000;
}

void thal_gpu_series_write(const thal_gpu_meter *meter, thal_text *text)
{
    if (!meter)
        return;
    double values[THAL_MOST_GPUS][FAMILY_COUNT];
    for (size_t i = 0; i < meter->count; i++)
        read_gpu(meter, &meter->gpus[i], values[i]);
    for (size_t family = 0; family < FAMILY_COUNT; family++) {
        const char *name = families[family].name;
        thal_exposition_family(text, name, families[family].type, families[family].help);
        for (size_t i = 0; i < meter->count; i++) {
            if (!isnan(values[i][family]))
                thal_series_real((thal_series){text, name, meter->gpus[i].labels}, "",
                                 values[i][family]);
        }
    }
}
