/* Reads a ModelInferRequest. Fields may come in any order, so a first pass takes the names and the
 * id, which errors need, and a second the tensors and parameters. */
#include "api/grpc/codec.h"

#include "api/grpc/fields.h"
#include "base/checked.h"
#include "base/offload.h"
#include "base/utf8.h"
#include "proto/wire.h"
#include "request/placement.h"
#include "service/service.h"

#include <inttypes.h>

enum {
    MAX_NAME_SIZE = 64 << 10,
};

typedef struct decoder {
    const thal_grpc_message *message;
    thal_budget *budget;
    thal_request *request;
    size_t input_count;
    size_t raw_count;
    size_t shared_count;  /* The inputs so far that are in shared memory, and have no raw entry. */
    thal_wire_reader raw; /* Walks the raw contents in step with the inputs. */
    bool wants_empty_final;
} decoder;

bool thal_grpc_is_slow_to_decode(thal_view message)
{
    size_t raw_size = 0;
    thal_wire_reader reader = {.rest = message};
    while (thal_should_offload(THAL_WORK_PROTOBUF, message.size) && thal_wire_next(&reader)) {
        if (reader.tag == THAL_WIRE_BYTES(THAL_FIELD_REQUEST_RAW))
            raw_size += reader.bytes.size;
        if (thal_should_offload(THAL_WORK_PROTOBUF, message.size - reader.rest.size - raw_size))
            return true;
    }
    return false;
}

static thal_status check_form(const thal_wire_reader *reader)
{
    if (!reader->malformed)
        return THAL_OK;
    return thal_fail(THAL_INVALID_ARG, "the message is not a valid inference.ModelInferRequest; "
                                       "generate the client from grpc_service.proto");
}

static thal_status check_string(thal_view text, const char *what)
{
    if (thal_utf8_valid_prefix(text.data, text.size) == text.size &&
        !memchr(text.data, '\0', text.size))
        return THAL_OK;
    return thal_fail(THAL_INVALID_ARG, "%s must be UTF-8 text without a NUL character", what);
}

static thal_status check_name(thal_view name, const char *what)
{
    if (name.size > MAX_NAME_SIZE)
        return thal_fail(THAL_INVALID_ARG, "%s has %zu bytes, but at most %d are allowed", what,
                         name.size, MAX_NAME_SIZE);
    return check_string(name, what);
}

static thal_status copy_name(thal_arena *arena, thal_view name, const char *what,
                             const char **out_name)
{
    THAL_TRY(check_name(name, what));
    const char *copy = thal_arena_copy(arena, name.data, name.size);
    if (!copy)
        return thal_fail_memory();
    *out_name = copy;
    return THAL_OK;
}

/* A parameter as it lies in the message. A string's value is in `text`. */
typedef struct entry {
    thal_view name;
    bool has_value;
    thal_parameter parameter;
    thal_view text;
} entry;

static thal_status read_value(thal_view message, entry *self)
{
    thal_parameter *parameter = &self->parameter;
    thal_wire_reader reader = {.rest = message};
    while (thal_wire_next(&reader)) {
        switch (reader.tag) {
        case THAL_WIRE_VARINT(THAL_FIELD_BOOL_PARAM):
            parameter->kind = THAL_PARAMETER_BOOL;
            parameter->as.boolean = reader.value != 0;
            break;
        case THAL_WIRE_VARINT(THAL_FIELD_INT64_PARAM):
            parameter->kind = THAL_PARAMETER_INT;
            parameter->as.integer = (int64_t)reader.value;
            break;
        case THAL_WIRE_VARINT(THAL_FIELD_UINT64_PARAM):
            parameter->kind = THAL_PARAMETER_UINT;
            parameter->as.unsigned_integer = reader.value;
            break;
        case THAL_WIRE_FIXED64(THAL_FIELD_DOUBLE_PARAM):
            parameter->kind = THAL_PARAMETER_DOUBLE;
            memcpy(&parameter->as.real, reader.bytes.data, sizeof parameter->as.real);
            break;
        case THAL_WIRE_BYTES(THAL_FIELD_STRING_PARAM):
            parameter->kind = THAL_PARAMETER_STRING;
            self->text = reader.bytes;
            break;
        default:
            continue;
        }
        self->has_value = true;
    }
    return check_form(&reader);
}

