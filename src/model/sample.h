/* Tensor data that comes from no client: warm-up samples, initial states and trial rows. */
#ifndef THAL_MODEL_SAMPLE_H
#define THAL_MODEL_SAMPLE_H

#include "proto/message.h"
#include "request/tensor.h"

#define THAL_SAMPLE_MAX_BYTES ((size_t)2 << 30)

/* The bytes of a tensor of zeros or of empty strings. False if they cannot be counted. */
bool thal_sample_size(const thal_tensor *tensor, size_t *out_size);

/* Gives the tensor a buffer of its own. NULL `bytes` stands for zeros. */
THAL_MUST_USE thal_status thal_sample_fill(thal_tensor *tensor, const void *bytes, size_t size);

/* Fills the tensor from the file directory/folder/name: its first `needed` bytes, or all of it for
 * BYTES. The caller checks that they fit the shape. */
THAL_MUST_USE thal_status thal_sample_read(thal_tensor *tensor, const char *directory,
                                           const char *folder, thal_view name, size_t needed);

#endif
