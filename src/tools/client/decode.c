#include "api/grpc/codec.h"
#include "base/checked.h"
#include "request/parameter.h"
#include "tools/client/codec.h"

enum {
    MAX_JSON_SIZE = 64 << 20,
};

static thal_status fail_reply(const char *problem)
{
    return thal_fail(THAL_INTERNAL, "the server's reply %s", problem);
}

static thal_status begin(size_t output_count, thal_view model, thal_view version,
                         thal_response **out_response)
{
    if (output_count > THAL_MAX_TENSORS)
        return fail_reply("has too many outputs");
    thal_response *response = *out_response = thal_response_create(output_count);
    if (!response)
        return thal_fail_memory();
    uint64_t number;
    response->model_version =
        thal_parse_u64(version.data, version.size, &number) ? (int64_t)number : THAL_LATEST_VERSION;
    response->model_name = thal_arena_copy(&response->arena, model.data, model.size);
    return response->model_name ? THAL_OK : thal_fail_memory();
}

/* The caller fills *out_shape. */
static thal_status add_output(thal_response *response, thal_view name, thal_view datatype,
                              size_t rank, thal_tensor **out_output, int64_t **out_shape)
{
    *out_shape = THAL_ARENA_NEW(&response->arena, int64_t, THAL_MAX_RANK);
    *out_output = &response->body.outputs[response->body.output_count++];
    **out_output = (thal_tensor){.name = thal_arena_copy(&response->arena, name.data, name.size),
                                 .datatype = thal_datatype_parse(datatype.data, datatype.size),
                                 .rank = (uint32_t)rank,
                                 .shape = *out_shape};
    if (!*out_shape || !(*out_output)->name)
        return thal_fail_memory();
    if (rank > THAL_MAX_RANK || (*out_output)->datatype == THAL_TYPE_INVALID)
        return fail_reply("has an output of an unknown datatype, or of too many dimensions");
    return THAL_OK;
}

static thal_status fill(thal_tensor *output, const void *bytes, size_t size)
{
    void *data = thal_tensor_allocate(output, size);
    if (!data)
        return thal_fail_memory();
    if (size)
        memcpy(data, bytes, size);
    return thal_tensor_check(output, "output");
}

static thal_status add_parameter(thal_response *response, const thal_parameter *parameter)
{
    return thal_parameters_add(&response->arena, &response->body.parameters,
                               &response->body.parameter_count, parameter);
}

static thal_view string_member(const thal_json *object, const char *key)
{
    const thal_json *value = thal_json_member(object, key);
    return value && value->kind == THAL_JSON_STRING ? (thal_view){value->as.string, value->size}
                                                    : (thal_view){"", 0};
}

static thal_status read_json_data(thal_tensor *output, const thal_json *item, thal_view *binary)
{
    const thal_json *size_value =
        thal_json_member(thal_json_member(item, "parameters"), "binary_data_size");
    if (size_value) {
        uint64_t size;
        if (!thal_json_to_u64(size_value, &size) || size > binary->size)
            return fail_reply("has less binary data than it says");
        const char *start = binary->data;
        *binary = (thal_view){start + size, binary->size - size};
        return fill(output, start, size);
    }
    const thal_json *data = thal_json_member(item, "data");
    thal_text bytes = {0};
    thal_status status = data ? thal_add_json_elements(&bytes, output->datatype, data) : THAL_OK;
    if (!status)
        status = fill(output, bytes.data, bytes.size);
    thal_text_deinit(&bytes);
    return status;
}

static thal_status read_json_output(thal_response *response, const thal_json *item,
                                    thal_view *binary)
{
    const thal_json *dimensions = thal_json_member(item, "shape");
    if (!dimensions || dimensions->kind != THAL_JSON_ARRAY)
        return fail_reply("has an output without a shape");
    thal_tensor *output;
    int64_t *shape;
    THAL_TRY(add_output(response, string_member(item, "name"), string_member(item, "datatype"),
                        dimensions->size, &output, &shape));
    for (size_t i = 0; i < dimensions->size; i++) {
        const thal_json *dimension = &dimensions->as.items[i];
        shape[i] = dimension->kind == THAL_JSON_INT ? dimension->as.integer : -1;
    }
    return read_json_data(output, item, binary);
}

static thal_status read_json_parameter(thal_response *response, const thal_json *value)
{
    thal_parameter parameter = {.name = value->key};
    if (value->kind == THAL_JSON_BOOL) {
        parameter.as.boolean = value->as.boolean;
    } else if (value->kind == THAL_JSON_STRING) {
        parameter.kind = THAL_PARAMETER_STRING;
        parameter.as.string = value->as.string;
    } else if (value->kind == THAL_JSON_DOUBLE) {
        parameter.kind = THAL_PARAMETER_DOUBLE;
        parameter.as.real = value->as.real;
    } else if (value->kind == THAL_JSON_INT || value->kind == THAL_JSON_UINT) {
        parameter.kind = value->kind == THAL_JSON_INT ? THAL_PARAMETER_INT : THAL_PARAMETER_UINT;
        parameter.as.integer = value->as.integer;
    } else {
        return THAL_OK;
    }
    return add_parameter(response, &parameter);
}

