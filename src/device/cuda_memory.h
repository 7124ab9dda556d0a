/* GPU memory that another process has shared through an IPC handle. Every call may block, may be
 * made from any thread, and leaves that thread's CUDA context as it was. */
#ifndef THAL_DEVICE_CUDA_MEMORY_H
#define THAL_DEVICE_CUDA_MEMORY_H

#include "device/gpu.h"

typedef struct thal_cuda_memory thal_cuda_memory;

/* Fails unless the allocation behind the handle has at least `size` bytes. */
THAL_MUST_USE thal_status thal_cuda_memory_open(const thal_gpus *gpus, int64_t device,
                                                const void *handle, size_t handle_size,
                                                uint64_t size, thal_cuda_memory **out_memory);
void thal_cuda_memory_close(thal_cuda_memory *memory); /* Accepts NULL. */

/* The caller keeps within the size that it opened. Both return once the copy is complete. */
THAL_MUST_USE thal_status thal_cuda_memory_read(const thal_cuda_memory *memory, uint64_t offset,
                                                void *out_bytes, size_t size);
THAL_MUST_USE thal_status thal_cuda_memory_write(const thal_cuda_memory *memory, uint64_t offset,
                                                 const void *bytes, size_t size);

#endif
