/* One region of a client's memory. It never changes once open, so any thread may use it.
 *
 * A client can truncate its memory at any moment, and touching a mapping would then raise SIGBUS.
 * So nothing is mapped: bytes are copied by system calls, which fail instead. */
#ifndef THAL_SERVICE_SHM_REGION_H
#define THAL_SERVICE_SHM_REGION_H

#include "device/cuda_memory.h"
#include "memory/buffer.h"
#include "proto/message.h"

typedef struct thal_region {
    thal_buffer *holder; /* Counts its references. Its `context` is the region. */
    char *name;
    uint64_t size;

    char *key; /* These three are for system memory. */
    uint64_t offset;
    int descriptor;

    thal_cuda_memory *cuda; /* NULL for system memory. */
    int64_t device;
} thal_region;

/* From a SystemSharedMemoryRegisterRequest or, with `gpus`, a CudaSharedMemoryRegisterRequest.
 * The region has one reference. Blocks. */
THAL_MUST_USE thal_status thal_region_open(thal_pb request, const thal_gpus *gpus,
                                           thal_region **out_region);

/* That the range is inside the region as it was registered. */
THAL_MUST_USE thal_status thal_region_check(const thal_region *region, uint64_t offset,
                                            uint64_t size);

/* The range has been checked. */
THAL_MUST_USE thal_status thal_region_read(const thal_region *region, uint64_t offset,
                                           char *out_bytes, size_t size);
THAL_MUST_USE thal_status thal_region_write(const thal_region *region, uint64_t offset,
                                            const char *bytes, size_t size);

#endif
