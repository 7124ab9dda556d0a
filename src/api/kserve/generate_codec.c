/* The flat JSON of `generate`, in both directions. */
#include "api/kserve/codec_private.h"

#include "api/kserve/tensor_json.h"
#include "config/inputs.h"
#include "request/parameter.h"

#define REQUEST_ADVICE "an object whose keys are the model's inputs, such as {\"%s\": ...}"

typedef struct reader {
    const thal_config *config;
    thal_budget *budget;
    thal_request *request;
    thal_json_cursor *cursor;
} reader;

/* The elements that the fixed dimensions leave over go to the last variable one, which may be the
 * batch. The other variable ones are 1. */
static thal_status set_shape(const reader *r, const thal_config_tensor *declared, size_t count,
                             thal_tensor *input)
{
    uint32_t lead = r->config->max_batch_size ? 1 : 0;
    input->rank = lead + declared->rank;
    int64_t *shape = THAL_ARENA_NEW(&r->request->arena, int64_t, input->rank);
    if (!shape)
        return thal_fail_memory();
    input->shape = shape;
    int64_t *variable = NULL;
    for (uint32_t i = 0; i < input->rank; i++) {
        shape[i] = i < lead ? -1 : declared->dims[i - lead];
        if (shape[i] == -1) {
            shape[i] = 1;
            variable = &shape[i];
        }
    }
    size_t fixed = 0;
    bool countable = thal_shape_count(shape, input->rank, &fixed);
    if (countable && count == fixed)
        return THAL_OK;
    if (variable && fixed && count % fixed == 0) {
        *variable = (int64_t)(count / fixed);
        return THAL_OK;
    }
    return thal_fail(THAL_INVALID_ARG,
                     "input '%s' has %zu element%s, but its shape %s needs %s%zu; send that many",
                     input->name, count, count == 1 ? "" : "s",
                     thal_config_shape_text(r->config, declared).text,
                     variable ? "a multiple of " : "", fixed);
}

static thal_status add_input(const reader *r, const thal_config_tensor *declared,
                             const thal_json *member)
{
    thal_tensor *input;
    size_t count;
    THAL_TRY(thal_request_add_input(r->request, member->key, member->key_size, &input));
    input->datatype = declared->datatype;
    THAL_TRY(thal_decode_elements(r->request, input, r->cursor, member, 0, r->budget, &count));
    return set_shape(r, declared, count, input);
}

/* Likely a misspelt input, because only those take arrays. */
static thal_status refuse_array(const thal_config *config, const thal_json *member)
{
    thal_text names = {0};
    for (size_t i = 0; i < config->input_count; i++)
        thal_text_printf(&names, "%s'%s'", i ? ", " : "", config->inputs[i].name);
    thal_status status = thal_fail(
        THAL_INVALID_ARG,
        "parameter '%.*s' has invalid type: it is an array, but only an input of model '%s' can "
        "be, and those are: %s; use one of them, or encode the array as a JSON string",
        (int)member->key_size, member->key, config->name,
        names.size ? thal_text_string(&names) : "none");
    thal_text_deinit(&names);
    return status;
}

/* As on Triton, no name is special here: a key such as "timeout" is the model's to read. */
static thal_status add_parameter(const reader *r, const thal_json *member)
{
    thal_request_body *body = &r->request->body;
    if (member->kind == THAL_JSON_ARRAY)
        return refuse_array(r->config, member);
    if (body->parameter_count == r->request->limits.tensor_count)
        return thal_fail(THAL_INVALID_ARG,
                         "the request has more than %d keys that are not inputs; send fewer, "
                         "or raise --max-tensor-count",
                         r->request->limits.tensor_count);
    thal_parameter parameter;
    THAL_TRY(thal_decode_parameter(r->request, member, &parameter));
    return thal_parameters_add(&r->request->arena, &body->parameters, &body->parameter_count,
                               &parameter);
}

static thal_status add_member(const reader *r, const thal_json *member)
{
    for (size_t i = 0; i < r->config->input_count; i++) {
        if (thal_json_has_key(member, r->config->inputs[i].name))
            return add_input(r, &r->config->inputs[i], member);
    }
    const thal_config_tensor *matrix = r->config->matrix;
    return matrix && thal_json_has_key(member, matrix->name) ? add_input(r, matrix, member)
                                                             : add_parameter(r, member);
}

