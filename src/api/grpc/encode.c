/* Writes inference responses. Outputs are always raw, and their data stays where the model put it:
 * the text ends with the tag and length of each, between which the data is spliced. */
#include "api/grpc/codec.h"

#include "api/grpc/fields.h"
#include "proto/wire.h"

static void add_parameter(thal_text *text, const thal_parameter *parameter)
{
    size_t entry = thal_wire_begin(text, THAL_FIELD_PARAMETERS);
    thal_wire_add_utf8(text, THAL_FIELD_KEY, parameter->name);
    size_t value = thal_wire_begin(text, THAL_FIELD_VALUE);
    switch (parameter->kind) {
    case THAL_PARAMETER_BOOL:
        thal_wire_add_integer(text, THAL_FIELD_BOOL_PARAM, parameter->as.boolean);
        break;
    case THAL_PARAMETER_INT:
        thal_wire_add_integer(text, THAL_FIELD_INT64_PARAM, (uint64_t)parameter->as.integer);
        break;
    case THAL_PARAMETER_UINT:
        thal_wire_add_integer(text, THAL_FIELD_UINT64_PARAM, parameter->as.unsigned_integer);
        break;
    case THAL_PARAMETER_DOUBLE:
        thal_wire_add_varint(text, THAL_WIRE_FIXED64(THAL_FIELD_DOUBLE_PARAM));
        thal_text_append(text, &parameter->as.real, sizeof parameter->as.real);
        break;
    case THAL_PARAMETER_STRING:
        thal_wire_add_utf8(text, THAL_FIELD_STRING_PARAM, parameter->as.string);
        break;
    }
    thal_wire_end(text, value, 0);
    thal_wire_end(text, entry, 0);
}

static void add_output(thal_text *text, const thal_tensor *output)
{
    size_t tensor = thal_wire_begin(text, THAL_FIELD_RESPONSE_OUTPUTS);
    thal_wire_add_utf8(text, THAL_FIELD_TENSOR_NAME, output->name);
    thal_wire_add_string(text, THAL_FIELD_TENSOR_DATATYPE, thal_datatype_name(output->datatype));
    if (output->rank) {
        size_t shape = thal_wire_begin(text, THAL_FIELD_TENSOR_SHAPE);
        for (size_t i = 0; i < output->rank; i++)
            thal_wire_add_varint(text, (uint64_t)output->shape[i]);
        thal_wire_end(text, shape, 0);
    }
    thal_wire_end(text, tensor, 0);
}

/* Returns the size of the data that is left out. */
static size_t add_response(thal_text *text, const thal_grpc_answer *answer,
                           const thal_response_body *body)
{
    if (answer->from_model)
        thal_wire_add_utf8(text, THAL_FIELD_MODEL_NAME, answer->model_name);
    if (answer->from_model && answer->response && !answer->error) {
        size_t version = thal_wire_begin(text, THAL_FIELD_MODEL_VERSION);
        thal_text_add_i64(text, answer->model_version);
        thal_wire_end(text, version, 0);
    }
    thal_wire_add_string(text, THAL_FIELD_ID, answer->id);
    for (size_t i = 0; i < body->parameter_count; i++)
        add_parameter(text, &body->parameters[i]);
    if (answer->streamed && answer->from_model)
        add_parameter(text, &(thal_parameter){.name = "triton_final_response",
                                              .kind = THAL_PARAMETER_BOOL,
                                              .as.boolean = answer->final});
    for (size_t i = 0; i < body->output_count; i++)
        add_output(text, &body->outputs[i]);
    size_t data_size = 0;
    for (size_t i = 0; i < body->output_count; i++) {
        thal_wire_add_varint(text, THAL_WIRE_BYTES(THAL_FIELD_RESPONSE_RAW));
        thal_wire_add_varint(text, body->outputs[i].size);
        data_size += body->outputs[i].size;
    }
    return data_size;
}

static size_t raw_header_size(const thal_tensor *output)
{
    return 1 + thal_wire_varint_size(output->size);
}

static size_t list_pieces(const thal_text *text, const thal_response_body *body, uv_buf_t *pieces)
{
    size_t end = text->size;
    for (size_t i = 0; i < body->output_count; i++)
        end -= raw_header_size(&body->outputs[i]);
    size_t start = 0;
    size_t count = 0;
    for (size_t i = 0; i < body->output_count; i++) {
        const thal_tensor *output = &body->outputs[i];
        end += raw_header_size(output);
        pieces[count++] = (uv_buf_t){.base = text->data + start, .len = end - start};
        if (output->size)
            pieces[count++] = (uv_buf_t){.base = (char *)output->data, .len = output->size};
        start = end;
    }
    return count;
}

thal_status thal_grpc_encode_infer(const thal_grpc_answer *answer, thal_text *text,
                                   uv_buf_t **out_pieces, size_t *out_count)
{
    static const thal_response_body nothing;
    const thal_response_body *body = answer->response ? &answer->response->body : &nothing;
    *out_count = 0;
    if (answer->error) /* Clients read an empty error message as success. */
        thal_wire_add_utf8(text, THAL_FIELD_ERROR_MESSAGE,
                           *answer->error ? answer->error : "unknown error");
    size_t start = answer->streamed ? thal_wire_begin(text, THAL_FIELD_INFER_RESPONSE) : 0;
    size_t data_size = add_response(text, answer, body);
    if (answer->streamed)
        thal_wire_end(text, start, data_size);
    if (text->failed)
        return thal_fail_memory();
    if (text->size + data_size > INT32_MAX)
        return thal_fail(THAL_INVALID_ARG,
                         "the response has %zu bytes, but a gRPC message holds at most %d; send a "
                         "smaller batch, ask for fewer outputs or use HTTP",
                         text->size + data_size, INT32_MAX);
    if (!answer->response || !data_size)
        return THAL_OK;
    *out_pieces = THAL_ARENA_NEW(&answer->response->arena, uv_buf_t, 2 * body->output_count);
    if (!*out_pieces)
        return thal_fail_memory();
    *out_count = list_pieces(text, body, *out_pieces);
    return THAL_OK;
}