static thal_status read_entry(thal_view message, entry *out_entry)
{
    *out_entry = (entry){.name = {"", 0}, .text = {"", 0}};
    thal_wire_reader reader = {.rest = message};
    while (thal_wire_next(&reader)) {
        if (reader.tag == THAL_WIRE_BYTES(THAL_FIELD_KEY))
            out_entry->name = reader.bytes;
        else if (reader.tag == THAL_WIRE_BYTES(THAL_FIELD_VALUE))
            THAL_TRY(read_value(reader.bytes, out_entry));
    }
    THAL_TRY(check_form(&reader));
    return check_name(out_entry->name, "a parameter's name");
}

static thal_status add_parameter(thal_request *request, entry *self)
{
    THAL_TRY(check_string(self->text, "a string parameter"));
    char storage[256];
    thal_arena scratch;
    thal_arena_init(&scratch, storage, sizeof storage);
    self->parameter.name = thal_arena_copy(&scratch, self->name.data, self->name.size);
    const char *text = thal_arena_copy(&scratch, self->text.data, self->text.size);
    if (self->parameter.kind == THAL_PARAMETER_STRING)
        self->parameter.as.string = text;
    thal_status status = self->parameter.name && text
                             ? thal_request_add_parameter(request, &self->parameter)
                             : thal_fail_memory();
    thal_arena_deinit(&scratch);
    return status;
}

static thal_status read_request_parameter(decoder *self, thal_view message)
{
    entry each;
    THAL_TRY(read_entry(message, &each));
    if (!each.has_value)
        return thal_fail(THAL_INVALID_ARG,
                         "parameter '%.*s' has no value; set its bool_param, int64_param, "
                         "uint64_param, double_param or string_param",
                         THAL_VIEW(each.name));
    if (!thal_view_is(each.name, "triton_enable_empty_final_response"))
        return add_parameter(self->request, &each);
    if (each.parameter.kind != THAL_PARAMETER_BOOL)
        return thal_fail(THAL_INVALID_ARG, "parameter '%.*s' must be a bool_param",
                         THAL_VIEW(each.name));
    self->wants_empty_final = each.parameter.as.boolean;
    return THAL_OK;
}

static thal_status read_byte_count(const entry *self, const char *role, const char *name,
                                   uint64_t *out_count)
{
    const thal_parameter *value = &self->parameter;
    if (!self->has_value || !(value->kind == THAL_PARAMETER_UINT ||
                              (value->kind == THAL_PARAMETER_INT && value->as.integer >= 0)))
        return thal_fail(THAL_INVALID_ARG,
                         "%s '%s': the parameter '%.*s' must be an int64_param, 0 or more", role,
                         name, THAL_VIEW(self->name));
    *out_count = value->as.unsigned_integer;
    return THAL_OK;
}

static thal_status read_tensor_parameter(thal_view message, const char *role, const char *name,
                                         thal_placement_fields *place, entry *out_entry)
{
    THAL_TRY(read_entry(message, out_entry));
    if (thal_view_is(out_entry->name, "shared_memory_byte_size")) {
        place->has_size = true;
        return read_byte_count(out_entry, role, name, &place->size);
    }
    if (thal_view_is(out_entry->name, "shared_memory_offset")) {
        place->has_offset = true;
        return read_byte_count(out_entry, role, name, &place->offset);
    }
    if (!thal_view_is(out_entry->name, "shared_memory_region"))
        return THAL_OK;
    if (out_entry->parameter.kind != THAL_PARAMETER_STRING)
        return thal_fail(THAL_INVALID_ARG,
                         "%s '%s': the parameter 'shared_memory_region' must be a string_param",
                         role, name);
    place->region = out_entry->text.data;
    place->region_size = out_entry->text.size;
    return check_name(out_entry->text, "a region's name");
}