static thal_status add_nested(const reader *r, const thal_json *parameters)
{
    if (parameters->kind != THAL_JSON_OBJECT)
        return thal_fail(THAL_INVALID_ARG, "\"parameters\" is %s, but must be an object",
                         thal_json_describe(parameters).text);
    for (thal_json member; thal_json_next(r->cursor, &member);)
        THAL_TRY(add_member(r, &member));
    return THAL_OK;
}

static thal_status add_members(const reader *r)
{
    for (thal_json member; thal_json_next(r->cursor, &member);) {
        /* The id is also an input or a parameter, like any other key. */
        if (thal_json_has_key(&member, "id"))
            THAL_TRY(thal_decode_id(r->request, &member));
        THAL_TRY(thal_json_has_key(&member, "parameters") ? add_nested(r, &member)
                                                          : add_member(r, &member));
    }
    return THAL_OK;
}

thal_status thal_kserve_decode_generate(const thal_kserve_body *body, const thal_config *config,
                                        thal_budget *budget, thal_request *request)
{
    const char *example = config->input_count ? config->inputs[0].name : "text_input";
    if (!body->size)
        return thal_fail(THAL_INVALID_ARG, "the request body is empty; send " REQUEST_ADVICE,
                         example);
    reader r = {.config = config, .budget = budget, .request = request};
    thal_json root;
    thal_json_limits limits = thal_kserve_json_limits(request->limits, budget);
    THAL_TRY(thal_json_open_within(&limits, body->bytes, body->size, &r.cursor, &root));
    thal_status status =
        root.kind == THAL_JSON_OBJECT
            ? add_members(&r)
            : thal_fail(THAL_INVALID_ARG, "the request is an array, but must be " REQUEST_ADVICE,
                        example);
    return thal_json_close(r.cursor, status);
}

/* A token may be half a character, and that must not end a stream. */
static void add_strings(thal_text *json, const thal_tensor *output)
{
    size_t offset = 0;
    const char *element;
    size_t size;
    for (size_t i = 0; thal_bytes_next(output, &offset, &element, &size); i++) {
        thal_text_add(json, i ? "," : "");
        thal_text_add_json_string(json, element, size);
    }
}

static void add_output(thal_text *json, const thal_tensor *output)
{
    size_t count = 0;
    thal_shape_count(output->shape, output->rank, &count);
    thal_text_add_json_string(json, output->name, strlen(output->name));
    thal_text_add(json, count == 1 ? ":" : ":[");
    if (output->datatype == THAL_TYPE_BYTES)
        add_strings(json, output);
    else
        thal_status_free(thal_tensor_write_json(output, json)); /* It fails only for BYTES. */
    thal_text_add(json, count == 1 ? "" : "]");
}

/* Whether the key belongs to the identity, or to one of the first `count` parameters. */
static bool is_taken(const thal_response *response, size_t count, const char *key)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(response->body.parameters[i].name, key) == 0)
            return true;
    }
    return strcmp(key, "model_name") == 0 || strcmp(key, "model_version") == 0 ||
           (strcmp(key, "id") == 0 && *response->request->body.id);
}

void thal_kserve_encode_generate(const thal_response *response, thal_text *json)
{
    const thal_response_body *body = &response->body;
    if (body->error) {
        const char *message = thal_status_message(body->error);
        thal_text_add(json, "{\"error\":");
        thal_text_add_json_string(json, message, strlen(message));
        thal_text_add(json, "}");
        return;
    }
    thal_encode_identity(json, response);
    for (size_t i = 0; i < body->parameter_count; i++) {
        if (is_taken(response, 0, body->parameters[i].name))
            continue;
        thal_text_add(json, ",");
        thal_encode_parameter(json, &body->parameters[i]);
    }
    for (size_t i = 0; i < body->output_count; i++) {
        if (is_taken(response, body->parameter_count, body->outputs[i].name))
            continue;
        thal_text_add(json, ",");
        add_output(json, &body->outputs[i]);
    }
    thal_text_add(json, "}");
}
