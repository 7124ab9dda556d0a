/* Reads a session's inputs and outputs, and maps its element types to ours. */
#include "session.h"

#include <stdlib.h>
#include <string.h>

static const struct {
    ONNXTensorElementDataType type;
    size_t size;
} types[] = {
    [THAL_TYPE_BOOL] = {ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL, 1},
    [THAL_TYPE_UINT8] = {ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8, 1},
    [THAL_TYPE_UINT16] = {ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16, 2},
    [THAL_TYPE_UINT32] = {ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32, 4},
    [THAL_TYPE_UINT64] = {ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64, 8},
    [THAL_TYPE_INT8] = {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8, 1},
    [THAL_TYPE_INT16] = {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16, 2},
    [THAL_TYPE_INT32] = {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32, 4},
    [THAL_TYPE_INT64] = {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, 8},
    [THAL_TYPE_FP16] = {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16, 2},
    [THAL_TYPE_FP32] = {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, 4},
    [THAL_TYPE_FP64] = {ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE, 8},
    [THAL_TYPE_BYTES] = {ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING, 0},
    [THAL_TYPE_BF16] = {ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16, 2},
};

thal_datatype onnx_to_datatype(ONNXTensorElementDataType type)
{
    for (size_t i = 1; i < sizeof types / sizeof *types; i++) {
        if (types[i].type == type)
            return (thal_datatype)i;
    }
    return THAL_TYPE_INVALID;
}

ONNXTensorElementDataType onnx_from_datatype(thal_datatype datatype)
{
    return types[datatype].type;
}

size_t onnx_element_size(thal_datatype datatype)
{
    return types[datatype].size;
}

/* ONNX Runtime has the same three calls for each kind of tensor. */
typedef struct tensor_kind {
    OrtStatus *(*count)(const OrtSession *, size_t *);
    OrtStatus *(*name)(const OrtSession *, size_t, OrtAllocator *, char **);
    OrtStatus *(*type)(const OrtSession *, size_t, OrtTypeInfo **);
    bool optional;
} tensor_kind;

static thal_status read_type(const onnx_session *self, const OrtTypeInfo *info,
                             thal_tensor_spec *spec)
{
    const OrtTensorTypeAndShapeInfo *tensor = NULL;
    THAL_TRY(ONNX_CALL(self, CastTypeInfoToTensorInfo, info, &tensor));
    if (!tensor)
        return THAL_OK;
    ONNXTensorElementDataType type;
    size_t rank;
    THAL_TRY(ONNX_CALL(self, GetTensorElementType, tensor, &type));
    THAL_TRY(ONNX_CALL(self, GetDimensionsCount, tensor, &rank));
    if (rank > THAL_MAX_RANK)
        return THAL_OK;
    int64_t *shape = calloc(rank + 1, sizeof *shape);
    if (!shape)
        return onnx_fail_memory(self);
    spec->shape = shape;
    spec->rank = (int32_t)rank;
    spec->datatype = onnx_to_datatype(type);
    /* A tensor with no declared shape has no dimensions either, but is not a scalar. */
    const OrtApi *api = self->api;
    if (rank == 0 && self->has_shape_query && !api->TensorTypeAndShape_HasShape(tensor))
        spec->rank = -1;
    return ONNX_CALL(self, GetDimensions, tensor, shape, rank);
}

static thal_status read_spec(const onnx_session *self, const tensor_kind *kind, size_t index,
                             thal_tensor_spec *spec)
{
    char *name;
    THAL_TRY(onnx_check(self, kind->name(self->session, index, self->allocator, &name)));
    *spec = (thal_tensor_spec){.name = strdup(name), .rank = -1, .optional = kind->optional};
    self->allocator->Free(self->allocator, name);
    if (!spec->name)
        return onnx_fail_memory(self);
    OrtTypeInfo *info;
    THAL_TRY(onnx_check(self, kind->type(self->session, index, &info)));
    thal_status status = read_type(self, info, spec);
    self->api->ReleaseTypeInfo(info);
    return status;
}

thal_status onnx_read_signature(onnx_session *self)
{
    const OrtApi *api = self->api;
    const tensor_kind kinds[] = {
        {api->SessionGetInputCount, api->SessionGetInputName, api->SessionGetInputTypeInfo, false},
        {api->SessionGetOverridableInitializerCount, api->SessionGetOverridableInitializerName,
         api->SessionGetOverridableInitializerTypeInfo, true},
        {api->SessionGetOutputCount, api->SessionGetOutputName, api->SessionGetOutputTypeInfo,
         false},
    };
    size_t counts[3];
    for (size_t k = 0; k < 3; k++)
        THAL_TRY(onnx_check(self, kinds[k].count(self->session, &counts[k])));
    size_t input_count = counts[0] + counts[1];
    thal_tensor_spec *next = self->specs = calloc(input_count + counts[2] + 1, sizeof *next);
    if (!next)
        return onnx_fail_memory(self);
    self->signature = (thal_signature){next, input_count, next + input_count, counts[2]};
    for (size_t k = 0; k < 3; k++) {
        for (size_t i = 0; i < counts[k]; i++)
            THAL_TRY(read_spec(self, &kinds[k], i, next++));
    }
    return THAL_OK;
}

void onnx_free_signature(onnx_session *self)
{
    for (size_t i = 0; i < self->signature.input_count + self->signature.output_count; i++) {
        free((void *)self->specs[i].name);
        free((void *)self->specs[i].shape);
    }
    free(self->specs);
}