static thal_status read_json(thal_arena *arena, thal_view reply, size_t json_size,
                             thal_response **out_response)
{
    if (json_size > MAX_JSON_SIZE)
        return fail_reply("has over 64 MiB of JSON; ask for binary outputs, or use gRPC");
    const thal_json *root;
    THAL_TRY(thal_status_prefix(thal_json_parse(arena, reply.data, json_size, &root),
                                "the server's reply"));
    const thal_json *outputs = thal_json_member(root, "outputs");
    const thal_json *parameters = thal_json_member(root, "parameters");
    size_t count = outputs && outputs->kind == THAL_JSON_ARRAY ? outputs->size : 0;
    THAL_TRY(begin(count, string_member(root, "model_name"), string_member(root, "model_version"),
                   out_response));
    thal_view binary = {reply.data + json_size, reply.size - json_size};
    for (size_t i = 0; i < count; i++)
        THAL_TRY(read_json_output(*out_response, &outputs->as.items[i], &binary));
    for (size_t i = 0; parameters && parameters->kind == THAL_JSON_OBJECT && i < parameters->size;
         i++)
        THAL_TRY(read_json_parameter(*out_response, &parameters->as.items[i]));
    return THAL_OK;
}

/* An output's typed contents are laid out as an input's. */
static thal_status read_contents(thal_tensor *output, thal_pb item)
{
    thal_view message;
    THAL_TRY(thal_pb_encode(item, &message));
    thal_budget budget = {.limit = THAL_MAX_REPLY_SIZE};
    thal_tensor typed = *output;
    thal_status status = thal_grpc_decode_contents(message, &budget, &typed);
    if (!status)
        status = fill(output, typed.data, typed.size);
    thal_tensors_release(&typed, 1);
    return status;
}

static thal_status read_wire_output(thal_response *response, thal_pb message, size_t index)
{
    thal_pb item = thal_pb_child_at(message, "outputs", index);
    thal_tensor *output;
    int64_t *shape;
    THAL_TRY(add_output(response, thal_pb_view(item, "name"), thal_pb_view(item, "datatype"),
                        thal_pb_count(item, "shape"), &output, &shape));
    for (size_t i = 0; i < output->rank; i++)
        shape[i] = thal_pb_int_at(item, "shape", i);
    if (index >= thal_pb_count(message, "raw_output_contents"))
        return read_contents(output, item);
    thal_view bytes = thal_pb_view_at(message, "raw_output_contents", index);
    return fill(output, bytes.data, bytes.size);
}

static thal_parameter wire_parameter(const char *name, thal_pb value)
{
    if (thal_pb_has(value, "string_param"))
        return (thal_parameter){
            name, THAL_PARAMETER_STRING, {.string = thal_pb_string(value, "string_param")}};
    if (thal_pb_has(value, "double_param"))
        return (thal_parameter){
            name, THAL_PARAMETER_DOUBLE, {.real = thal_pb_double(value, "double_param")}};
    if (thal_pb_has(value, "int64_param"))
        return (thal_parameter){
            name, THAL_PARAMETER_INT, {.integer = thal_pb_int(value, "int64_param")}};
    if (thal_pb_has(value, "uint64_param"))
        return (thal_parameter){
            name, THAL_PARAMETER_UINT, {.integer = thal_pb_int(value, "uint64_param")}};
    return (thal_parameter){
        name, THAL_PARAMETER_BOOL, {.boolean = thal_pb_int(value, "bool_param")}};
}

static thal_status read_wire(thal_pb_store *store, thal_view reply, thal_response **out_response)
{
    thal_pb message = thal_pb_create(store, "inference.ModelInferResponse");
    THAL_TRY(thal_pb_decode(message, reply.data, reply.size, true));
    size_t count = thal_pb_count(message, "outputs");
    THAL_TRY(begin(count, thal_pb_view(message, "model_name"),
                   thal_pb_view(message, "model_version"), out_response));
    for (size_t i = 0; i < count; i++)
        THAL_TRY(read_wire_output(*out_response, message, i));
    for (thal_pb_entry entry = {0}; thal_pb_next(message, "parameters", &entry);) {
        thal_parameter parameter = wire_parameter(thal_pb_keep(message, entry.key), entry.child);
        THAL_TRY(add_parameter(*out_response, &parameter));
    }
    return store->failed ? thal_fail_memory() : THAL_OK;
}

thal_status thal_client_decode(const thal_connection *connection, thal_pb_store *store,
                               thal_response **out_response)
{
    *out_response = NULL;
    if (connection->endpoint->options.protocol == THAL_CLIENT_GRPC)
        return read_wire(store, connection->reply, out_response);
    thal_arena arena = {0};
    thal_status status =
        read_json(&arena, connection->reply, connection->reply_json_size, out_response);
    thal_arena_deinit(&arena);
    return status;
}
