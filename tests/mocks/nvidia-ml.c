/* A mock of libnvidia-ml.so.1. GPU n reports n + 1 times what GPU 0 does, and GPU 2 has no
 * power sensor. MOCK_NVML_ERROR makes it fail to start. */
#include "machine.h"

enum {
    UNINITIALIZED = 1,
    NOT_SUPPORTED = 3,
    NOT_FOUND = 6,
    DRIVER_NOT_LOADED = 9,
    MOST_GPUS = 8,
    WITHOUT_SENSOR = 3,
};

typedef struct gpu {
    unsigned factor;
    unsigned long long energy_mj;
} gpu;

static bool initialized;
static gpu gpus[MOST_GPUS];

unsigned nvmlInit_v2(void)
{
    initialized = !getenv("MOCK_NVML_ERROR");
    return initialized ? 0 : DRIVER_NOT_LOADED;
}

unsigned nvmlShutdown(void)
{
    initialized = false;
    return 0;
}

unsigned nvmlDeviceGetHandleByUUID(const char *uuid, gpu **out_gpu)
{
    if (strlen(uuid) != 40 || strncmp(uuid, "GPU-", 4) != 0)
        return NOT_FOUND;
    int physical = (int)strtol(uuid + 38, NULL, 16) - MOCK_FIRST_UUID_BYTE;
    if (!mock_has_gpu(physical) || physical >= MOST_GPUS)
        return NOT_FOUND;
    gpus[physical] = (gpu){.factor = (unsigned)physical + 1, .energy_mj = 123456789};
    *out_gpu = &gpus[physical];
    return initialized ? 0 : UNINITIALIZED;
}

unsigned nvmlDeviceGetUtilizationRates(const gpu *device, unsigned *out_percents)
{
    out_percents[0] = 25 * device->factor;
    out_percents[1] = 1;
    return 0;
}

unsigned nvmlDeviceGetMemoryInfo(const gpu *device, unsigned long long *out_total_free_used)
{
    out_total_free_used[0] = (8ULL << 30) * device->factor;
    out_total_free_used[1] = (7ULL << 30) * device->factor;
    out_total_free_used[2] = (1ULL << 30) * device->factor;
    return 0;
}

unsigned nvmlDeviceGetPowerUsage(const gpu *device, unsigned *out_mw)
{
    *out_mw = 30500 * device->factor;
    return device->factor == WITHOUT_SENSOR ? NOT_SUPPORTED : 0;
}

unsigned nvmlDeviceGetPowerManagementLimit(const gpu *device, unsigned *out_mw)
{
    *out_mw = 100000 * device->factor;
    return 0;
}

/* Grows at each reading. */
unsigned nvmlDeviceGetTotalEnergyConsumption(gpu *device, unsigned long long *out_mj)
{
    *out_mj = device->energy_mj += 1500ULL * device->factor;
    return 0;
}
