#include "request/tensor.h"

#include "base/checked.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

bool thal_shape_count(const int64_t *shape, size_t rank, size_t *out_count)
{
    /* Zeros are left out of the product, so any part of a valid shape can be multiplied too. */
    size_t count = 1;
    bool empty = false;
    for (size_t i = 0; i < rank; i++) {
        if (shape[i] == 0)
            empty = true;
        else if (shape[i] < 0 || !thal_size_mul(count, (size_t)shape[i], &count))
            return false;
    }
    *out_count = empty ? 0 : count;
    return count <= INT64_MAX;
}

bool thal_shape_equal(const int64_t *a, size_t a_rank, const int64_t *b, size_t b_rank)
{
    return a_rank == b_rank && (a_rank == 0 || memcmp(a, b, a_rank * sizeof *a) == 0);
}

bool thal_shape_matches(const int64_t *shape, size_t rank, const int64_t *pattern,
                        size_t pattern_rank)
{
    if (rank != pattern_rank)
        return false;
    for (size_t i = 0; i < rank; i++) {
        if (pattern[i] != -1 && pattern[i] != shape[i])
            return false;
    }
    return true;
}

thal_status thal_tensor_reshape(thal_arena *arena, thal_tensor *tensor, const int64_t *from,
                                size_t from_rank, const int64_t *to, size_t to_rank, bool batched)
{
    size_t lead = batched ? 1 : 0;
    if (tensor->rank < lead || lead + to_rank > THAL_MAX_RANK)
        return THAL_OK;
    int64_t *shape = THAL_ARENA_NEW(arena, int64_t, lead + to_rank);
    if (!shape)
        return thal_fail_memory();
    if (batched)
        shape[0] = tensor->shape[0];
    size_t source = 0;
    for (size_t i = 0; i < to_rank; i++) {
        shape[lead + i] = to[i];
        if (to[i] != -1)
            continue;
        while (source < from_rank && from[source] != -1)
            source++;
        if (source < from_rank && lead + source < tensor->rank)
            shape[lead + i] = tensor->shape[lead + source++];
    }
    size_t before;
    size_t after;
    if (thal_shape_count(tensor->shape, tensor->rank, &before) &&
        thal_shape_count(shape, lead + to_rank, &after) && before == after) {
        tensor->shape = shape;
        tensor->rank = (uint32_t)(lead + to_rank);
    }
    return THAL_OK;
}

thal_shape_string thal_shape_text(const int64_t *shape, size_t rank)
{
    enum {
        ROOM_FOR_ONE_MORE = sizeof ",-9223372036854775808,...]"
    };
    thal_shape_string out = {"["};
    size_t used = 1;
    size_t i = 0;
    for (; i < rank && used + ROOM_FOR_ONE_MORE <= sizeof out.text; i++)
        used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%s%" PRId64,
                                 i ? "," : "", shape[i]);
    snprintf(out.text + used, sizeof out.text - used, "%s]", i < rank ? ",..." : "");
    return out;
}

bool thal_bytes_next(const thal_tensor *tensor, size_t *offset, const char **out_element,
                     size_t *out_size)
{
    uint32_t length;
    size_t left = tensor->size - *offset;
    if (left < sizeof length)
        return false;
    const char *at = (const char *)tensor->data + *offset;
    memcpy(&length, at, sizeof length);
    if (length > left - sizeof length)
        return false;
    *out_element = at + sizeof length;
    *out_size = length;
    *offset += sizeof length + length;
    return true;
}

thal_view thal_tensor_take(const thal_tensor *tensor, size_t *offset, size_t count)
{
    size_t start = *offset;
    const char *element;
    size_t size;
    for (size_t i = 0; tensor->datatype == THAL_TYPE_BYTES && i < count; i++)
        thal_bytes_next(tensor, offset, &element, &size);
    *offset += count * thal_datatype_size(tensor->datatype);
    size = *offset - start;
    return (thal_view){size ? (const char *)tensor->data + start : "", size};
}

