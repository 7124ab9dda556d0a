#include "request/resize.h"

#include "base/checked.h"

typedef struct resizing {
    const thal_tensor *from;
    const int64_t *shape;
    thal_view pad;
    uint32_t last_changed; /* Past this dimension, slices are copied whole. */
    size_t offset;
    char *next;
} resizing;

bool thal_resize_bound(const thal_tensor *from, const int64_t *shape, thal_view pad,
                       size_t *out_size)
{
    size_t before;
    size_t after;
    if (!thal_shape_count(from->shape, from->rank, &before) ||
        !thal_shape_count(shape, from->rank, &after))
        return false;
    if (from->datatype != THAL_TYPE_BYTES)
        return thal_size_mul(after, thal_datatype_size(from->datatype), out_size);
    return thal_size_mul(after - THAL_MIN(before, after), pad.size, out_size) &&
           thal_size_add(*out_size, from->size, out_size);
}

/* The elements in `count` slices along `dimension`. */
static size_t elements_in(const int64_t *shape, uint32_t rank, uint32_t dimension, int64_t count)
{
    size_t elements = 0;
    thal_shape_count(shape + dimension + 1, rank - dimension - 1, &elements);
    return elements * (size_t)count;
}

/* It goes no deeper than THAL_MAX_RANK. */
static void resize_from(resizing *self, uint32_t dimension) /* NOLINT(misc-no-recursion) */
{
    const thal_tensor *from = self->from;
    int64_t kept = THAL_MIN(from->shape[dimension], self->shape[dimension]);
    if (dimension == self->last_changed) {
        thal_view bytes = thal_tensor_take(from, &self->offset,
                                           elements_in(from->shape, from->rank, dimension, kept));
        if (bytes.size)
            self->next = mempcpy(self->next, bytes.data, bytes.size);
    } else {
        for (int64_t i = 0; i < kept; i++)
            resize_from(self, dimension + 1);
    }
    thal_tensor_take(
        from, &self->offset,
        elements_in(from->shape, from->rank, dimension, from->shape[dimension] - kept));
    for (size_t left =
             elements_in(self->shape, from->rank, dimension, self->shape[dimension] - kept);
         left; left--)
        self->next = mempcpy(self->next, self->pad.data, self->pad.size);
}

size_t thal_resize(const thal_tensor *from, const int64_t *shape, thal_view pad, char *out_data)
{
    size_t count;
    /* An empty tensor's other dimensions can be huge, so they must not be walked. */
    if (!thal_shape_count(shape, from->rank, &count) || !count)
        return 0;
    resizing self = {.from = from, .shape = shape, .pad = pad, .next = out_data};
    for (uint32_t i = 0; i < from->rank; i++) {
        if (from->shape[i] != shape[i])
            self.last_changed = i;
    }
    resize_from(&self, 0);
    return (size_t)(self.next - out_data);
}
