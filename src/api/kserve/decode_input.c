/* One member of a request's "inputs".
 *
 * Its keys come in any order, so they are collected first and judged once the name is known.
 * "data" is read where it stands if name, shape and datatype came before it, and otherwise in
 * a second pass over the request. */
#include "api/kserve/codec_private.h"

#include "api/kserve/tensor_json.h"
#include "base/checked.h"
#include "base/spelling.h"

#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

/* Each thal_json is zeroed if it did not come. */
typedef struct input_fields {
    size_t index;
    thal_json name;
    thal_json datatype;
    thal_json shape;
    thal_json data;
    thal_tensor_parameters parameters;

    int64_t *dimensions; /* Room for THAL_MAX_RANK. */
    size_t rank;
    thal_json bad_dimension;
    size_t bad_position; /* Counted from 1; 0 while all are good. */

    thal_tensor *tensor; /* Set once the name, shape and datatype have passed. */
} input_fields;

static void read_shape(thal_json_cursor *cursor, input_fields *fields)
{
    thal_json item;
    for (; thal_json_next(cursor, &item); fields->rank++) {
        if (item.kind == THAL_JSON_INT && item.as.integer >= 0) {
            if (fields->rank < THAL_MAX_RANK)
                fields->dimensions[fields->rank] = item.as.integer;
        } else if (!fields->bad_position) {
            fields->bad_position = fields->rank + 1;
            fields->bad_dimension = item;
        }
        thal_json_skip(cursor, &item);
    }
}

/* The datatype that a name from a config, NumPy or a typing slip stands for, or NULL. */
static const char *meant_datatype(const thal_json *typed)
{
    static const thal_pair aliases[] = {
        {"STRING", "BYTES"}, {"STR", "BYTES"},     {"OBJECT", "BYTES"}, {"FLOAT", "FP32"},
        {"FLOAT16", "FP16"}, {"FLOAT32", "FP32"},  {"FLOAT64", "FP64"}, {"DOUBLE", "FP64"},
        {"HALF", "FP16"},    {"BFLOAT16", "BF16"}, {"BOOLEAN", "BOOL"}, {"LONG", "INT64"},
        {"INT", "INT32"},
    };
    char copy[24];
    if (typed->kind != THAL_JSON_STRING || typed->size >= sizeof copy)
        return NULL;
    snprintf(copy, sizeof copy, "%.*s", (int)typed->size, typed->as.string);
    const char *name = strncasecmp(copy, "TYPE_", 5) == 0 ? copy + 5 : copy;
    for (size_t i = 0; i < THAL_COUNT(aliases); i++) {
        if (strcasecmp(name, aliases[i].key) == 0)
            return aliases[i].value;
    }
    thal_spelling spelling = {.typed = name};
    for (thal_datatype each = THAL_TYPE_BOOL; each <= THAL_TYPE_BF16; each++)
        thal_spelling_offer(&spelling, thal_datatype_name(each));
    return spelling.best;
}

static thal_status set_datatype(const input_fields *fields, thal_tensor *tensor)
{
    const thal_json *typed = &fields->datatype;
    if (!typed->key)
        return thal_fail(THAL_INVALID_ARG,
                         "input '%s' has no \"datatype\"; add one, such as \"datatype\": \"FP32\"",
                         tensor->name);
    if (typed->kind == THAL_JSON_STRING)
        tensor->datatype = thal_datatype_parse(typed->as.string, typed->size);
    if (tensor->datatype != THAL_TYPE_INVALID)
        return THAL_OK;
    const char *meant = meant_datatype(typed);
    if (meant)
        return thal_fail(THAL_INVALID_ARG, "input '%s': invalid datatype, %s; write \"%s\"",
                         tensor->name, thal_json_describe(typed).text, meant);
    return thal_fail(THAL_INVALID_ARG,
                     "input '%s': invalid datatype, %s; use BOOL, UINT8, UINT16, UINT32, UINT64, "
                     "INT8, INT16, INT32, INT64, FP16, BF16, FP32, FP64 or BYTES",
                     tensor->name, thal_json_describe(typed).text);
}

