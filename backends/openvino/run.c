/* Runs one batch. Inputs are lent to OpenVINO; outputs are copied, since it reuses their memory. */
#include "network.h"

#include "common/settings.h"

#include <inttypes.h>
#include <string.h>

static thal_status fill_padded(const openvino_network *self, const thal_tensor *input,
                               const ov_tensor_t *tensor)
{
    size_t size;
    void *data;
    THAL_TRY(OPENVINO_CALL(self, ov_tensor_get_byte_size, tensor, &size));
    if (!size)
        return THAL_OK;
    THAL_TRY(OPENVINO_CALL(self, ov_tensor_data, tensor, &data));
    if (input->size)
        memcpy(data, input->data, input->size);
    memset((char *)data + input->size, 0, size - input->size);
    return THAL_OK;
}

static thal_status set_input(const openvino_runner *runner, const thal_tensor *input,
                             size_t *cursor)
{
    const openvino_network *self = runner->network;
    int64_t dims[THAL_MAX_RANK] = {0};
    if (input->rank)
        memcpy(dims, input->shape, input->rank * sizeof *dims);
    bool is_short = dims[0] < self->fixed_rows;
    if (is_short && !self->pads)
        return self->host->fail(THAL_INVALID_ARG,
                                "with SKIP_OV_DYNAMIC_BATCHSIZE the model takes batches of exactly "
                                "%" PRId64 " rows, not %" PRId64 "; set ENABLE_BATCH_PADDING",
                                self->fixed_rows, dims[0]);
    if (is_short)
        dims[0] = self->fixed_rows;

    ov_element_type_e type = openvino_from_datatype(input->datatype);
    ov_shape_t shape = {input->rank, dims};
    ov_tensor_t *tensor;
    THAL_TRY(is_short || !input->size ? OPENVINO_CALL(self, ov_tensor_create, type, shape, &tensor)
                                      : OPENVINO_CALL(self, ov_tensor_create_from_host_ptr, type,
                                                      shape, (void *)input->data, &tensor));
    size_t index =
        thal_spec_index(self->signature.inputs, self->signature.input_count, input->name, cursor);
    thal_status status = is_short ? fill_padded(self, input, tensor) : THAL_OK;
    if (!status)
        status = openvino_check(
            self,
            self->api.ov_infer_request_set_input_tensor_by_index(runner->request, index, tensor),
            THAL_INVALID_ARG, "OpenVINO refuses an input");
    self->api.ov_tensor_free(tensor);
    return status;
}

/* Gives the tensor, less the padding that follows its first `rows`. */
static thal_status copy_output(const openvino_network *self, thal_batch *batch,
                               const thal_tensor_spec *spec, const ov_tensor_t *tensor,
                               ov_shape_t shape, int64_t rows)
{
    if (shape.rank > THAL_MAX_RANK)
        return self->host->fail(THAL_INTERNAL, "output '%s' has more than %d dimensions",
                                spec->name, THAL_MAX_RANK);
    thal_tensor output = {.name = spec->name,
                          .datatype = spec->datatype,
                          .rank = (uint32_t)shape.rank,
                          .shape = shape.dims};
    THAL_TRY(OPENVINO_CALL(self, ov_tensor_get_byte_size, tensor, &output.size));
    if (self->fixed_rows && shape.rank && shape.dims[0] == self->fixed_rows) {
        output.size = output.size / (size_t)self->fixed_rows * (size_t)rows;
        shape.dims[0] = rows;
    }
    if (output.size) {
        void *data;
        void *copy;
        THAL_TRY(OPENVINO_CALL(self, ov_tensor_data, tensor, &data));
        output.buffer = self->host->buffer_create(output.size, &copy);
        if (!output.buffer)
            return openvino_fail_memory(self);
        output.data = memcpy(copy, data, output.size);
    }
    thal_status status = self->host->batch_output(batch, &output);
    self->host->buffer_release(output.buffer);
    return status;
}

static thal_status give_output(const openvino_runner *runner, thal_batch *batch, const char *name,
                               int64_t rows, size_t *cursor)
{
    const openvino_network *self = runner->network;
    size_t index =
        thal_spec_index(self->signature.outputs, self->signature.output_count, name, cursor);
    ov_tensor_t *tensor;
    THAL_TRY(OPENVINO_CALL(self, ov_infer_request_get_output_tensor_by_index, runner->request,
                           index, &tensor));
    ov_shape_t shape = {0};
    /* OpenVINO reports INVALID_C_PARAM for a scalar, whose shape then stays empty. */
    ov_status_e result = self->api.ov_tensor_get_shape(tensor, &shape);
    thal_status status = result == OPENVINO_INVALID_C_PARAM
                             ? THAL_OK
                             : openvino_check(self, result, THAL_INTERNAL, "OpenVINO error");
    if (!status)
        status = copy_output(self, batch, &self->signature.outputs[index], tensor, shape, rows);
    self->api.ov_shape_free(&shape);
    self->api.ov_tensor_free(tensor);
    return status;
}

thal_status openvino_infer(openvino_runner *runner, thal_batch *batch, const thal_run *tensors)
{
    const openvino_network *self = runner->network;
    /* An input that is left out would be read from the previous batch's memory. */
    if (tensors->input_count != self->signature.input_count)
        return self->host->fail(THAL_INVALID_ARG,
                                "an OpenVINO model needs all of its %zu inputs, but %zu were sent",
                                self->signature.input_count, tensors->input_count);
    int64_t rows = self->fixed_rows;
    for (size_t i = 0, cursor = 0; i < tensors->input_count; i++) {
        const thal_tensor *input = &tensors->inputs[i];
        THAL_TRY(openvino_check_range(self, input));
        THAL_TRY(set_input(runner, input, &cursor));
        if (input->rank && input->shape[0] < rows)
            rows = input->shape[0];
    }
    thal_status status = OPENVINO_CALL(self, ov_infer_request_infer, runner->request);
    runner->has_failed = status != THAL_OK;
    THAL_TRY(status);
    for (size_t i = 0, cursor = 0; i < tensors->output_count; i++)
        THAL_TRY(give_output(runner, batch, tensors->output_names[i], rows, &cursor));
    return THAL_OK;
}
