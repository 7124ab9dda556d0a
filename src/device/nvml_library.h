/* The part of NVIDIA's nvml.h that the server calls, so that building needs no CUDA toolkit.
 * tests/e2e/backends/test_gpu_abi.py compares it with the real header. */
#ifndef THAL_DEVICE_NVML_LIBRARY_H
#define THAL_DEVICE_NVML_LIBRARY_H

#define THAL_NVML_LIBRARY "libnvidia-ml.so.1"

typedef struct nvmlDevice_st *thal_nvml_device;

typedef struct thal_nvml_utilization {
    unsigned gpu; /* Percent. */
    unsigned memory;
} thal_nvml_utilization;

typedef struct thal_nvml_memory {
    unsigned long long total;
    unsigned long long free;
    unsigned long long used;
} thal_nvml_memory;

/* X(symbol, parameter types...). Each returns 0 or the number of an error.
 * Power is in milliwatts, and energy in millijoules since the driver was loaded. */
#define THAL_NVML_CALLS(X)                                                                         \
    X(nvmlInit_v2, void)                                                                           \
    X(nvmlShutdown, void)                                                                          \
    X(nvmlDeviceGetHandleByUUID, const char *, thal_nvml_device *)                                 \
    X(nvmlDeviceGetUtilizationRates, thal_nvml_device, thal_nvml_utilization *)                    \
    X(nvmlDeviceGetMemoryInfo, thal_nvml_device, thal_nvml_memory *)                               \
    X(nvmlDeviceGetPowerUsage, thal_nvml_device, unsigned *)                                       \
    X(nvmlDeviceGetPowerManagementLimit, thal_nvml_device, unsigned *)                             \
    X(nvmlDeviceGetTotalEnergyConsumption, thal_nvml_device, unsigned long long *)

#endif