static thal_status read_class_count(const entry *self, thal_wanted_output *output)
{
    if (!self->has_value || self->parameter.kind != THAL_PARAMETER_INT)
        return thal_fail(THAL_INVALID_ARG,
                         "output '%s': the parameter 'classification' must be an int64_param",
                         output->name);
    int64_t count = self->parameter.as.integer;
    if (count < 0)
        return thal_fail(THAL_INVALID_ARG,
                         "output '%s': the parameter 'classification' is %" PRId64
                         ", but must be the number of classes wanted",
                         output->name, count);
    output->class_count = (uint32_t)THAL_MIN(count, UINT32_MAX);
    return THAL_OK;
}

static thal_status read_output(decoder *self, thal_view message)
{
    thal_view name = thal_wire_find(message, THAL_FIELD_TENSOR_NAME);
    THAL_TRY(check_name(name, "an output's name"));
    thal_wanted_output *output;
    THAL_TRY(thal_request_add_output(self->request, name.data, name.size, &output));
    thal_placement_fields place = {0};
    thal_wire_reader reader = {.rest = message};
    while (thal_wire_next(&reader)) {
        if (reader.tag != THAL_WIRE_BYTES(THAL_FIELD_WANTED_PARAMETERS))
            continue;
        entry each;
        THAL_TRY(read_tensor_parameter(reader.bytes, "output", output->name, &place, &each));
        if (thal_view_is(each.name, "classification"))
            THAL_TRY(read_class_count(&each, output));
    }
    THAL_TRY(check_form(&reader));
    return thal_placement_is_given(&place) ? thal_request_place(self->request, true, &place)
                                           : THAL_OK;
}

static thal_status read_dimensions(thal_view varints, int64_t *shape, thal_tensor *input)
{
    for (uint64_t dimension; thal_wire_take_varint(&varints, &dimension);) {
        if (input->rank == THAL_MAX_RANK)
            return thal_fail(THAL_INVALID_ARG,
                             "input '%s' has more than the %d dimensions that are allowed",
                             input->name, THAL_MAX_RANK);
        shape[input->rank++] = (int64_t)dimension;
    }
    return check_form(&(thal_wire_reader){.malformed = varints.size > 0});
}

static thal_status read_datatype(thal_view name, thal_tensor *input)
{
    input->datatype = thal_datatype_parse(name.data, name.size);
    if (input->datatype != THAL_TYPE_INVALID)
        return THAL_OK;
    name.size = THAL_MIN(name.size, 64);
    return thal_fail(THAL_INVALID_ARG,
                     "input '%s' has datatype '%.*s', but it must be one of BOOL, UINT8, UINT16, "
                     "UINT32, UINT64, INT8, INT16, INT32, INT64, FP16, BF16, FP32, FP64 and BYTES",
                     input->name, THAL_VIEW(name));
}

static thal_status take_raw(decoder *self, thal_tensor *input)
{
    while (thal_wire_next(&self->raw)) {
        if (self->raw.tag == THAL_WIRE_BYTES(THAL_FIELD_REQUEST_RAW)) {
            input->data = self->raw.bytes.data;
            input->size = self->raw.bytes.size;
            input->buffer = self->message->buffer;
            thal_buffer_retain(input->buffer);
            return THAL_OK;
        }
    }
    return thal_fail(THAL_INVALID_ARG,
                     "input '%s' has no data: raw_input_contents has %zu entries, but needs one "
                     "for each of the %zu inputs, in their order",
                     input->name, self->raw_count, self->input_count);
}

