/* Pads a tensor or trims it: each dimension keeps its start, and grows or shrinks at its end. */
#ifndef THAL_REQUEST_RESIZE_H
#define THAL_REQUEST_RESIZE_H

#include "request/tensor.h"

/* The most bytes that `from` takes in `shape`, which has its rank. It is exact unless BYTES are
 * trimmed. `pad` is one element. False on overflow. */
bool thal_resize_bound(const thal_tensor *from, const int64_t *shape, thal_view pad,
                       size_t *out_size);

/* Writes the data of `from`, which is valid, in that shape. Returns how many bytes that took.
 * Dimensions may grow or shrink, but not both in one call. */
size_t thal_resize(const thal_tensor *from, const int64_t *shape, thal_view pad, char *out_data);

#endif
