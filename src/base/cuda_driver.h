/* The part of NVIDIA's cuda.h that the server calls, so that building needs no CUDA toolkit.
 * tests/e2e/test_gpu_abi.py compares it with the real header. */
#ifndef THAL_CUDA_DRIVER_H
#define THAL_CUDA_DRIVER_H

#define THAL_CUDA_LIBRARY "libcuda.so.1"

enum {
    THAL_CUDA_ERROR_STUB_LIBRARY = 34,
    THAL_CUDA_ERROR_NO_DEVICE = 100,
    THAL_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    THAL_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
};

typedef struct CUuuid_st thal_cuda_uuid;
#ifndef CU_UUID_HAS_BEEN_DEFINED
struct CUuuid_st {
    char bytes[16];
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

#endif
