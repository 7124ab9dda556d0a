/* The made-up machine behind the mock CUDA and NVML libraries.
 *
 * MOCK_GPUS lists the compute capability of each GPU, as in "8.6,7.5". GPU n is called "Mock n",
 * and every byte of its UUID is 0xa0 + n. */
#ifndef THAL_MOCK_MACHINE_H
#define THAL_MOCK_MACHINE_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOCK_FIRST_UUID_BYTE = 0xa0
};

/* The item at `index` of a list with commas, and all that follows it; NULL past the end. */
static inline const char *mock_item(const char *list, int index)
{
    for (; list && index > 0; index--) {
        list = strchr(list, ',');
        list += list != NULL;
    }
    return list && *list && index == 0 ? list : NULL;
}

static inline bool mock_has_gpu(int physical)
{
    return mock_item(getenv("MOCK_GPUS"), physical) != NULL;
}

#endif
