/* A file is a magic string, a version, a header's length, that header and the data. The header is a
 * Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), } */
#include "tools/infer/npy.h"

#include "base/checked.h"
#include "base/view.h"

#include <string.h>

#define MAGIC "\x93NUMPY"

static thal_status fail_damaged(void)
{
    return thal_fail(THAL_INVALID_ARG,
                     "this is not a whole .npy file; write it again with numpy.save");
}

static void skip(thal_view *text, size_t size)
{
    text->data += size;
    text->size -= size;
}

/* Moves past any spaces, and then past `word` if that comes next. */
static bool take(thal_view *text, const char *word)
{
    while (text->size && *text->data == ' ')
        skip(text, 1);
    size_t size = strlen(word);
    if (size > text->size || memcmp(text->data, word, size) != 0)
        return false;
    skip(text, size);
    return true;
}

/* What follows the key; empty if the header lacks it. */
static thal_view value_of(thal_view header, const char *key)
{
    const char *found = memmem(header.data, header.size, key, strlen(key));
    skip(&header, found ? (size_t)(found - header.data) + strlen(key) : header.size);
    return header;
}

static thal_status read_datatype(thal_view text, thal_datatype *out_datatype)
{
    static const char *const codes[] = {
        [THAL_TYPE_BOOL] = "'|b1'",   [THAL_TYPE_UINT8] = "'|u1'",  [THAL_TYPE_UINT16] = "'<u2'",
        [THAL_TYPE_UINT32] = "'<u4'", [THAL_TYPE_UINT64] = "'<u8'", [THAL_TYPE_INT8] = "'|i1'",
        [THAL_TYPE_INT16] = "'<i2'",  [THAL_TYPE_INT32] = "'<i4'",  [THAL_TYPE_INT64] = "'<i8'",
        [THAL_TYPE_FP16] = "'<f2'",   [THAL_TYPE_FP32] = "'<f4'",   [THAL_TYPE_FP64] = "'<f8'",
    };
    for (size_t i = THAL_TYPE_BOOL; i < THAL_COUNT(codes); i++) {
        *out_datatype = (thal_datatype)i;
        if (take(&text, codes[i]))
            return THAL_OK;
    }
    if (!text.size)
        return fail_damaged();
    return thal_fail(THAL_INVALID_ARG,
                     "the array does not hold little-endian numbers or booleans; convert it, as "
                     "with astype('float32'), or give text in a .json file");
}

static bool read_shape(thal_view text, int64_t *shape, uint32_t *out_rank)
{
    *out_rank = 0;
    if (!take(&text, "("))
        return false;
    while (!take(&text, ")")) {
        const char *start = text.data;
        while (text.size && *text.data >= '0' && *text.data <= '9')
            skip(&text, 1);
        uint64_t size;
        if (*out_rank == THAL_MAX_RANK ||
            !thal_parse_u64(start, (size_t)(text.data - start), &size) || size > INT64_MAX)
            return false;
        shape[(*out_rank)++] = (int64_t)size;
        if (!take(&text, ","))
            return take(&text, ")");
    }
    return true;
}

static bool find_header(const char *bytes, size_t size, thal_view *out_header)
{
    size_t magic_size = strlen(MAGIC);
    if (size <= magic_size || memcmp(bytes, MAGIC, magic_size) != 0)
        return false;
    char major = bytes[magic_size];
    size_t width = major == 1 ? 2 : 4;
    size_t start = magic_size + 2 + width;
    if (major < 1 || major > 3 || size < start)
        return false;
    uint32_t length = 0;
    memcpy(&length, bytes + start - width, width);
    if (length > size - start)
        return false;
    *out_header = (thal_view){bytes + start, length};
    return true;
}

thal_status thal_npy_read(thal_arena *arena, const char *bytes, size_t size,
                          thal_tensor *out_tensor)
{
    thal_view header;
    if (!find_header(bytes, size, &header))
        return fail_damaged();
    int64_t *shape = THAL_ARENA_NEW(arena, int64_t, THAL_MAX_RANK);
    if (!shape)
        return thal_fail_memory();
    THAL_TRY(read_datatype(value_of(header, "'descr':"), &out_tensor->datatype));
    thal_view order = value_of(header, "'fortran_order':");
    if (take(&order, "True"))
        return thal_fail(THAL_INVALID_ARG, "the array is in Fortran order; save "
                                           "numpy.ascontiguousarray(array) instead");
    const char *data = header.data + header.size;
    size_t count;
    size_t needed;
    if (!take(&order, "False") ||
        !read_shape(value_of(header, "'shape':"), shape, &out_tensor->rank) ||
        !thal_shape_count(shape, out_tensor->rank, &count) ||
        !thal_size_mul(count, thal_datatype_size(out_tensor->datatype), &needed) ||
        needed != (size_t)(bytes + size - data))
        return fail_damaged();
    out_tensor->shape = shape;
    out_tensor->data = data;
    out_tensor->size = needed;
    return THAL_OK;
}