static thal_status check_bytes(const thal_tensor *tensor, const char *role, size_t expected)
{
    size_t offset = 0;
    size_t count = 0;
    const char *element;
    size_t size;
    while (thal_bytes_next(tensor, &offset, &element, &size))
        count++;
    if (offset != tensor->size)
        return thal_fail(THAL_INVALID_ARG,
                         "%s '%s': BYTES element %zu runs past the end of the data, which has %zu "
                         "bytes; each element is a 4-byte little-endian length and that many bytes",
                         role, tensor->name, count, tensor->size);
    if (count != expected)
        return thal_fail(THAL_INVALID_ARG, "%s '%s' has %zu BYTES elements, but shape %s needs %zu",
                         role, tensor->name, count,
                         thal_shape_text(tensor->shape, tensor->rank).text, expected);
    return THAL_OK;
}

thal_status thal_tensor_check(const thal_tensor *tensor, const char *role)
{
    size_t element_size = thal_datatype_size(tensor->datatype);
    if (!element_size && tensor->datatype != THAL_TYPE_BYTES)
        return thal_fail(THAL_INVALID_ARG, "%s '%s' has no valid datatype", role, tensor->name);
    if (tensor->rank > THAL_MAX_RANK)
        return thal_fail(THAL_INVALID_ARG, "%s '%s' has %u dimensions, but at most %d are allowed",
                         role, tensor->name, tensor->rank, THAL_MAX_RANK);
    size_t count;
    size_t size;
    if (!thal_shape_count(tensor->shape, tensor->rank, &count) ||
        !thal_size_mul(count, element_size, &size))
        return thal_fail(THAL_INVALID_ARG,
                         "%s '%s' has shape %s, but each dimension must be the actual size, 0 or "
                         "more, and their product must fit in 63 bits",
                         role, tensor->name, thal_shape_text(tensor->shape, tensor->rank).text);
    if (tensor->datatype == THAL_TYPE_BYTES)
        return check_bytes(tensor, role, count);
    if (size != tensor->size)
        return thal_fail(THAL_INVALID_ARG,
                         "%s '%s' has %zu bytes of data, but %s with shape %s needs %zu", role,
                         tensor->name, tensor->size, thal_datatype_name(tensor->datatype),
                         thal_shape_text(tensor->shape, tensor->rank).text, size);
    return THAL_OK;
}

size_t thal_tensors_size(const thal_tensor *tensors, size_t count)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += tensors[i].size;
    return size;
}

size_t thal_tensors_check_cost(const thal_tensor *tensors, size_t count)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += tensors[i].datatype == THAL_TYPE_BYTES ? tensors[i].size : 0;
    return size;
}

thal_status thal_tensor_share(thal_arena *arena, const thal_tensor *tensor, thal_tensor *out_tensor)
{
    const char *name = thal_arena_string(arena, tensor->name);
    const int64_t *shape = thal_arena_copy(arena, tensor->shape, tensor->rank * sizeof *shape);
    if (!name || !shape)
        return thal_fail_memory();
    *out_tensor = *tensor;
    out_tensor->name = name;
    out_tensor->shape = shape;
    thal_buffer_retain(tensor->buffer);
    return THAL_OK;
}

void *thal_tensor_allocate(thal_tensor *tensor, size_t size)
{
    thal_buffer *buffer = thal_buffer_create(size);
    if (!buffer)
        return NULL;
    thal_buffer_release(tensor->buffer);
    tensor->buffer = buffer;
    tensor->data = buffer->bytes;
    tensor->size = size;
    tensor->memory = THAL_MEMORY_HOST;
    return buffer->bytes;
}

thal_tensor *thal_tensors_find(const thal_tensor *tensors, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(tensors[i].name, name) == 0)
            return (thal_tensor *)&tensors[i];
    }
    return NULL;
}

void thal_tensors_release(thal_tensor *tensors, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        thal_buffer_release(tensors[i].buffer);
        tensors[i].buffer = NULL;
    }
}
