/* The top level of an inference request, its outputs and its parameters. */
#include "api/kserve/codec_private.h"

#include "base/checked.h"

#include <assert.h>

static_assert(THAL_BODY_PADDING >= THAL_JSON_PADDING, "the parser reads past the end of the JSON");

#define INPUT_EXAMPLE                                                                              \
    "{\"name\": \"x\", \"shape\": [1, 2], \"datatype\": \"FP32\", \"data\": [0.5, 2]}"
#define OUTPUT_EXAMPLE "{\"name\": \"y\"}"
#define REQUEST_EXAMPLE "{\"inputs\": [" INPUT_EXAMPLE "]}"

static thal_status decode_output(thal_decoder *decoder, size_t index)
{
    thal_json name = {0};
    thal_tensor_parameters parameters = {0};
    thal_json member;
    while (thal_json_next(decoder->cursor, &member)) {
        thal_decode_claim(&member, "name", &name);
        if (thal_decode_claim(&member, "parameters", &parameters.whole))
            thal_decode_tensor_parameters(decoder->cursor, &parameters);
        else
            thal_json_skip(decoder->cursor, &member);
    }
    thal_wanted_output *output;
    THAL_TRY(thal_decode_check_name(&name, "outputs", index));
    THAL_TRY(thal_request_add_output(decoder->request, name.as.string, name.size, &output));
    THAL_TRY(thal_decode_check_parameters(&parameters, "output", output->name));

    const thal_json *binary = &parameters.binary_data;
    if (binary->key && binary->kind != THAL_JSON_BOOL)
        return thal_fail(THAL_INVALID_ARG,
                         "output '%s': \"binary_data\" is %s, but must be true or false",
                         output->name, thal_json_describe(binary).text);
    output->tag = binary->key && binary->as.boolean ? THAL_OUTPUT_BINARY : THAL_OUTPUT_JSON;

    const thal_json *classes = &parameters.classification;
    uint64_t class_count = 0;
    if (classes->key && !thal_json_to_u64(classes, &class_count))
        return thal_fail(THAL_INVALID_ARG,
                         "output '%s': \"classification\" is %s, but must be the number of "
                         "classes wanted, such as 3",
                         output->name, thal_json_describe(classes).text);
    output->class_count = (uint32_t)THAL_MIN(class_count, UINT32_MAX);
    if (!thal_decode_is_shared(&parameters))
        return THAL_OK;
    if (output->tag == THAL_OUTPUT_BINARY)
        return thal_fail(THAL_INVALID_ARG,
                         "output '%s' can't set both 'shared_memory_region' and 'binary_data'; "
                         "remove one",
                         output->name);
    return thal_decode_placement(decoder->request, true, output->name, &parameters);
}

/* Reads "inputs" or "outputs". */
static thal_status decode_list(thal_decoder *decoder, const thal_json *list, const char *example,
                               thal_status (*decode_item)(thal_decoder *decoder, size_t index))
{
    int key_size = (int)list->key_size;
    if (list->kind != THAL_JSON_ARRAY)
        return thal_fail(THAL_INVALID_ARG, "\"%.*s\" is %s, but must be an array such as [%s]",
                         key_size, list->key, thal_json_describe(list).text, example);
    thal_json item;
    for (size_t i = 0; thal_json_next(decoder->cursor, &item); i++) {
        if (item.kind != THAL_JSON_OBJECT)
            return thal_fail(THAL_INVALID_ARG, "%.*s[%zu] is %s, but must be an object such as %s",
                             key_size, list->key, i, thal_json_describe(&item).text, example);
        THAL_TRY(decode_item(decoder, i));
    }
    return THAL_OK;
}

static thal_status copy_string(thal_request *request, const char *what, const char *bytes,
                               size_t size, const char **out_string)
{
    if (memchr(bytes, '\0', size))
        return thal_fail(THAL_INVALID_ARG, "%s holds a NUL character after '%s'; remove it", what,
                         bytes);
    *out_string = thal_arena_copy(&request->arena, bytes, size);
    return *out_string ? THAL_OK : thal_fail_memory();
}

thal_status thal_decode_parameter(thal_request *request, const thal_json *member,
                                  thal_parameter *out_parameter)
{
    thal_parameter parameter = {0};
    THAL_TRY(
        copy_string(request, "a parameter's name", member->key, member->key_size, &parameter.name));
    switch (member->kind) {
    case THAL_JSON_BOOL:
        parameter.kind = THAL_PARAMETER_BOOL;
        parameter.as.boolean = member->as.boolean;
        break;
    case THAL_JSON_INT:
        parameter.kind = THAL_PARAMETER_INT;
        parameter.as.integer = member->as.integer;
        break;
    case THAL_JSON_UINT:
        parameter.kind = THAL_PARAMETER_UINT;
        parameter.as.unsigned_integer = member->as.unsigned_integer;
        break;
    case THAL_JSON_DOUBLE:
        parameter.kind = THAL_PARAMETER_DOUBLE;
        parameter.as.real = member->as.real;
        break;
    case THAL_JSON_STRING:
        parameter.kind = THAL_PARAMETER_STRING;
        THAL_TRY(copy_string(request, "a parameter's value", member->as.string, member->size,
                             &parameter.as.string));
        break;
    default:
        return thal_fail(THAL_INVALID_ARG,
                         "parameter '%s' has invalid type: it is %s, but must be a string, a "
                         "number, true or false; %s",
                         parameter.name, thal_json_describe(member).text,
                         member->kind == THAL_JSON_NULL ? "leave it out"
                                                        : "encode it as a JSON string");
    }
    *out_parameter = parameter;
    return THAL_OK;
}

