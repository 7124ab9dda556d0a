/* NumPy's .npy format. Pure: it reads only the bytes that it is given. */
#ifndef THAL_NPY_H
#define THAL_NPY_H

#include "request/tensor.h"

/* Fills in the datatype, shape and data of a little-endian, row-major array of numbers or booleans.
 * The shape lives in `arena`; the data is a slice of `bytes`, and has no buffer. */
THAL_MUST_USE thal_status thal_npy_read(thal_arena *arena, const char *bytes, size_t size,
                                        thal_tensor *out_tensor);

#endif
