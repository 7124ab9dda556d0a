/* Moves tensors into and out of TensorFlow. It copies an input only if that is not aligned as its
 * kernels need. Strings and small outputs are copied here. */
#include "model.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* Below this, copying is cheaper than keeping TensorFlow's tensor and freeing it elsewhere. */
    COPY_LIMIT = 4096,
    /* What TensorFlow adds to the type of a reference to a TensorFlow 1 variable. */
    REFERENCE_OFFSET = 100,
};

static const struct {
    TF_DataType type;
    const char *name;
} datatypes[] = {
    [THAL_TYPE_INVALID] = {0, "a type that cannot be served"},
    [THAL_TYPE_BOOL] = {TF_BOOL, "TYPE_BOOL"},
    [THAL_TYPE_UINT8] = {TF_UINT8, "TYPE_UINT8"},
    [THAL_TYPE_UINT16] = {TF_UINT16, "TYPE_UINT16"},
    [THAL_TYPE_UINT32] = {TF_UINT32, "TYPE_UINT32"},
    [THAL_TYPE_UINT64] = {TF_UINT64, "TYPE_UINT64"},
    [THAL_TYPE_INT8] = {TF_INT8, "TYPE_INT8"},
    [THAL_TYPE_INT16] = {TF_INT16, "TYPE_INT16"},
    [THAL_TYPE_INT32] = {TF_INT32, "TYPE_INT32"},
    [THAL_TYPE_INT64] = {TF_INT64, "TYPE_INT64"},
    [THAL_TYPE_FP16] = {TF_HALF, "TYPE_FP16"},
    [THAL_TYPE_FP32] = {TF_FLOAT, "TYPE_FP32"},
    [THAL_TYPE_FP64] = {TF_DOUBLE, "TYPE_FP64"},
    [THAL_TYPE_BYTES] = {TF_STRING, "TYPE_STRING"},
    [THAL_TYPE_BF16] = {TF_BFLOAT16, "TYPE_BF16"},
};

thal_datatype tf_to_datatype(TF_DataType type)
{
    for (size_t i = 0; i < THAL_COUNT(datatypes); i++) {
        if (datatypes[i].type == type % REFERENCE_OFFSET)
            return (thal_datatype)i;
    }
    return THAL_TYPE_INVALID;
}

const char *tf_datatype_name(thal_datatype datatype)
{
    return datatypes[datatype].name;
}

static TF_TString *string_at(void *strings, size_t index)
{
    return (TF_TString *)((char *)strings + index * TF_TSTRING_SIZE);
}

static void free_strings(void *strings, size_t size, void *context)
{
    (void)context;
    for (size_t i = 0; i < size / TF_TSTRING_SIZE; i++)
        tf_shared_api()->StringDealloc(string_at(strings, i));
    free(strings);
}

/* A tensor of `count` empty strings, or NULL. */
static TF_Tensor *new_strings(const tf_model *self, const int64_t *shape, uint32_t rank,
                              size_t count)
{
    void *strings;
    size_t size;
    if (__builtin_mul_overflow(count, (size_t)TF_TSTRING_SIZE, &size) ||
        posix_memalign(&strings, TF_TENSOR_ALIGNMENT, size ? size : 1) != 0)
        return NULL;
    for (size_t i = 0; i < count; i++)
        self->api->StringInit(string_at(strings, i));
    return self->api->NewTensor(TF_STRING, shape, (int)rank, strings, size, free_strings, NULL);
}

thal_status tf_make_text(const tf_model *self, const char *text, TF_Tensor **out_tensor)
{
    *out_tensor = new_strings(self, NULL, 0, 1);
    if (!*out_tensor)
        return tf_fail_memory(self);
    self->api->StringCopy(self->api->TensorData(*out_tensor), text, strlen(text));
    return THAL_OK;
}

static TF_Tensor *copy_strings_in(const tf_model *self, const thal_tensor *input, size_t count)
{
    TF_Tensor *tensor = new_strings(self, input->shape, input->rank, count);
    void *strings = tensor ? self->api->TensorData(tensor) : NULL;
    const char *next = input->data;
    for (size_t i = 0; tensor && i < count; i++) {
        uint32_t length;
        memcpy(&length, next, sizeof length);
        self->api->StringCopy(string_at(strings, i), next + sizeof length, length);
        next += sizeof length + length;
    }
    return tensor;
}

static void release_input(void *data, size_t size, void *buffer)
{
    (void)data, (void)size;
    tf_release_buffer(buffer);
}

/* The protocol has no scalars, so a config declares one with dimensions of 1, and a batch holds one
 * value for each row. These must be equal. If not, the failure makes the server run each request
 * alone. */
static thal_status make_scalar(const tf_model *self, thal_tensor *input, size_t *count)
{
    size_t step = *count ? input->size / *count : 0;
    const char *bytes = input->data;
    if (!step || input->size % *count || memcmp(bytes, bytes + step, input->size - step) != 0)
        return self->host->fail(THAL_INVALID_ARG,
                                "input '%s' is a scalar in the model, but its %zu elements do not "
                                "hold one value; send a request for each value",
                                input->name, *count);
    input->rank = 0;
    input->size = step;
    *count = 1;
    return THAL_OK;
}