static thal_status set_shape(thal_arena *arena, const input_fields *fields, thal_tensor *tensor)
{
    const thal_json *bad = &fields->bad_dimension;
    if (!fields->shape.key)
        return thal_fail(THAL_INVALID_ARG,
                         "input '%s' has no \"shape\"; add one, such as \"shape\": [1, 4]",
                         tensor->name);
    if (fields->shape.kind != THAL_JSON_ARRAY)
        return thal_fail(THAL_INVALID_ARG,
                         "input '%s': \"shape\" is %s, but must be an array such as [1, 4]",
                         tensor->name, thal_json_describe(&fields->shape).text);
    if (fields->bad_position)
        return thal_fail(THAL_INVALID_ARG,
                         "input '%s': dimension %zu of \"shape\" is %s, but must be an integer, 0 "
                         "or more%s",
                         tensor->name, fields->bad_position - 1, thal_json_describe(bad).text,
                         bad->kind == THAL_JSON_INT ? "; give the actual size of this data" : "");
    if (fields->rank > THAL_MAX_RANK)
        return thal_fail(THAL_INVALID_ARG,
                         "input '%s' has %zu dimensions, but at most %d are allowed", tensor->name,
                         fields->rank, THAL_MAX_RANK);
    size_t count;
    if (!thal_shape_count(fields->dimensions, fields->rank, &count))
        return thal_fail(THAL_INVALID_ARG,
                         "input '%s' has shape %s, whose element count does not fit in 63 bits",
                         tensor->name, thal_shape_text(fields->dimensions, fields->rank).text);
    tensor->rank = (uint32_t)fields->rank;
    tensor->shape = thal_arena_copy(arena, fields->dimensions, fields->rank * sizeof(int64_t));
    return tensor->shape ? THAL_OK : thal_fail_memory();
}

static thal_status add_tensor(thal_request *request, input_fields *fields)
{
    THAL_TRY(thal_decode_check_name(&fields->name, "inputs", fields->index));
    THAL_TRY(thal_request_add_input(request, fields->name.as.string, fields->name.size,
                                    &fields->tensor));
    THAL_TRY(set_datatype(fields, fields->tensor));
    return set_shape(&request->arena, fields, fields->tensor);
}

thal_status thal_decode_elements(thal_request *request, thal_tensor *input,
                                 thal_json_cursor *cursor, const thal_json *value,
                                 size_t expected_count, thal_budget *budget, size_t *out_count)
{
    thal_status refusal = THAL_OK;
    thal_status status = thal_tensor_read_json_cells(input, cursor, value, expected_count, budget,
                                                     out_count, &refusal);
    if (refusal && !status && !request->refusal_unless_table) {
        request->refusal_unless_table =
            thal_arena_string(&request->arena, thal_status_message(refusal));
        status = request->refusal_unless_table ? THAL_OK : thal_fail_memory();
    }
    thal_status_free(refusal);
    return status;
}

static thal_status read_data(const thal_decoder *decoder, const thal_json *data,
                             thal_tensor *tensor)
{
    size_t expected = 0;
    size_t count;
    thal_shape_count(tensor->shape, tensor->rank, &expected);
    THAL_TRY(thal_decode_elements(decoder->request, tensor, decoder->cursor, data, expected,
                                  decoder->budget, &count));
    if (count != expected)
        return thal_fail(THAL_INVALID_ARG,
                         "input '%s' has %zu element%s in \"data\", but shape %s needs %zu; make "
                         "the two agree",
                         tensor->name, count, count == 1 ? "" : "s",
                         thal_shape_text(tensor->shape, tensor->rank).text, expected);
    return THAL_OK;
}

