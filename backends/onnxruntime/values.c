/* Moves tensors into and out of ONNX Runtime. Only strings and small outputs are copied. */
#include "session.h"

#include "common/settings.h"

#include <stdlib.h>
#include <string.h>

/* Below this, copying is cheaper than keeping ONNX Runtime's value and freeing it elsewhere. */
enum {
    COPY_LIMIT = 4096
};

/* The protocol has no scalars, so a config declares one with dimensions of 1, and a batch holds one
 * value for each row. These must be equal. If not, the failure makes the server run each request
 * alone. */
static thal_status make_scalar(const onnx_session *self, thal_tensor *input)
{
    size_t rows = input->rank ? (size_t)input->shape[0] : 1;
    size_t step = rows ? input->size / rows : 0;
    const char *bytes = input->data;
    if (!step || input->size % rows || memcmp(bytes, bytes + step, input->size - step) != 0)
        return self->host->fail(THAL_INVALID_ARG,
                                "input '%s' is a scalar in the model, but its %zu rows do not hold "
                                "one value; send a request for each value",
                                input->name, rows);
    input->rank = 0;
    input->size = step;
    return THAL_OK;
}

static thal_status fill_strings(const onnx_session *self, const thal_tensor *input, OrtValue *value)
{
    const char *next = input->data;
    for (size_t index = 0, left = input->size; left; index++) {
        uint32_t length;
        char *element;
        memcpy(&length, next, sizeof length);
        THAL_TRY(
            ONNX_CALL(self, GetResizedStringTensorElementBuffer, value, index, length, &element));
        memcpy(element, next + sizeof length, length);
        next += sizeof length + length;
        left -= sizeof length + length;
    }
    return THAL_OK;
}

static thal_status make_input(const onnx_session *self, const thal_tensor *input, bool is_scalar,
                              OrtValue **out_value)
{
    thal_tensor fed = *input;
    if (is_scalar)
        THAL_TRY(make_scalar(self, &fed));
    ONNXTensorElementDataType type = onnx_from_datatype(fed.datatype);
    if (fed.datatype != THAL_TYPE_BYTES && fed.size)
        return ONNX_CALL(self, CreateTensorWithDataAsOrtValue, self->host_memory, (void *)fed.data,
                         fed.size, fed.shape, fed.rank, type, out_value);
    THAL_TRY(ONNX_CALL(self, CreateTensorAsOrtValue, self->allocator, fed.shape, fed.rank, type,
                       out_value));
    return fill_strings(self, &fed, *out_value);
}

thal_status onnx_make_inputs(const onnx_session *self, const thal_run *run, OrtValue **out_values)
{
    const thal_tensor_spec *specs = self->signature.inputs;
    size_t count = self->signature.input_count;
    bool has_scalars = false;
    for (size_t i = 0; i < count; i++)
        has_scalars |= specs[i].rank == 0;
    for (size_t i = 0, cursor = 0; i < run->input_count; i++) {
        const thal_tensor *input = &run->inputs[i];
        size_t at = has_scalars ? thal_spec_index(specs, count, input->name, &cursor) : count;
        THAL_TRY(make_input(self, input, at < count && specs[at].rank == 0, &out_values[i]));
    }
    return THAL_OK;
}

static thal_status copy_strings(const onnx_session *self, const OrtValue *value, size_t count,
                                thal_tensor *output)
{
    size_t text_size;
    THAL_TRY(ONNX_CALL(self, GetStringTensorDataLength, value, &text_size));
    output->size = text_size + count * sizeof(uint32_t);
    void *data;
    output->buffer = self->host->buffer_create(output->size, &data);
    if (!output->buffer)
        return onnx_fail_memory(self);
    output->data = data;
    char *next = data;
    for (size_t i = 0; i < count; i++) {
        size_t size;
        THAL_TRY(ONNX_CALL(self, GetStringTensorElementLength, value, i, &size));
        uint32_t length = (uint32_t)size;
        memcpy(next, &length, sizeof length);
        THAL_TRY(ONNX_CALL(self, GetStringTensorElement, value, size, i, next + sizeof length));
        next += sizeof length + size;
    }
    return THAL_OK;
}

