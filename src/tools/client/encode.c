#include "api/kserve/tensor_json.h"
#include "base/number.h"
#include "proto/wire.h"
#include "tools/client/codec.h"

/* Writes a map of parameters in either protocol. */
typedef struct parameter_writer {
    thal_text *text;
    uint32_t field; /* Its number for gRPC, or 0 for JSON. */
    size_t count;
} parameter_writer;

static void add_json_string(thal_text *text, const char *string)
{
    thal_text_add_json_string(text, string, strlen(string));
}

static void put_json(parameter_writer *writer, const thal_parameter *parameter)
{
    thal_text *text = writer->text;
    thal_text_add(text, writer->count++ ? "," : "\"parameters\":{");
    add_json_string(text, parameter->name);
    thal_text_add(text, ":");
    if (parameter->kind == THAL_PARAMETER_BOOL)
        thal_text_add(text, parameter->as.boolean ? "true" : "false");
    else if (parameter->kind == THAL_PARAMETER_INT)
        thal_text_add_i64(text, parameter->as.integer);
    else if (parameter->kind == THAL_PARAMETER_UINT)
        thal_text_add_u64(text, parameter->as.unsigned_integer);
    else if (parameter->kind == THAL_PARAMETER_DOUBLE)
        thal_text_add_double(text, parameter->as.real);
    else
        add_json_string(text, parameter->as.string);
}

static void put_wire(parameter_writer *writer, const thal_parameter *parameter)
{
    thal_text *text = writer->text;
    size_t entry = thal_wire_begin(text, writer->field);
    thal_wire_add_string(text, 1, parameter->name);
    size_t value = thal_wire_begin(text, 2);
    if (parameter->kind == THAL_PARAMETER_BOOL) {
        thal_wire_add_integer(text, 1, parameter->as.boolean);
    } else if (parameter->kind == THAL_PARAMETER_STRING) {
        thal_wire_add_bytes(text, 3, parameter->as.string, strlen(parameter->as.string));
    } else if (parameter->kind == THAL_PARAMETER_DOUBLE) {
        thal_wire_add_varint(text, THAL_WIRE_FIXED64(4));
        thal_text_append(text, &parameter->as.real, sizeof(double));
    } else {
        thal_wire_add_integer(text, parameter->kind == THAL_PARAMETER_INT ? 2 : 5,
                              parameter->as.unsigned_integer);
    }
    thal_wire_end(text, value, 0);
    thal_wire_end(text, entry, 0);
}

static void put(parameter_writer *writer, thal_parameter parameter)
{
    (writer->field ? put_wire : put_json)(writer, &parameter);
}

static void put_bool(parameter_writer *writer, const char *name, bool value)
{
    put(writer, (thal_parameter){name, THAL_PARAMETER_BOOL, {.boolean = value}});
}

static void put_string(parameter_writer *writer, const char *name, const char *value)
{
    put(writer, (thal_parameter){name, THAL_PARAMETER_STRING, {.string = value}});
}

/* Leaves 0 out. */
static void put_count(parameter_writer *writer, const char *name, uint64_t value)
{
    thal_parameter_kind kind = value > INT64_MAX ? THAL_PARAMETER_UINT : THAL_PARAMETER_INT;
    if (value)
        put(writer, (thal_parameter){name, kind, {.unsigned_integer = value}});
}

static void put_slice(parameter_writer *writer, const thal_shm_slice *slice)
{
    put_string(writer, "shared_memory_region", slice->region);
    put(writer, (thal_parameter){"shared_memory_byte_size",
                                 THAL_PARAMETER_INT,
                                 {.unsigned_integer = slice->size}});
    put_count(writer, "shared_memory_offset", slice->offset);
}

/* In JSON, another member must follow. */
static void end_parameters(parameter_writer *writer)
{
    if (writer->count)
        thal_text_add(writer->text, "},");
}

void thal_client_encode_head(const thal_client_options *options, const thal_request_body *request,
                             bool streamed, thal_text *head)
{
    bool grpc = options->protocol == THAL_CLIENT_GRPC;
    const char *id = request->id ? request->id : "";
    thal_text_add(head, grpc ? "" : "{");
    if (grpc) {
        thal_wire_add_string(head, 3, id);
    } else if (id[0]) {
        thal_text_add(head, "\"id\":");
        add_json_string(head, id);
        thal_text_add(head, ",");
    }
    parameter_writer writer = {.text = head, .field = grpc ? 4 : 0};
    for (size_t i = 0; i < request->parameter_count; i++)
        put(&writer, request->parameters[i]);
    put_count(&writer, "priority", request->priority);
    put_count(&writer, "timeout", request->timeout_us);
    put_count(&writer, "sequence_id", request->sequence_id);
    if (request->sequence_name)
        put_string(&writer, "sequence_id", request->sequence_name);
    if (request->sequence_id || request->sequence_name) {
        put_bool(&writer, "sequence_start", request->sequence_flags & THAL_SEQUENCE_START);
        put_bool(&writer, "sequence_end", request->sequence_flags & THAL_SEQUENCE_END);
    }
    if (streamed)
        put_bool(&writer, "triton_enable_empty_final_response", true);
    if (!grpc && !options->json_outputs && !request->output_count)
        put_bool(&writer, "binary_data_output", true);
    end_parameters(&writer);
}

