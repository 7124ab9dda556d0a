/* The functions that backends call; backend.h describes them. */
#ifndef THAL_MODEL_HOST_H
#define THAL_MODEL_HOST_H

#include "thalassa/backend.h"

/* Copy it into a thal_runtime's `host`, because its entries find the runtime from that address.
 * The entries that need a higher layer, such as `infer`, are NULL for that layer to fill. */
extern const thal_host thal_host_table;

#endif
