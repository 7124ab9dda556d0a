#include "wire.h"

#include "base/checked.h"
#include "protocol.h"

static void write_data(thal_text *out, python_memory *memory, const thal_tensor *tensor)
{
    if (tensor->size <= LARGEST_INLINE_TENSOR) {
        marshal_bytes(out, tensor->data, tensor->size);
        return;
    }
    size_t block;
    uint64_t offset;
    if (out->failed || memory_put(memory, tensor->data, tensor->size, &block, &offset) != 0) {
        out->failed = true;
        return;
    }
    marshal_tuple(out, 3);
    marshal_uint(out, offset);
    marshal_uint(out, tensor->size);
    marshal_uint(out, block);
}

/* `order` may be NULL. */
static void write_tensors(thal_text *out, python_memory *memory, const thal_tensor *tensors,
                          size_t count, const size_t *order)
{
    marshal_tuple(out, count);
    for (size_t place = 0; place < count; place++) {
        const thal_tensor *tensor = &tensors[order ? order[place] : place];
        marshal_tuple(out, 4);
        marshal_string(out, tensor->name);
        marshal_int(out, tensor->datatype);
        marshal_tuple(out, tensor->rank);
        for (uint32_t i = 0; i < tensor->rank; i++)
            marshal_int(out, tensor->shape[i]);
        write_data(out, memory, tensor);
    }
}

static void write_parameters(thal_text *out, const thal_parameter *parameters, size_t count)
{
    marshal_tuple(out, count);
    for (const thal_parameter *parameter = parameters; count--; parameter++) {
        marshal_tuple(out, 2);
        marshal_string(out, parameter->name);
        switch (parameter->kind) {
        case THAL_PARAMETER_BOOL:
            marshal_bool(out, parameter->as.boolean);
            break;
        case THAL_PARAMETER_INT:
            marshal_int(out, parameter->as.integer);
            break;
        case THAL_PARAMETER_UINT:
            marshal_uint(out, parameter->as.unsigned_integer);
            break;
        case THAL_PARAMETER_DOUBLE:
            marshal_double(out, parameter->as.real);
            break;
        case THAL_PARAMETER_STRING:
            marshal_string(out, parameter->as.string);
            break;
        }
    }
}

static void write_trace(thal_text *out, const thal_request_body *body)
{
    if (!body->trace_id) {
        marshal_none(out);
        return;
    }
    marshal_tuple(out, 2);
    marshal_uint(out, body->trace_id);
    marshal_string(out, body->trace_context);
}

void wire_write_request(thal_text *out, python_memory *memory, uint32_t slot,
                        const thal_request_body *body)
{
    marshal_tuple(out, 9);
    marshal_uint(out, slot);
    marshal_string(out, body->id);
    write_tensors(out, memory, body->inputs, body->input_count, body->input_order);
    marshal_tuple(out, body->output_count);
    for (size_t i = 0; i < body->output_count; i++)
        marshal_string(out, body->outputs[i].name);
    write_parameters(out, body->parameters, body->parameter_count);
    if (body->sequence_name)
        marshal_string(out, body->sequence_name);
    else
        marshal_uint(out, body->sequence_id);
    marshal_uint(out, body->sequence_flags);
    marshal_uint(out, body->timeout_us);
    write_trace(out, body);
}

void wire_write_error(thal_text *out, const thal_host *host, thal_status error)
{
    if (!error) {
        marshal_none(out);
        return;
    }
    marshal_tuple(out, 2);
    marshal_int(out, host->status_code(error));
    marshal_string(out, host->status_message(error));
}

void wire_write_response(thal_text *out, python_memory *memory, const thal_host *host,
                         const thal_response_body *body)
{
    marshal_tuple(out, 3);
    wire_write_error(out, host, body->error);
    write_tensors(out, memory, body->outputs, body->output_count, NULL);
    write_parameters(out, body->parameters, body->parameter_count);
}

static void *allocate_data(wire_reader *reader, size_t size, thal_tensor *tensor)
{
    if (reader->in.failed)
        return NULL;
    thal_buffer **buffers = thal_arena_grow(reader->in.arena, reader->buffers, reader->buffer_count,
                                            sizeof(thal_buffer *));
    void *data = NULL;
    tensor->buffer = buffers ? reader->host->buffer_create(size, &data) : NULL;
    if (!tensor->buffer) {
        reader->short_of_memory = true;
        return NULL;
    }
    buffers[reader->buffer_count++] = tensor->buffer;
    reader->buffers = buffers;
    tensor->data = data;
    tensor->size = size;
    return data;
}

static void read_data(wire_reader *reader, thal_tensor *tensor)
{
    marshal_reader *in = &reader->in;
    if (marshal_peek(in) == MARSHAL_BYTES) {
        size_t size;
        const char *bytes = marshal_read_bytes(in, &size);
        void *data = allocate_data(reader, size, tensor);
        if (data)
            memcpy(data, bytes, size);
        return;
    }
    marshal_expect(in, 2);
    uint64_t offset = marshal_read_uint(in);
    uint64_t size = marshal_read_uint(in);
    in->failed = in->failed || !reader->memory || !memory_holds(reader->memory, offset, size);
    if (in->failed)
        return;
    reader->extent = THAL_MAX(reader->extent, offset + size);
    void *data = allocate_data(reader, size, tensor);
    if (data)
        in->failed = !memory_get(reader->memory, offset, data, size);
}

