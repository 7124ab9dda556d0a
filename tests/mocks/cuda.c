/* A stand-in for libcuda.so.1. MOCK_CUDA_ERROR makes cuInit fail with that number. */
#include "machine.h"

#include <stdio.h>

enum {
    INVALID_VALUE = 1,
    NOT_INITIALIZED = 3,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    FIRST_HANDLE = 1000, /* So that a device's number cannot pass for its handle. */
};

static bool initialized;

/* The GPU behind one of CUDA's numbers, or -1. */
static int physical_of(int number)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    const char *item = mock_item(visible, number);
    int physical = !visible ? number : item ? (int)strtol(item, NULL, 10) : -1;
    return mock_has_gpu(physical) ? physical : -1;
}

unsigned cuInit(unsigned flags)
{
    const char *error = getenv("MOCK_CUDA_ERROR");
    if (error || flags)
        return error ? (unsigned)strtoul(error, NULL, 10) : INVALID_VALUE;
    initialized = physical_of(0) >= 0;
    return initialized ? 0 : NO_DEVICE;
}

unsigned cuGetErrorString(unsigned error, const char **out_text)
{
    *out_text = error == 2 ? "out of memory" : "a mock failure";
    return 0;
}

unsigned cuDeviceGetCount(int *out_count)
{
    for (*out_count = 0; physical_of(*out_count) >= 0;)
        ++*out_count;
    return initialized ? 0 : NOT_INITIALIZED;
}

unsigned cuDeviceGet(int *out_device, int number)
{
    *out_device = FIRST_HANDLE + physical_of(number);
    return !initialized ? NOT_INITIALIZED : *out_device < FIRST_HANDLE ? INVALID_DEVICE : 0;
}

unsigned cuDeviceGetName(char *out_name, int size, int device)
{
    snprintf(out_name, (size_t)size, "Mock %d", device - FIRST_HANDLE);
    return 0;
}

unsigned cuDeviceGetUuid(void *out_uuid, int device)
{
    memset(out_uuid, MOCK_FIRST_UUID_BYTE + device - FIRST_HANDLE, 16);
    return 0;
}

unsigned cuDeviceGetAttribute(int *out_value, unsigned attribute, int device)
{
    const char *capability = mock_item(getenv("MOCK_GPUS"), device - FIRST_HANDLE);
    if (!capability)
        return INVALID_DEVICE;
    char *dot;
    int major = (int)strtol(capability, &dot, 10);
    *out_value = attribute == 75 ? major : (int)strtol(dot + 1, NULL, 10);
    return attribute == 75 || attribute == 76 ? 0 : INVALID_VALUE;
}
