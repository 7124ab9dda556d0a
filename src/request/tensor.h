/* Shapes and tensors. */
#ifndef THAL_REQUEST_TENSOR_H
#define THAL_REQUEST_TENSOR_H

#include "base/arena.h"
#include "base/view.h"
#include "memory/buffer.h"
#include "request/datatype.h"

/* The element count. False if a dimension is negative or the product overflows. */
bool thal_shape_count(const int64_t *shape, size_t rank, size_t *out_count);

bool thal_shape_equal(const int64_t *a, size_t a_rank, const int64_t *b, size_t b_rank);

/* Whether `shape` is one of those that `pattern`, where -1 is any size, allows. */
bool thal_shape_matches(const int64_t *shape, size_t rank, const int64_t *pattern,
                        size_t pattern_rank);

/* Applies a config's `reshape`: replaces the dimensions `from`, which follow any batch dimension,
 * with `to`. Each -1 of `to` takes the size of the next -1 of `from`. Does nothing if that would
 * change the element count. */
THAL_MUST_USE thal_status thal_tensor_reshape(thal_arena *arena, thal_tensor *tensor,
                                              const int64_t *from, size_t from_rank,
                                              const int64_t *to, size_t to_rank, bool batched);

/* "[1,3,224]" for messages: pass thal_shape_text(shape, rank).text straight to a printf. */
typedef struct thal_shape_string {
    char text[160];
} thal_shape_string;
thal_shape_string thal_shape_text(const int64_t *shape, size_t rank);

/* Reads the BYTES element at *offset and moves past it. False at the end, or if it is cut short. */
bool thal_bytes_next(const thal_tensor *tensor, size_t *offset, const char **out_element,
                     size_t *out_size);

/* The bytes of the `count` elements at *offset, which moves past them. The tensor must be valid,
 * and have that many left. */
thal_view thal_tensor_take(const thal_tensor *tensor, size_t *offset, size_t count);

/* Checks that the datatype and shape are valid and that the data is exactly what they need.
 * The message starts with `role`, "input" or "output", and the tensor's name. */
THAL_MUST_USE thal_status thal_tensor_check(const thal_tensor *tensor, const char *role);

/* The bytes of their data. */
size_t thal_tensors_size(const thal_tensor *tensors, size_t count);

/* How many bytes checking these must read: those of the BYTES tensors. */
size_t thal_tensors_check_cost(const thal_tensor *tensors, size_t count);

/* Copies the name and shape into the arena, and retains the buffer. */
THAL_MUST_USE thal_status thal_tensor_share(thal_arena *arena, const thal_tensor *tensor,
                                            thal_tensor *out_tensor);

/* Gives the tensor a new buffer of `size` bytes, dropping any it had, and returns them for
 * filling. NULL when memory is short. */
void *thal_tensor_allocate(thal_tensor *tensor, size_t size);

/* NULL if there is none of that name. */
thal_tensor *thal_tensors_find(const thal_tensor *tensors, size_t count, const char *name);

/* Drops the tensors' buffers. */
void thal_tensors_release(thal_tensor *tensors, size_t count);

#endif