/* TensorFlow aborts on a shape whose product overflows, even if a later dimension is 0. */
static thal_status count_elements(const tf_model *self, const thal_tensor *input, size_t *out_count)
{
    int64_t product = 1;
    bool is_empty = false;
    for (uint32_t i = 0; i < input->rank; i++) {
        is_empty |= !input->shape[i];
        if (input->shape[i] && __builtin_mul_overflow(product, input->shape[i], &product))
            return self->host->fail(THAL_INVALID_ARG,
                                    "the dimensions of input '%s' are too large for TensorFlow",
                                    input->name);
    }
    *out_count = is_empty ? 0 : (size_t)product;
    return THAL_OK;
}

thal_status tf_make_input(const tf_model *self, const thal_tensor *input, bool is_scalar,
                          TF_Tensor **out_tensor)
{
    thal_tensor fed = *input;
    size_t count = 0;
    THAL_TRY(count_elements(self, &fed, &count));
    if (is_scalar)
        THAL_TRY(make_scalar(self, &fed, &count));
    TF_DataType type = datatypes[fed.datatype].type;
    if (fed.datatype == THAL_TYPE_BYTES) {
        *out_tensor = copy_strings_in(self, &fed, count);
    } else if (!count) {
        *out_tensor = self->api->AllocateTensor(type, fed.shape, (int)fed.rank, 0);
    } else {
        /* An output or a variable may go on using the bytes. TensorFlow never writes to them. */
        self->host->buffer_retain(fed.buffer);
        *out_tensor = self->api->NewTensor(type, fed.shape, (int)fed.rank, (void *)fed.data,
                                           fed.size, release_input, fed.buffer);
    }
    return *out_tensor ? THAL_OK : tf_fail_memory(self);
}

static thal_status copy_strings_out(const tf_model *self, const TF_Tensor *tensor,
                                    thal_tensor *output)
{
    const tf_api *api = self->api;
    void *strings = api->TensorData(tensor);
    size_t count = (size_t)api->TensorElementCount(tensor);
    for (size_t i = 0; i < count; i++) {
        size_t size = api->StringGetSize(string_at(strings, i));
        if (size > UINT32_MAX)
            return self->host->fail(THAL_INTERNAL, "output '%s' holds a string of over 4 GiB",
                                    output->name);
        output->size += sizeof(uint32_t) + size;
    }
    void *data;
    output->buffer = self->host->buffer_create(output->size, &data);
    if (!output->buffer)
        return tf_fail_memory(self);
    output->data = data;
    char *next = data;
    for (size_t i = 0; i < count; i++) {
        uint32_t length = (uint32_t)api->StringGetSize(string_at(strings, i));
        memcpy(next, &length, sizeof length);
        memcpy(next + sizeof length, api->StringGetDataPointer(string_at(strings, i)), length);
        next += sizeof length + length;
    }
    return THAL_OK;
}

static void release_output(void *tensor)
{
    tf_shared_api()->DeleteTensor(tensor);
}

/* Sets *tensor to NULL if the output's buffer has taken it. In a model with side effects, an
 * output may be a variable that the next run changes in place. */
static thal_status take_numbers(const tf_model *self, TF_Tensor **tensor, thal_tensor *output)
{
    output->size = self->api->TensorElementCount(*tensor) ? self->api->TensorByteSize(*tensor) : 0;
    output->data = self->api->TensorData(*tensor);
    if (output->size > COPY_LIMIT && !self->has_side_effects) {
        output->buffer = self->host->buffer_wrap(release_output, *tensor);
        *tensor = NULL;
    } else {
        void *copy;
        output->buffer = self->host->buffer_create(output->size, &copy);
        if (output->buffer && output->size)
            memcpy(copy, output->data, output->size);
        output->data = copy;
    }
    return output->buffer ? THAL_OK : tf_fail_memory(self);
}

static thal_status read_shape(const tf_model *self, const TF_Tensor *tensor,
                              int64_t shape[THAL_MAX_RANK], thal_tensor *output)
{
    int rank = self->api->NumDims(tensor);
    output->datatype = tf_to_datatype(self->api->TensorType(tensor));
    if (rank > THAL_MAX_RANK || output->datatype == THAL_TYPE_INVALID)
        return self->host->fail(THAL_INTERNAL,
                                "output '%s' has TensorFlow type %u and %d dimensions, which the "
                                "protocol cannot carry",
                                output->name, self->api->TensorType(tensor), rank);
    for (int i = 0; i < rank; i++)
        shape[i] = self->api->Dim(tensor, i);
    output->rank = (uint32_t)rank;
    output->shape = shape;
    return THAL_OK;
}

thal_status tf_give_output(const tf_model *self, thal_batch *batch, const char *name,
                           TF_Tensor *tensor)
{
    int64_t shape[THAL_MAX_RANK];
    thal_tensor output = {.name = name};
    thal_status status = read_shape(self, tensor, shape, &output);
    if (!status)
        status = output.datatype == THAL_TYPE_BYTES ? copy_strings_out(self, tensor, &output)
                                                    : take_numbers(self, &tensor, &output);
    if (!status)
        status = self->host->batch_output(batch, &output);
    self->host->buffer_release(output.buffer);
    self->api->DeleteTensor(tensor);
    return status;
}