static thal_status add_parameter(thal_request *request, const thal_json *member)
{
    thal_parameter parameter;
    THAL_TRY(thal_decode_parameter(request, member, &parameter));
    return thal_request_add_parameter(request, &parameter);
}

static thal_status decode_parameters(thal_decoder *decoder, const thal_json *parameters,
                                     thal_kserve_reply_form *form)
{
    if (parameters->kind != THAL_JSON_OBJECT)
        return thal_fail(THAL_INVALID_ARG, "\"parameters\" is %s, but must be an object",
                         thal_json_describe(parameters).text);
    thal_json member;
    while (thal_json_next(decoder->cursor, &member)) {
        if (!thal_json_has_key(&member, "binary_data_output"))
            THAL_TRY(add_parameter(decoder->request, &member));
        else if (member.kind == THAL_JSON_BOOL)
            form->binary_by_default = member.as.boolean;
        else
            return thal_fail(THAL_INVALID_ARG,
                             "parameter 'binary_data_output' is %s, but must be true or false",
                             thal_json_describe(&member).text);
    }
    return THAL_OK;
}

thal_status thal_decode_id(thal_request *request, const thal_json *id)
{
    if (id->kind != THAL_JSON_STRING)
        return thal_fail(THAL_INVALID_ARG,
                         "\"id\" is %s, but must be a string; put it in double quotes",
                         thal_json_describe(id).text);
    return copy_string(request, "\"id\"", id->as.string, id->size, &request->body.id);
}

/* Why a request with this key might lack "inputs", or NULL. */
static const char *foreign_format(const thal_json *member)
{
    if (thal_json_has_key(member, "instances"))
        return " (\"instances\" belongs to TensorFlow Serving and KServe v1)";
    if (thal_json_has_key(member, "input"))
        return " (it has \"input\", without the s)";
    if (thal_json_has_key(member, "datatype"))
        return " (it seems to be one input on its own)";
    return NULL;
}

static thal_status decode_postponed(thal_decoder *decoder)
{
    thal_json inputs = {0};
    thal_json member;
    thal_json_rewind(decoder->cursor);
    while (thal_json_next(decoder->cursor, &member)) {
        if (thal_decode_claim(&member, "inputs", &inputs))
            THAL_TRY(decode_list(decoder, &inputs, INPUT_EXAMPLE, thal_decode_postponed_input));
        else
            thal_json_skip(decoder->cursor, &member);
    }
    return THAL_OK;
}

static thal_status decode_members(thal_decoder *decoder, thal_kserve_reply_form *form)
{
    thal_json id = {0};
    thal_json inputs = {0};
    thal_json outputs = {0};
    thal_json parameters = {0};
    const char *hint = NULL;
    thal_json member;
    while (thal_json_next(decoder->cursor, &member)) {
        if (thal_decode_claim(&member, "inputs", &inputs)) {
            THAL_TRY(decode_list(decoder, &inputs, INPUT_EXAMPLE, thal_decode_input));
        } else if (thal_decode_claim(&member, "outputs", &outputs)) {
            THAL_TRY(decode_list(decoder, &outputs, OUTPUT_EXAMPLE, decode_output));
        } else if (thal_decode_claim(&member, "parameters", &parameters)) {
            THAL_TRY(decode_parameters(decoder, &parameters, form));
        } else if (thal_decode_claim(&member, "id", &id)) {
            THAL_TRY(thal_decode_id(decoder->request, &id));
        } else {
            hint = hint ? hint : foreign_format(&member);
            thal_json_skip(decoder->cursor, &member);
        }
    }
    if (!inputs.key)
        return thal_fail(THAL_INVALID_ARG, "the request has no \"inputs\"%s; send " REQUEST_EXAMPLE,
                         hint ? hint : "");
    return decoder->postponed ? decode_postponed(decoder) : THAL_OK;
}

static thal_status decode_json(thal_decoder *decoder, thal_kserve_reply_form *form)
{
    const thal_kserve_body *body = decoder->body;
    thal_json root;
    thal_json_limits limits = thal_kserve_json_limits(decoder->request->limits, decoder->budget);
    THAL_TRY(thal_json_open_within(&limits, body->bytes, body->json_size, &decoder->cursor, &root));
    thal_status status =
        root.kind == THAL_JSON_OBJECT
            ? decode_members(decoder, form)
            : thal_fail(THAL_INVALID_ARG,
                        "the request is an array, but must be an object such as " REQUEST_EXAMPLE);
    return thal_json_close(decoder->cursor, status);
}

thal_status thal_kserve_decode_infer(const thal_kserve_body *body, thal_budget *budget,
                                     thal_request *request, thal_kserve_reply_form *out_form)
{
    *out_form = (thal_kserve_reply_form){0};
    if (body->json_size > body->size)
        return thal_fail(THAL_INVALID_ARG,
                         "Inference-Header-Content-Length is %zu, but the whole body has only %zu "
                         "bytes; give the byte count of its JSON part",
                         body->json_size, body->size);
    if (body->size == 0)
        return thal_fail(THAL_INVALID_ARG,
                         "the request body is empty; send JSON such as " REQUEST_EXAMPLE);
    thal_decoder decoder = {
        .body = body,
        .budget = budget,
        .request = request,
        .binary_offset = body->json_size,
    };
    THAL_TRY(decode_json(&decoder, out_form));
    if (decoder.binary_offset < body->size)
        return thal_fail(THAL_INVALID_ARG,
                         "unexpected additional input data: %zu bytes follow the JSON, but the "
                         "inputs' \"binary_data_size\" add up to %zu; make the two agree",
                         body->size - body->json_size, decoder.binary_offset - body->json_size);
    return THAL_OK;
}