typedef struct kept_value {
    const OrtApi *api;
    OrtValue *value;
} kept_value;

static void release_kept(void *context)
{
    kept_value *kept = context;
    kept->api->ReleaseValue(kept->value);
    free(kept);
}

/* A graph may pass an input straight through, and the value does not keep that memory alive. */
static thal_buffer *input_holding(const thal_run *run, const void *data)
{
    for (size_t i = 0; i < run->input_count; i++) {
        if ((uintptr_t)data - (uintptr_t)run->inputs[i].data < run->inputs[i].size)
            return run->inputs[i].buffer;
    }
    return NULL;
}

/* Sets *value to NULL if the output's buffer has taken it. */
static thal_status take_numbers(const onnx_session *self, const thal_run *run, OrtValue **value,
                                thal_tensor *output)
{
    const thal_host *host = self->host;
    void *data;
    THAL_TRY(ONNX_CALL(self, GetTensorMutableData, *value, &data));
    output->data = data;
    output->buffer = output->size > COPY_LIMIT ? input_holding(run, data) : NULL;
    if (output->buffer) {
        host->buffer_retain(output->buffer);
    } else if (output->size <= COPY_LIMIT) {
        void *copy;
        output->buffer = host->buffer_create(output->size, &copy);
        if (output->buffer && output->size)
            memcpy(copy, data, output->size);
        output->data = copy;
    } else {
        kept_value *kept = malloc(sizeof *kept);
        if (kept) {
            *kept = (kept_value){self->api, *value};
            *value = NULL;
            output->buffer = host->buffer_wrap(release_kept, kept);
        }
    }
    return output->buffer ? THAL_OK : onnx_fail_memory(self);
}

static thal_status read_shape(const onnx_session *self, const OrtTensorTypeAndShapeInfo *info,
                              int64_t shape[THAL_MAX_RANK], size_t *out_count, thal_tensor *output)
{
    ONNXTensorElementDataType type;
    size_t rank;
    THAL_TRY(ONNX_CALL(self, GetTensorElementType, info, &type));
    THAL_TRY(ONNX_CALL(self, GetDimensionsCount, info, &rank));
    output->datatype = onnx_to_datatype(type);
    if (rank > THAL_MAX_RANK || output->datatype == THAL_TYPE_INVALID)
        return self->host->fail(THAL_INTERNAL,
                                "output '%s' has ONNX element type %d and %zu dimensions, which "
                                "the protocol cannot carry",
                                output->name, type, rank);
    output->rank = (uint32_t)rank;
    output->shape = shape;
    THAL_TRY(ONNX_CALL(self, GetDimensions, info, shape, rank));
    return ONNX_CALL(self, GetTensorShapeElementCount, info, out_count);
}

thal_status onnx_give_output(const onnx_session *self, thal_batch *batch, const thal_run *run,
                             const char *name, OrtValue *value)
{
    int64_t shape[THAL_MAX_RANK];
    size_t count = 0;
    thal_tensor output = {.name = name};
    OrtTensorTypeAndShapeInfo *info;
    thal_status status = ONNX_CALL(self, GetTensorTypeAndShape, value, &info);
    if (!status) {
        status = read_shape(self, info, shape, &count, &output);
        self->api->ReleaseTensorTypeAndShapeInfo(info);
    }
    if (!status) {
        output.size = count * onnx_element_size(output.datatype);
        status = output.datatype == THAL_TYPE_BYTES ? copy_strings(self, value, count, &output)
                                                    : take_numbers(self, run, &value, &output);
    }
    if (!status)
        status = self->host->batch_output(batch, &output);
    self->host->buffer_release(output.buffer);
    self->api->ReleaseValue(value);
    return status;
}
