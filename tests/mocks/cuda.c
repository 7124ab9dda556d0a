/* A mock of libcuda.so.1. MOCK_CUDA_ERROR makes cuInit fail with that number. */
#include "machine.h"

#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    ILLEGAL_ADDRESS = 700,
    LARGEST_BLOCK = 1 << 20,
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
    *out_text = error == OUT_OF_MEMORY ? "out of memory" : "a mock failure";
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

/* A device address is a block's own with the top bit set, so the CPU cannot read it. */
#define DEVICE_BIT (1ULL << 63)

typedef struct block {
    size_t size;
    char bytes[];
} block;

static _Thread_local intptr_t current_context;
static bool has_faulted;

/* For the mock tensorrt module. The GPU is -1 on a thread that has no context. */
int mock_current_gpu(void)
{
    return current_context ? (int)current_context - FIRST_HANDLE : -1;
}

void mock_fault(void)
{
    has_faulted = true;
}

static unsigned check_context(void)
{
    return !current_context ? INVALID_CONTEXT : has_faulted ? ILLEGAL_ADDRESS : 0;
}

// NOLINTBEGIN(performance-no-int-to-ptr): handles and device addresses are made-up numbers.
static block *block_of(unsigned long long address)
{
    return (block *)(uintptr_t)(address ^ DEVICE_BIT);
}

unsigned cuDevicePrimaryCtxRetain(void **out_context, int device)
{
    *out_context = (void *)(intptr_t)device;
    return device >= FIRST_HANDLE ? 0 : INVALID_DEVICE;
}

unsigned cuStreamCreate(void **out_stream, unsigned flags)
{
    *out_stream = (void *)(DEVICE_BIT >> 20); /* More than 32 bits, like a real one. */
    return flags > 1 ? INVALID_VALUE : check_context();
}
// NOLINTEND(performance-no-int-to-ptr)

unsigned cuCtxSetCurrent(void *context)
{
    current_context = (intptr_t)context;
    return 0;
}

unsigned cuStreamSynchronize(void *stream)
{
    return !stream || (uintptr_t)stream == DEVICE_BIT >> 20 ? check_context() : INVALID_VALUE;
}

unsigned cuMemAlloc_v2(unsigned long long *out_address, size_t size)
{
    if (!size || check_context())
        return size ? check_context() : INVALID_VALUE;
    block *memory = size <= LARGEST_BLOCK ? malloc(sizeof *memory + size) : NULL;
    if (!memory)
        return OUT_OF_MEMORY;
    memory->size = size;
    *out_address = (uintptr_t)memory | DEVICE_BIT;
    return 0; // NOLINT(clang-analyzer-unix.Malloc): the address holds it.
}

unsigned cuMemFree_v2(unsigned long long address)
{
    free(block_of(address));
    return check_context();
}

static unsigned check_copy(unsigned long long address, size_t size, void *stream)
{
    bool fits = (address & DEVICE_BIT) && size <= block_of(address)->size;
    return fits && stream ? cuStreamSynchronize(stream) : INVALID_VALUE;
}

unsigned cuMemcpyHtoDAsync_v2(unsigned long long to, const void *from, size_t size, void *stream)
{
    unsigned error = check_copy(to, size, stream);
    if (!error)
        memcpy(block_of(to)->bytes, from, size);
    return error;
}

unsigned cuMemcpyDtoHAsync_v2(void *to, unsigned long long from, size_t size, void *stream)
{
    unsigned error = check_copy(from, size, stream);
    if (!error)
        memcpy(to, block_of(from)->bytes, size);
    return error;
}

/* An IPC handle is a GPU's number and the name of a POSIX shared memory object, which stands for
 * its memory. The address holds the object's descriptor above the offset. */
typedef struct ipc_handle {
    char gpu;
    char name[63];
} ipc_handle;

#define DESCRIPTOR_OF(address) ((int)(((address) ^ DEVICE_BIT) >> 32))
#define OFFSET_OF(address) ((off_t)((address) & UINT32_MAX))

unsigned cuDevicePrimaryCtxRelease_v2(int device)
{
    return device >= FIRST_HANDLE ? 0 : INVALID_DEVICE;
}

/* The stack has one place, so a push that is never popped fails the next. */
unsigned cuCtxPushCurrent_v2(void *context)
{
    return current_context ? INVALID_CONTEXT : cuCtxSetCurrent(context);
}

unsigned cuCtxPopCurrent_v2(void **out_context)
{
    *out_context = NULL;
    return cuCtxSetCurrent(NULL);
}

unsigned cuIpcOpenMemHandle_v2(unsigned long long *out_address, ipc_handle handle, unsigned flags)
{
    if (flags != 1 || handle.gpu != mock_current_gpu() || handle.name[sizeof handle.name - 1])
        return INVALID_VALUE;
    int descriptor = shm_open(handle.name, O_RDWR, 0);
    *out_address = DEVICE_BIT | (unsigned long long)descriptor << 32;
    return descriptor < 0 ? INVALID_VALUE : 0;
}

unsigned cuIpcCloseMemHandle(unsigned long long address)
{
    return check_context() || close(DESCRIPTOR_OF(address)) ? INVALID_VALUE : 0;
}

unsigned cuMemGetAddressRange_v2(unsigned long long *out_base, size_t *out_size,
                                 unsigned long long address)
{
    *out_base = address - (unsigned long long)OFFSET_OF(address);
    *out_size = (size_t)lseek(DESCRIPTOR_OF(address), 0, SEEK_END);
    return check_context();
}

unsigned cuMemcpyDtoH_v2(void *to, unsigned long long from, size_t size)
{
    bool whole = pread(DESCRIPTOR_OF(from), to, size, OFFSET_OF(from)) == (ssize_t)size;
    return whole ? check_context() : INVALID_VALUE;
}

unsigned cuMemcpyHtoD_v2(unsigned long long to, const void *from, size_t size)
{
    bool whole = pwrite(DESCRIPTOR_OF(to), from, size, OFFSET_OF(to)) == (ssize_t)size;
    return whole ? check_context() : INVALID_VALUE;
}