static thal_status slice_binary_data(thal_decoder *decoder, const thal_json *declared,
                                     thal_tensor *tensor)
{
    const thal_kserve_body *body = decoder->body;
    size_t left = body->size - decoder->binary_offset;
    uint64_t size;
    if (!thal_json_to_u64(declared, &size))
        return thal_fail(THAL_INVALID_ARG,
                         "input '%s': \"binary_data_size\" is %s, but must be a count of bytes",
                         tensor->name, thal_json_describe(declared).text);
    if (size > left)
        return thal_fail(THAL_INVALID_ARG,
                         "unexpected size for input '%s', expecting %" PRIu64 " additional bytes: "
                         "\"binary_data_size\" is %" PRIu64 ", but the body has %zu left; append "
                         "the data to the JSON, and send the JSON's length in the "
                         "Inference-Header-Content-Length header",
                         tensor->name, size - left, size, left);
    if (size) {
        tensor->data = body->bytes + decoder->binary_offset;
        tensor->size = size;
        tensor->buffer = body->buffer;
        thal_buffer_retain(body->buffer);
        decoder->binary_offset += size;
    }
    return THAL_OK;
}

static thal_status finish(thal_decoder *decoder, input_fields *fields)
{
    if (!fields->tensor)
        THAL_TRY(add_tensor(decoder->request, fields));
    const char *name = fields->tensor->name;
    THAL_TRY(thal_decode_check_parameters(&fields->parameters, "input", name));

    const thal_json *binary_size = &fields->parameters.binary_data_size;
    bool is_shared = thal_decode_is_shared(&fields->parameters);
    int sources = (fields->data.key != NULL) + (binary_size->key != NULL) + is_shared;
    if (sources != 1)
        return thal_fail(
            THAL_INVALID_ARG,
            "input '%s' must set only one of the following fields: \"data\", or "
            "\"binary_data_size\" or \"shared_memory_region\" in \"parameters\"; it has %s",
            name, sources ? "more than one" : "none");
    if (is_shared)
        return thal_decode_placement(decoder->request, false, name, &fields->parameters);
    if (binary_size->key)
        return slice_binary_data(decoder, binary_size, fields->tensor);
    if (fields->data.kind != THAL_JSON_ARRAY)
        return thal_fail(THAL_INVALID_ARG,
                         "input '%s': \"data\" is %s, but must be an array; put even a single "
                         "value in brackets",
                         name, thal_json_describe(&fields->data).text);
    return THAL_OK;
}

static thal_status meet_data(thal_decoder *decoder, input_fields *fields)
{
    if (!fields->name.key || !fields->shape.key || !fields->datatype.key) {
        thal_json_jump(decoder->cursor);
        decoder->postponed = true;
        return THAL_OK;
    }
    THAL_TRY(add_tensor(decoder->request, fields));
    return read_data(decoder, &fields->data, fields->tensor);
}

thal_status thal_decode_input(thal_decoder *decoder, size_t index)
{
    thal_json_cursor *cursor = decoder->cursor;
    int64_t dimensions[THAL_MAX_RANK];
    input_fields fields = {.index = index, .dimensions = dimensions};
    thal_json member;
    while (thal_json_next(cursor, &member)) {
        bool is_array = member.kind == THAL_JSON_ARRAY;
        thal_decode_claim(&member, "name", &fields.name);
        thal_decode_claim(&member, "datatype", &fields.datatype);
        if (thal_decode_claim(&member, "shape", &fields.shape) && is_array)
            read_shape(cursor, &fields);
        else if (thal_decode_claim(&member, "data", &fields.data) && is_array)
            THAL_TRY(meet_data(decoder, &fields));
        else if (thal_decode_claim(&member, "parameters", &fields.parameters.whole))
            thal_decode_tensor_parameters(cursor, &fields.parameters);
        else
            thal_json_skip(cursor, &member);
    }
    return finish(decoder, &fields);
}

thal_status thal_decode_postponed_input(thal_decoder *decoder, size_t index)
{
    thal_tensor *tensor = &decoder->request->body.inputs[index];
    thal_json data = {0};
    thal_json member;
    while (thal_json_next(decoder->cursor, &member)) {
        if (!thal_decode_claim(&member, "data", &data))
            thal_json_skip(decoder->cursor, &member);
        else if (tensor->buffer)
            thal_json_jump(decoder->cursor);
        else
            THAL_TRY(read_data(decoder, &data, tensor));
    }
    return THAL_OK;
}