static thal_status add_json_input(thal_text *text, const thal_tensor *input,
                                  const thal_shm_slice *slice, bool as_json)
{
    parameter_writer writer = {.text = text};
    if (slice)
        put_slice(&writer, slice);
    else if (!as_json)
        put_count(&writer, "binary_data_size", input->size);
    end_parameters(&writer);
    thal_text_add(text, "\"name\":");
    add_json_string(text, input->name);
    thal_text_printf(text, ",\"datatype\":\"%s\",\"shape\":[", thal_datatype_name(input->datatype));
    for (size_t i = 0; i < input->rank; i++)
        thal_text_printf(text, "%s%jd", i ? "," : "", (intmax_t)input->shape[i]);
    if (!writer.count) {
        thal_text_add(text, "],\"data\":[");
        THAL_TRY(thal_tensor_write_json(input, text));
    }
    thal_text_add(text, "]}");
    return THAL_OK;
}

static void add_output(parameter_writer writer, const thal_wanted_output *output,
                       const thal_shm_slice *slice, bool binary)
{
    if (slice)
        put_slice(&writer, slice);
    else if (binary)
        put_bool(&writer, "binary_data", true);
    put_count(&writer, "classification", output->class_count);
    end_parameters(&writer);
}

static thal_status encode_json(const thal_client_options *options, const thal_request_body *request,
                               const thal_shm_slice *slices, thal_text *text,
                               size_t *out_binary_size)
{
    thal_text_add(text, "\"inputs\":[");
    for (size_t i = 0; i < request->input_count; i++) {
        thal_text_add(text, i ? ",{" : "{");
        THAL_TRY(add_json_input(text, &request->inputs[i], slices ? &slices[i] : NULL,
                                options->json_inputs));
    }
    for (size_t i = 0; i < request->output_count; i++) {
        thal_text_add(text, i ? ",{" : "],\"outputs\":[{");
        add_output((parameter_writer){.text = text}, &request->outputs[i],
                   slices ? &slices[request->input_count + i] : NULL, !options->json_outputs);
        thal_text_add(text, "\"name\":");
        add_json_string(text, request->outputs[i].name);
        thal_text_add(text, "}");
    }
    thal_text_add(text, "]}");
    size_t json_size = text->size;
    for (size_t i = 0; !slices && !options->json_inputs && i < request->input_count; i++)
        thal_text_append(text, request->inputs[i].data, request->inputs[i].size);
    *out_binary_size = text->size - json_size;
    return THAL_OK;
}

static void add_wire_input(thal_text *text, const thal_tensor *input, const thal_shm_slice *slice)
{
    size_t start = thal_wire_begin(text, 5);
    thal_wire_add_string(text, 1, input->name);
    thal_wire_add_string(text, 2, thal_datatype_name(input->datatype));
    for (size_t i = 0; i < input->rank; i++)
        thal_wire_add_integer(text, 3, (uint64_t)input->shape[i]);
    if (slice)
        put_slice(&(parameter_writer){.text = text, .field = 4}, slice);
    thal_wire_end(text, start, 0);
}

static void encode_wire(const thal_request_body *request, const thal_shm_slice *slices,
                        thal_text *text)
{
    thal_wire_add_string(text, 1, request->model_name);
    if (request->model_version != THAL_LATEST_VERSION) {
        size_t start = thal_wire_begin(text, 2);
        thal_text_add_i64(text, request->model_version);
        thal_wire_end(text, start, 0);
    }
    for (size_t i = 0; i < request->input_count; i++)
        add_wire_input(text, &request->inputs[i], slices ? &slices[i] : NULL);
    for (size_t i = 0; i < request->output_count; i++) {
        size_t start = thal_wire_begin(text, 6);
        thal_wire_add_string(text, 1, request->outputs[i].name);
        add_output((parameter_writer){.text = text, .field = 2}, &request->outputs[i],
                   slices ? &slices[request->input_count + i] : NULL, false);
        thal_wire_end(text, start, 0);
    }
    for (size_t i = 0; !slices && i < request->input_count; i++)
        thal_wire_add_bytes(text, 7, request->inputs[i].data, request->inputs[i].size);
}

thal_status thal_client_encode_tail(const thal_client_options *options,
                                    const thal_request_body *request, const thal_shm_slice *slices,
                                    thal_text *tail, size_t *out_binary_size)
{
    *out_binary_size = 0;
    if (options->protocol == THAL_CLIENT_GRPC)
        encode_wire(request, slices, tail);
    else
        THAL_TRY(encode_json(options, request, slices, tail, out_binary_size));
    return tail->failed ? thal_fail_memory() : THAL_OK;
}

void thal_client_encode_path(const thal_client_options *options, const char *model,
                             const char *version, bool streamed, thal_text *path)
{
    if (options->protocol == THAL_CLIENT_GRPC) {
        thal_text_add(path, THAL_GRPC_SERVICE);
        thal_text_add(path, streamed ? "ModelStreamInfer" : "ModelInfer");
        return;
    }
    thal_add_model_path(path, model, version);
    thal_text_add(path, "/infer");
}
