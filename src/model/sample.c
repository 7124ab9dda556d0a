#include "model/sample.h"

#include "base/checked.h"
#include "os/file.h"

bool thal_sample_size(const thal_tensor *tensor, size_t *out_size)
{
    size_t width = thal_datatype_size(tensor->datatype);
    size_t count;
    return thal_shape_count(tensor->shape, tensor->rank, &count) &&
           thal_size_mul(count, width ? width : sizeof(uint32_t), out_size);
}

thal_status thal_sample_fill(thal_tensor *tensor, const void *bytes, size_t size)
{
    void *data = thal_tensor_allocate(tensor, size);
    if (!data)
        return thal_fail_memory();
    if (bytes)
        memcpy(data, bytes, size);
    else
        memset(data, 0, size);
    return THAL_OK;
}

thal_status thal_sample_read(thal_tensor *tensor, const char *directory, const char *folder,
                             thal_view name, size_t needed)
{
    thal_arena arena = {0};
    const char *path = thal_arena_printf(&arena, "%s/%s/%.*s", directory, folder, THAL_VIEW(name));
    char *bytes = NULL;
    size_t size = 0;
    thal_status status = path ? thal_file_read(&arena, path, THAL_SAMPLE_MAX_BYTES, &bytes, &size)
                              : thal_fail_memory();
    if (!status)
        status = thal_sample_fill(
            tensor, bytes, tensor->datatype == THAL_TYPE_BYTES ? size : THAL_MIN(size, needed));
    thal_arena_deinit(&arena);
    return status;
}