static thal_datatype read_datatype(marshal_reader *in)
{
    uint64_t datatype = marshal_read_uint(in);
    return datatype <= THAL_TYPE_BF16 ? (thal_datatype)datatype : THAL_TYPE_INVALID;
}

static const int64_t *read_shape(marshal_reader *in, size_t *out_rank)
{
    int64_t *shape = marshal_read_array(in, sizeof *shape, out_rank);
    for (size_t dim = 0; dim < *out_rank; dim++)
        shape[dim] = marshal_read_int(in);
    return shape;
}

thal_tensor *wire_read_tensors(wire_reader *reader, size_t *out_count)
{
    marshal_reader *in = &reader->in;
    thal_tensor *tensors = marshal_read_array(in, sizeof *tensors, out_count);
    for (size_t i = 0; i < *out_count && !in->failed; i++) {
        size_t rank;
        marshal_expect(in, 4);
        tensors[i].name = marshal_read_string(in);
        tensors[i].datatype = read_datatype(in);
        tensors[i].shape = read_shape(in, &rank);
        tensors[i].rank = (uint32_t)rank;
        read_data(reader, &tensors[i]);
    }
    return tensors;
}

const thal_tensor_spec *wire_read_specs(marshal_reader *in, size_t *out_count)
{
    thal_tensor_spec *specs = marshal_read_array(in, sizeof *specs, out_count);
    for (size_t i = 0; i < *out_count && !in->failed; i++) {
        size_t rank = 0;
        marshal_expect(in, 4);
        specs[i].name = marshal_read_string(in);
        specs[i].datatype = read_datatype(in);
        specs[i].shape = marshal_skip_none(in) ? NULL : read_shape(in, &rank);
        specs[i].rank = specs[i].shape && rank <= THAL_MAX_RANK ? (int32_t)rank : -1;
        specs[i].optional = marshal_read_bool(in);
    }
    return specs;
}

static void read_parameter(marshal_reader *in, thal_parameter *parameter)
{
    marshal_expect(in, 2);
    parameter->name = marshal_read_string(in);
    bool negative;
    switch (marshal_peek(in)) {
    case MARSHAL_BOOL:
        parameter->kind = THAL_PARAMETER_BOOL;
        parameter->as.boolean = marshal_read_bool(in);
        break;
    case MARSHAL_INT:
        parameter->as.unsigned_integer = marshal_read_wide(in, &negative);
        parameter->kind = negative || parameter->as.unsigned_integer <= INT64_MAX
                              ? THAL_PARAMETER_INT
                              : THAL_PARAMETER_UINT;
        break;
    case MARSHAL_DOUBLE:
        parameter->kind = THAL_PARAMETER_DOUBLE;
        parameter->as.real = marshal_read_double(in);
        break;
    default:
        parameter->kind = THAL_PARAMETER_STRING;
        parameter->as.string = marshal_read_string(in);
    }
}

static thal_parameter *read_parameters(marshal_reader *in, size_t *out_count)
{
    thal_parameter *parameters = marshal_read_array(in, sizeof *parameters, out_count);
    for (size_t i = 0; i < *out_count && !in->failed; i++)
        read_parameter(in, &parameters[i]);
    return parameters;
}

void wire_read_request(wire_reader *reader, thal_request_body *out_body)
{
    marshal_reader *in = &reader->in;
    *out_body = (thal_request_body){0};
    marshal_expect(in, 10);
    out_body->model_name = marshal_read_string(in);
    out_body->model_version = marshal_read_int(in);
    out_body->id = marshal_read_string(in);
    out_body->inputs = wire_read_tensors(reader, &out_body->input_count);
    out_body->outputs = marshal_read_array(in, sizeof *out_body->outputs, &out_body->output_count);
    for (size_t i = 0; i < out_body->output_count && !in->failed; i++)
        out_body->outputs[i].name = marshal_read_string(in);
    out_body->parameters = read_parameters(in, &out_body->parameter_count);
    if (marshal_peek(in) == MARSHAL_STRING)
        out_body->sequence_name = marshal_read_string(in);
    else
        out_body->sequence_id = marshal_read_uint(in);
    out_body->sequence_flags = (uint32_t)marshal_read_uint(in);
    out_body->timeout_us = marshal_read_uint(in);
    out_body->trace_id = marshal_read_uint(in);
}

void wire_read_response(wire_reader *reader, wire_response *out_response)
{
    marshal_reader *in = &reader->in;
    *out_response = (wire_response){0};
    marshal_expect(in, 3);
    if (!marshal_skip_none(in)) {
        marshal_expect(in, 2);
        uint64_t code = marshal_read_uint(in);
        out_response->code = code && code <= THAL_CANCELLED ? (int)code : THAL_INTERNAL;
        out_response->message = marshal_read_string(in);
    }
    thal_response_body *body = &out_response->body;
    body->outputs = wire_read_tensors(reader, &body->output_count);
    body->parameters = read_parameters(in, &body->parameter_count);
}

void wire_reader_finish(wire_reader *reader)
{
    for (size_t i = 0; i < reader->buffer_count; i++)
        reader->host->buffer_release(reader->buffers[i]);
}
