#include "proto/reflect.h"

#include <stdlib.h>

struct thal_schema {
    upb_DefPool *pool;
};

/* protoc puts each file after those that it imports. */
static thal_status add_files(upb_DefPool *pool, upb_Arena *scratch)
{
    const google_protobuf_FileDescriptorSet *set = google_protobuf_FileDescriptorSet_parse(
        (const char *)thal_schema_bytes, thal_schema_size, scratch);
    if (!set)
        return thal_fail_memory();
    size_t count;
    const google_protobuf_FileDescriptorProto *const *files =
        google_protobuf_FileDescriptorSet_file(set, &count);
    for (size_t i = 0; i < count; i++) {
        upb_Status error;
        upb_Status_Clear(&error);
        if (!upb_DefPool_AddFile(pool, files[i], &error))
            return thal_fail(THAL_INTERNAL, "cannot load the built-in protobuf schema: %s",
                             upb_Status_ErrorMessage(&error));
    }
    return THAL_OK;
}

thal_status thal_schema_create(thal_schema **out_schema)
{
    *out_schema = NULL;
    thal_schema *schema = calloc(1, sizeof *schema);
    if (!schema)
        return thal_fail_memory();
    schema->pool = upb_DefPool_New();
    upb_Arena *scratch = upb_Arena_New();
    thal_status status =
        schema->pool && scratch ? add_files(schema->pool, scratch) : thal_fail_memory();
    if (scratch)
        upb_Arena_Free(scratch);
    if (status)
        thal_schema_destroy(schema);
    else
        *out_schema = schema;
    return status;
}

void thal_schema_destroy(thal_schema *schema)
{
    if (schema && schema->pool)
        upb_DefPool_Free(schema->pool);
    free(schema);
}

const upb_DefPool *thal_schema_pool(const thal_schema *schema)
{
    return schema->pool;
}
