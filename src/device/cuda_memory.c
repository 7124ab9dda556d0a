#include "device/cuda_memory.h"

#include "device/cuda_driver.h"

#include "os/symbols.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct thal_cuda_memory {
#define DECLARE(symbol, ...) unsigned (*(symbol))(__VA_ARGS__);
    THAL_CUDA_CALLS(DECLARE)
    THAL_CUDA_MEMORY_CALLS(DECLARE)
#undef DECLARE
    int device;
    struct CUctx_st *context;
    thal_cuda_address address;
};

static bool bind_calls(void *driver, thal_cuda_memory *memory)
{
#define ENTRY(name, ...) THAL_SYMBOL(#name, memory->name)
    const thal_symbol symbols[] = {THAL_CUDA_CALLS(ENTRY) THAL_CUDA_MEMORY_CALLS(ENTRY)};
#undef ENTRY
    return !THAL_SYMBOLS_BIND(driver, symbols);
}

static thal_status check(const thal_cuda_memory *memory, unsigned error, thal_code code,
                         const char *what)
{
    if (!error)
        return THAL_OK;
    const char *text = NULL;
    memory->cuGetErrorString(error, &text);
    return thal_fail(code, "%s (CUDA error %u: %s)", what, error, text ? text : "unknown error");
}

static thal_status enter(const thal_cuda_memory *memory)
{
    return check(memory, memory->cuCtxPushCurrent_v2(memory->context), THAL_INTERNAL,
                 "the GPU cannot be used; check it with nvidia-smi");
}

static void leave(const thal_cuda_memory *memory)
{
    struct CUctx_st *popped;
    memory->cuCtxPopCurrent_v2(&popped);
}

static thal_status map(thal_cuda_memory *memory, thal_cuda_handle handle, uint64_t size)
{
    thal_cuda_address address = 0;
    THAL_TRY(check(
        memory,
        memory->cuIpcOpenMemHandle_v2(&address, handle, THAL_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
        THAL_INVALID_ARG,
        "failed to open the CUDA IPC handle; it must come from a live process on this machine, "
        "for memory on that GPU"));
    memory->address = address;
    thal_cuda_address base = 0;
    size_t length = 0;
    THAL_TRY(check(memory, memory->cuMemGetAddressRange_v2(&base, &length, address), THAL_INTERNAL,
                   "the size of the GPU allocation cannot be read"));
    uint64_t room = address - base < length ? length - (address - base) : 0;
    if (size > room)
        return thal_fail(THAL_INVALID_ARG,
                         "byte_size is %" PRIu64 ", but the GPU allocation has %" PRIu64
                         " bytes; register no more than that",
                         size, room);
    return THAL_OK;
}

static thal_status init(thal_cuda_memory *memory, void *driver, int number, thal_cuda_handle handle,
                        uint64_t size)
{
    if (!bind_calls(driver, memory))
        return thal_fail(THAL_UNSUPPORTED,
                         "NVIDIA's driver is too old to share memory; install one for CUDA 11.1 "
                         "or later");
    struct CUctx_st *context = NULL;
    unsigned error = memory->cuDeviceGet(&memory->device, number);
    if (!error)
        error = memory->cuDevicePrimaryCtxRetain(&context, memory->device);
    THAL_TRY(check(memory, error, THAL_INTERNAL, "the GPU does not start; check nvidia-smi"));
    memory->context = context;
    THAL_TRY(enter(memory));
    thal_status status = map(memory, handle, size);
    leave(memory);
    return status;
}

thal_status thal_cuda_memory_open(const thal_gpus *gpus, int64_t device, const void *handle,
                                  size_t handle_size, uint64_t size, thal_cuda_memory **out_memory)
{
    thal_cuda_handle copy;
    if (handle_size != sizeof copy)
        return thal_fail(THAL_INVALID_ARG,
                         "raw_handle has %zu bytes, but must be the %zu of a cudaIpcMemHandle_t",
                         handle_size, sizeof copy);
    memcpy(&copy, handle, sizeof copy);
    if (!thal_gpus_find(gpus, device))
        return thal_fail(THAL_INVALID_ARG, "device_id is %" PRId64 ", but %s", device,
                         gpus->count ? "the server has no such GPU; its log lists those it has"
                                     : gpus->absence);
    thal_cuda_memory *memory = calloc(1, sizeof *memory);
    if (!memory)
        return thal_fail_memory();
    thal_status status = init(memory, gpus->driver, (int)device, copy, size);
    if (status)
        thal_cuda_memory_close(memory);
    else
        *out_memory = memory;
    return status;
}

void thal_cuda_memory_close(thal_cuda_memory *memory)
{
    if (!memory)
        return;
    if (memory->address && !memory->cuCtxPushCurrent_v2(memory->context)) {
        memory->cuIpcCloseMemHandle(memory->address);
        leave(memory);
    }
    if (memory->context)
        memory->cuDevicePrimaryCtxRelease_v2(memory->device);
    free(memory);
}

thal_status thal_cuda_memory_read(const thal_cuda_memory *memory, uint64_t offset, void *out_bytes,
                                  size_t size)
{
    THAL_TRY(enter(memory));
    unsigned error = memory->cuMemcpyDtoH_v2(out_bytes, memory->address + offset, size);
    leave(memory);
    return check(memory, error, THAL_INTERNAL, "the copy from the GPU failed");
}

thal_status thal_cuda_memory_write(const thal_cuda_memory *memory, uint64_t offset,
                                   const void *bytes, size_t size)
{
    THAL_TRY(enter(memory));
    unsigned error = memory->cuMemcpyHtoD_v2(memory->address + offset, bytes, size);
    if (!error) /* A copy from pageable memory returns once it has been staged. */
        error = memory->cuStreamSynchronize(NULL);
    leave(memory);
    return check(memory, error, THAL_INTERNAL, "the copy to the GPU failed");
}
