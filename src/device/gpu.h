/* The GPUs that CUDA shows to this process, under CUDA's numbers.
 *
 * The driver's library is opened at run time, and it is the driver that applies
 * CUDA_VISIBLE_DEVICES and CUDA_DEVICE_ORDER, so frameworks and workers number the devices alike.
 * Discovery creates no context, and so takes no GPU memory. Once filled, the list is only read. */
#ifndef THAL_DEVICE_GPU_H
#define THAL_DEVICE_GPU_H

#include "base/status.h"

enum {
    THAL_MOST_GPUS = 64
};

typedef struct thal_gpu {
    int32_t number;
    char name[128];
    char uuid[sizeof "GPU-12345678-1234-1234-1234-123456789012"]; /* As nvidia-smi -L prints it. */
    char capability[24];                                          /* Such as "8.6". */
} thal_gpu;

/* A zeroed list has no GPUs. */
typedef struct thal_gpus {
    void *driver;                     /* libcuda, initialised, for dlsym. May be NULL. */
    thal_gpu devices[THAL_MOST_GPUS]; /* The usable ones, ascending; numbers may have gaps. */
    size_t count;
    char absence[256]; /* With none usable: why. */
} thal_gpus;

/* Reads a compute capability such as "7.5" or "8" as 75 or 80. */
THAL_MUST_USE thal_status thal_gpu_parse_capability(const char *text, int *out_tenths);

/* Logs each GPU, and warns of those that cannot be used. Blocks while the driver starts. The
 * driver stays loaded, so there is nothing to release. */
void thal_gpus_discover(thal_gpus *gpus, int least_capability_tenths);

/* NULL if that number is not a usable GPU. Accepts NULL. */
const thal_gpu *thal_gpus_find(const thal_gpus *gpus, int64_t number);

#endif
