/* The regions that clients have registered, system and CUDA under one set of names. Thread-safe.
 * Unregistering drops only this list's reference, so requests under way keep their regions. */
#ifndef THAL_SERVICE_SHM_REGIONS_H
#define THAL_SERVICE_SHM_REGIONS_H

#include "service/shm/region.h"

#include <pthread.h>

typedef struct thal_regions {
    bool allowed;
    pthread_mutex_t lock;
    thal_region **items; /* In order of name. */
    size_t count;
} thal_regions;

void thal_regions_init(thal_regions *regions, bool allowed);
void thal_regions_deinit(thal_regions *regions);

/* The caller releases the region's `holder`. Never blocks. */
THAL_MUST_USE thal_status thal_regions_acquire(thal_regions *regions, const char *name,
                                               thal_region **out_region);

/* Whether there is a CUDA region of that name. Never blocks. */
bool thal_regions_has_cuda(thal_regions *regions, const char *name);

#endif
