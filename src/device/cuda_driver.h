/* The part of NVIDIA's cuda.h that the server calls, so that building needs no CUDA toolkit.
 * tests/e2e/backends/test_gpu_abi.py compares it with the real header. */
#ifndef THAL_DEVICE_CUDA_DRIVER_H
#define THAL_DEVICE_CUDA_DRIVER_H

#include <stddef.h>

#define THAL_CUDA_LIBRARY "libcuda.so.1"

enum {
    THAL_CUDA_ERROR_STUB_LIBRARY = 34,
    THAL_CUDA_ERROR_NO_DEVICE = 100,
    THAL_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    THAL_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    THAL_CU_IPC_HANDLE_SIZE = 64,
    THAL_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS = 1,
};

typedef struct CUuuid_st thal_cuda_uuid;
#ifndef CU_UUID_HAS_BEEN_DEFINED
struct CUuuid_st {
    char bytes[16];
};
#endif

struct CUctx_st;
struct CUstream_st;
typedef unsigned long long thal_cuda_address;
typedef struct CUipcMemHandle_st thal_cuda_handle;
#ifndef CUDA_VERSION
struct CUipcMemHandle_st {
    char reserved[THAL_CU_IPC_HANDLE_SIZE];
};
#endif

/* X(symbol, parameter types...). Each returns 0 or the number of an error. */
#define THAL_CUDA_CALLS(X)                                                                         \
    X(cuInit, unsigned)                                                                            \
    X(cuGetErrorString, unsigned, const char **)                                                   \
    X(cuDeviceGetCount, int *)                                                                     \
    X(cuDeviceGet, int *, int)                                                                     \
    X(cuDeviceGetName, char *, int, int)                                                           \
    X(cuDeviceGetUuid, thal_cuda_uuid *, int)                                                      \
    X(cuDeviceGetAttribute, int *, unsigned, int)

/* Those that only shared memory needs. */
#define THAL_CUDA_MEMORY_CALLS(X)                                                                  \
    X(cuDevicePrimaryCtxRetain, struct CUctx_st **, int)                                           \
    X(cuDevicePrimaryCtxRelease_v2, int)                                                           \
    X(cuCtxPushCurrent_v2, struct CUctx_st *)                                                      \
    X(cuCtxPopCurrent_v2, struct CUctx_st **)                                                      \
    X(cuIpcOpenMemHandle_v2, thal_cuda_address *, thal_cuda_handle, unsigned)                      \
    X(cuIpcCloseMemHandle, thal_cuda_address)                                                      \
    X(cuMemGetAddressRange_v2, thal_cuda_address *, size_t *, thal_cuda_address)                   \
    X(cuMemcpyDtoH_v2, void *, thal_cuda_address, size_t)                                          \
    X(cuMemcpyHtoD_v2, thal_cuda_address, const void *, size_t)                                    \
    X(cuStreamSynchronize, struct CUstream_st *)

#endif