static thal_status read_input(decoder *self, thal_view message)
{
    thal_view name = thal_wire_find(message, THAL_FIELD_TENSOR_NAME);
    THAL_TRY(check_name(name, "an input's name"));
    thal_tensor *input;
    THAL_TRY(thal_request_add_input(self->request, name.data, name.size, &input));

    int64_t shape[THAL_MAX_RANK];
    thal_view datatype = {"", 0};
    bool typed = false;
    entry ignored;
    thal_placement_fields place = {0};
    thal_wire_reader reader = {.rest = message};
    while (thal_wire_next(&reader)) {
        if (reader.tag == THAL_WIRE_BYTES(THAL_FIELD_TENSOR_DATATYPE))
            datatype = reader.bytes;
        else if (reader.tag == THAL_WIRE_BYTES(THAL_FIELD_TENSOR_SHAPE) ||
                 reader.tag == THAL_WIRE_VARINT(THAL_FIELD_TENSOR_SHAPE))
            THAL_TRY(read_dimensions(reader.bytes, shape, input));
        else if (reader.tag == THAL_WIRE_BYTES(THAL_FIELD_TENSOR_PARAMETERS))
            THAL_TRY(read_tensor_parameter(reader.bytes, "input", input->name, &place, &ignored));
        else if (reader.tag == THAL_WIRE_BYTES(THAL_FIELD_TENSOR_CONTENTS))
            typed |= reader.bytes.size > 0;
    }
    THAL_TRY(check_form(&reader));
    THAL_TRY(read_datatype(datatype, input));
    input->shape = thal_arena_copy(&self->request->arena, shape, input->rank * sizeof *shape);
    if (!input->shape)
        return thal_fail_memory();

    if (thal_placement_is_given(&place)) {
        self->shared_count++;
        if (typed)
            return thal_fail(THAL_INVALID_ARG,
                             "input '%s' has contents, and is also in shared memory; remove one",
                             input->name);
        return thal_request_place(self->request, false, &place);
    }
    if (!self->raw_count)
        return thal_grpc_decode_contents(message, self->budget, input);
    if (typed)
        return thal_fail(THAL_INVALID_ARG,
                         "contents field must not be specified when using raw_input_contents for "
                         "'%s' for model '%s'; send every input in one of the two ways",
                         input->name, self->request->body.model_name);
    return take_raw(self, input);
}

static thal_status read_heading(decoder *self)
{
    thal_view name = {"", 0};
    thal_view version = {"", 0};
    thal_view id = {"", 0};
    thal_wire_reader reader = {.rest = self->message->bytes};
    while (thal_wire_next(&reader)) {
        if (reader.tag == THAL_WIRE_BYTES(THAL_FIELD_MODEL_NAME))
            name = reader.bytes;
        else if (reader.tag == THAL_WIRE_BYTES(THAL_FIELD_MODEL_VERSION))
            version = reader.bytes;
        else if (reader.tag == THAL_WIRE_BYTES(THAL_FIELD_ID))
            id = reader.bytes;
        else if (reader.tag == THAL_WIRE_BYTES(THAL_FIELD_REQUEST_INPUTS))
            self->input_count++;
        else if (reader.tag == THAL_WIRE_BYTES(THAL_FIELD_REQUEST_RAW))
            self->raw_count++;
    }
    THAL_TRY(check_form(&reader));
    thal_request *request = self->request;
    THAL_TRY(copy_name(&request->arena, id, "the request's id", &request->body.id));
    THAL_TRY(copy_name(&request->arena, name, "model_name", &request->body.model_name));
    THAL_TRY(check_name(version, "model_version"));
    return thal_service_parse_version(version.data, version.size, &request->body.model_version);
}

thal_status thal_grpc_decode_infer(const thal_grpc_message *message, thal_budget *budget,
                                   thal_request *request, bool *out_wants_empty_final)
{
    decoder self = {
        .message = message, .budget = budget, .request = request, .raw.rest = message->bytes};
    THAL_TRY(read_heading(&self));
    for (thal_wire_reader reader = {.rest = message->bytes}; thal_wire_next(&reader);) {
        if (reader.tag == THAL_WIRE_BYTES(THAL_FIELD_PARAMETERS))
            THAL_TRY(read_request_parameter(&self, reader.bytes));
        else if (reader.tag == THAL_WIRE_BYTES(THAL_FIELD_REQUEST_INPUTS))
            THAL_TRY(read_input(&self, reader.bytes));
        else if (reader.tag == THAL_WIRE_BYTES(THAL_FIELD_REQUEST_OUTPUTS))
            THAL_TRY(read_output(&self, reader.bytes));
    }
    if (self.raw_count > self.input_count - self.shared_count)
        return thal_fail(THAL_INVALID_ARG,
                         "raw_input_contents has %zu entries, but needs one for each of the %zu "
                         "inputs, in their order",
                         self.raw_count, self.input_count - self.shared_count);
    *out_wants_empty_final = self.wants_empty_final;
    return THAL_OK;
}
