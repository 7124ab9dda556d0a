#include "device/gpu.h"

#include "base/checked.h"
#include "base/log.h"
#include "device/cuda_driver.h"
#include "os/symbols.h"

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct cuda_calls {
#define DECLARE(symbol, ...) unsigned (*(symbol))(__VA_ARGS__);
    THAL_CUDA_CALLS(DECLARE)
#undef DECLARE
} cuda_calls;

thal_status thal_gpu_parse_capability(const char *text, int *out_tenths)
{
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end || !(value >= 0 && value < 1000))
        return thal_fail(THAL_INVALID_ARG,
                         "'%s' is not a compute capability; write one such as 7.5", text);
    *out_tenths = (int)lround(value * 10);
    return THAL_OK;
}

static bool bind_calls(void *driver, cuda_calls *cuda)
{
#define ENTRY(name, ...) THAL_SYMBOL(#name, cuda->name)
    const thal_symbol symbols[] = {THAL_CUDA_CALLS(ENTRY)};
#undef ENTRY
    return !THAL_SYMBOLS_BIND(driver, symbols);
}

static const char *error_text(const cuda_calls *cuda, unsigned error)
{
    const char *text = NULL;
    return !cuda->cuGetErrorString(error, &text) && text ? text : "unknown error";
}

static void format_uuid(const thal_cuda_uuid *uuid, thal_gpu *gpu)
{
    size_t size = (size_t)snprintf(gpu->uuid, sizeof gpu->uuid, "GPU");
    for (size_t i = 0; i < sizeof uuid->bytes; i++) {
        bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        size += (size_t)snprintf(gpu->uuid + size, sizeof gpu->uuid - size, "%s%02x",
                                 starts_group ? "-" : "", (unsigned char)uuid->bytes[i]);
    }
}

static unsigned read_device(const cuda_calls *cuda, thal_gpu *gpu, int *out_tenths)
{
    int device = 0;
    int major = 0;
    int minor = 0;
    thal_cuda_uuid uuid = {0};
    unsigned error = cuda->cuDeviceGet(&device, gpu->number);
    if (!error)
        error = cuda->cuDeviceGetName(gpu->name, sizeof gpu->name - 1, device);
    if (!error)
        error = cuda->cuDeviceGetUuid(&uuid, device);
    if (!error)
        error = cuda->cuDeviceGetAttribute(
            &major, THAL_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
    if (!error)
        error = cuda->cuDeviceGetAttribute(
            &minor, THAL_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
    format_uuid(&uuid, gpu);
    snprintf(gpu->capability, sizeof gpu->capability, "%d.%d", major, minor);
    *out_tenths = major * 10 + minor;
    return error;
}

static void set_absence(thal_gpus *gpus, const char *format, ...) THAL_PRINTF(2, 3);
static void set_absence(thal_gpus *gpus, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(gpus->absence, sizeof gpus->absence, format, arguments);
    va_end(arguments);
}

static void add_device(thal_gpus *gpus, const cuda_calls *cuda, int number, int least_tenths)
{
    thal_gpu gpu = {.number = number};
    int tenths;
    unsigned error = read_device(cuda, &gpu, &tenths);
    if (!error && tenths >= least_tenths) {
        thal_log(THAL_LOG_INFO, "GPU %d: %s, compute capability %s, %s", number, gpu.name,
                 gpu.capability, gpu.uuid);
        gpus->devices[gpus->count++] = gpu;
        return;
    }
    if (error)
        set_absence(gpus, "GPU %d does not answer (%s); check it with nvidia-smi", number,
                    error_text(cuda, error));
    else
        set_absence(gpus,
                    "GPU %d (%s) has compute capability %s, and is used only with "
                    "--min-supported-compute-capability=%s",
                    number, gpu.name, gpu.capability, gpu.capability);
    thal_log(THAL_LOG_WARNING, "%s", gpus->absence);
}

static void explain_no_devices(thal_gpus *gpus, const cuda_calls *cuda, unsigned error)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (error && error != THAL_CUDA_ERROR_NO_DEVICE && error != THAL_CUDA_ERROR_STUB_LIBRARY) {
        set_absence(gpus, "NVIDIA's driver does not start (CUDA error %u: %s); check nvidia-smi",
                    error, error_text(cuda, error));
        thal_log(THAL_LOG_WARNING, "%s", gpus->absence);
    } else if (visible) {
        set_absence(gpus, "CUDA_VISIBLE_DEVICES is '%s', which leaves no GPU", visible);
    } else {
        set_absence(gpus, "NVIDIA's driver finds no GPU");
    }
}

void thal_gpus_discover(thal_gpus *gpus, int least_capability_tenths)
{
    *gpus = (thal_gpus){0};
    cuda_calls cuda;
    void *driver = dlopen(THAL_CUDA_LIBRARY, RTLD_LAZY | RTLD_LOCAL);
    if (!driver || !bind_calls(driver, &cuda)) {
        set_absence(gpus, "NVIDIA's driver (" THAL_CUDA_LIBRARY ") is %s",
                    driver ? "too old" : "not installed, or not given to this container");
        return;
    }
    int count = 0;
    unsigned error = cuda.cuInit(0);
    if (!error)
        error = cuda.cuDeviceGetCount(&count);
    if (error || count < 1) {
        explain_no_devices(gpus, &cuda, error);
        return;
    }
    gpus->driver = driver;
    for (int number = 0; number < THAL_MIN(count, THAL_MOST_GPUS); number++)
        add_device(gpus, &cuda, number, least_capability_tenths);
}

const thal_gpu *thal_gpus_find(const thal_gpus *gpus, int64_t number)
{
    for (size_t i = 0; gpus && i < gpus->count; i++) {
        if (gpus->devices[i].number == number)
            return &gpus->devices[i];
    }
    return NULL;
}
