#include "config/inputs.h"

#include "base/checked.h"
#include "config/name_order.h"

#include <inttypes.h>

enum {
    SCRATCH_BYTES = 2048,
};

thal_shape_string thal_config_shape_text(const thal_config *config,
                                         const thal_config_tensor *tensor)
{
    int64_t shape[THAL_MAX_RANK + 1] = {-1};
    size_t lead = config->max_batch_size ? 1 : 0;
    size_t rank = THAL_MIN(tensor->rank, THAL_MAX_RANK);
    if (rank)
        memcpy(shape + lead, tensor->dims, rank * sizeof *shape);
    return thal_shape_text(shape, lead + rank);
}

static thal_status fail_unknown(const thal_config *config, const char *role, const char *name,
                                const thal_config_tensor *known, size_t count)
{
    thal_text names = {0};
    for (size_t i = 0; i < count; i++)
        thal_text_printf(&names, "%s'%s'", i ? ", " : "", known[i].name);
    thal_status status =
        thal_fail(THAL_INVALID_ARG, "unexpected inference %s '%s' for model '%s'; its %ss are: %s",
                  role, name, config->name, role, count ? thal_text_string(&names) : "none");
    thal_text_deinit(&names);
    return status;
}

static thal_status fail_shape(const thal_config *config, const thal_config_tensor *declared,
                              const thal_tensor *input)
{
    const char *hint = "";
    if (config->max_batch_size && input->rank == declared->rank)
        hint = "; the first dimension is the batch size, so put a 1 in front for a single item";
    else if (!config->max_batch_size && input->rank == declared->rank + 1)
        hint = "; this model has max_batch_size 0, so leave the batch dimension out";
    return thal_fail(THAL_INVALID_ARG,
                     "unexpected shape for input '%s' for model '%s'. Expected %s, got %s%s",
                     input->name, config->name, thal_config_shape_text(config, declared).text,
                     thal_shape_text(input->shape, input->rank).text, hint);
}

static thal_status check_input(const thal_config *config, const thal_config_tensor *declared,
                               const thal_tensor *input)
{
    if (input->datatype != declared->datatype && !declared->any_datatype)
        return thal_fail(THAL_INVALID_ARG,
                         "inference input '%s' data-type is '%s', but model '%s' expects '%s'",
                         input->name, thal_datatype_name(input->datatype), config->name,
                         thal_datatype_name(declared->datatype));
    uint32_t lead = config->max_batch_size ? 1 : 0;
    if (input->rank != lead + declared->rank ||
        !thal_shape_matches(input->shape + lead, declared->rank, declared->dims, declared->rank))
        return fail_shape(config, declared, input);
    THAL_TRY(thal_tensor_check(input, "input"));
    /* Empty rows cost a client nothing, so the limit on a request's size would not bound them. */
    bool is_bounded = config->takes_any_rows && input->size;
    if (lead && input->shape[0] > (is_bounded ? INT32_MAX : config->max_batch_size))
        return thal_fail(THAL_INVALID_ARG,
                         "inference request batch-size must be <= %u for '%s', but input '%s' has "
                         "%" PRId64 " rows; split the request or raise max_batch_size",
                         config->max_batch_size, config->name, input->name, input->shape[0]);
    return THAL_OK;
}

static bool is_sorted(const thal_config *config, const thal_request_body *body)
{
    bool same = body->input_count == config->input_count;
    for (size_t i = 0; same && i < body->input_count; i++)
        same = strcmp(body->inputs[i].name, config->inputs[i].name) == 0;
    return same;
}

/* Puts the inputs in the config's order. `places` is zeroed, and has room for the config's inputs.
 */
static thal_status sort_inputs(const thal_config *config, thal_request_body *body,
                               thal_tensor *places)
{
    for (size_t i = 0; i < body->input_count; i++) {
        const char *name = body->inputs[i].name;
        const thal_config_tensor *declared = thal_config_input(config, name);
        if (!declared)
            return fail_unknown(config, "input", name, config->inputs, config->input_count);
        thal_tensor *place = &places[declared - config->inputs];
        if (place->name)
            return thal_fail(THAL_INVALID_ARG, "input '%s' is given twice; send it once", name);
        *place = body->inputs[i];
    }
    for (size_t i = 0; i < config->input_count; i++) {
        const thal_config_tensor *declared = &config->inputs[i];
        if (!places[i].name && !declared->optional)
            return thal_fail(THAL_INVALID_ARG,
                             "expected %zu inputs but got %zu inputs for model '%s': input '%s' is "
                             "missing; send it as %s with shape %s",
                             config->input_count, body->input_count, config->name, declared->name,
                             thal_datatype_name(declared->datatype),
                             thal_config_shape_text(config, declared).text);
    }
    for (size_t i = 0, count = 0; i < config->input_count; i++) {
        if (places[i].name)
            body->inputs[count++] = places[i];
    }
    return THAL_OK;
}

static thal_status check_input_names(const thal_config *config, thal_request_body *body)
{
    if (config->matrix && thal_tensors_find(body->inputs, body->input_count, config->matrix->name))
        return body->input_count == 1
                   ? THAL_OK
                   : thal_fail(THAL_INVALID_ARG,
                               "input '%s' holds all the columns of model '%s'; send either it "
                               "alone, or each column by name",
                               config->matrix->name, config->name);
    if (is_sorted(config, body))
        return THAL_OK;
    _Alignas(max_align_t) char storage[SCRATCH_BYTES];
    thal_arena scratch;
    thal_arena_init(&scratch, storage, sizeof storage);
    thal_tensor *places = THAL_ARENA_NEW(&scratch, thal_tensor, config->input_count);
    thal_status status = places ? sort_inputs(config, body, places) : thal_fail_memory();
    thal_arena_deinit(&scratch);
    return status;
}

static thal_status check_names(const thal_config *config, thal_request_body *body)
{
    THAL_TRY(check_input_names(config, body));
    for (size_t i = 0; i < body->output_count; i++) {
        const char *name = body->outputs[i].name;
        if (!thal_config_output(config, name))
            return fail_unknown(config, "output", name, config->outputs, config->output_count);
    }
    return THAL_OK;
}

/* The inputs of an ensemble's step come from no client, so they have no order to keep. */
static bool sees_order(const thal_config *config, const thal_request *request)
{
    size_t count = request->body.input_count;
    return count > 1 && count <= config->input_count && !request->parent &&
           config->traits.sees_input_order;
}

/* The index of an input among those of a request, which are in the config's order. */
static size_t index_of(const thal_config *config, const thal_request_body *body, const char *name)
{
    const thal_config_tensor *declared = thal_config_input(config, name);
    if (body->input_count == config->input_count)
        return (size_t)(declared - config->inputs);
    size_t low = 0;
    for (size_t high = body->input_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (thal_config_input(config, body->inputs[middle].name) < declared)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* On Triton, a request's inputs pass through two hash tables on their way to the model. */
static thal_status set_input_order(const thal_config *config, thal_request *request,
                                   thal_named *sent)
{
    thal_request_body *body = &request->body;
    size_t *order = THAL_ARENA_NEW(&request->arena, size_t, body->input_count);
    if (!order)
        return thal_fail_memory();
    thal_name_order(sent, body->input_count);
    thal_name_order(sent, body->input_count);
    for (size_t i = 0; i < body->input_count; i++)
        order[i] = index_of(config, body, sent[i].name);
    body->input_order = order;
    return THAL_OK;
}

thal_status thal_config_fail_rows(const thal_config *config, const thal_tensor *input,
                                  const thal_tensor *other)
{
    return thal_fail(THAL_INVALID_ARG,
                     "input '%s' batch size does not match other inputs for '%s': it has "
                     "%" PRId64 " rows and input '%s' has %" PRId64,
                     input->name, config->name, input->shape[0], other->name, other->shape[0]);
}

thal_status thal_config_admit(const thal_config *config, thal_request *request)
{
    thal_request_body *body = &request->body;
    if (request->refusal_unless_table && !config->traits.is_table)
        return thal_fail(THAL_INVALID_ARG, "%s", request->refusal_unless_table);
    thal_named *sent = NULL;
    body->input_order = NULL;
    if (sees_order(config, request)) {
        sent = THAL_ARENA_NEW(&request->arena, thal_named, body->input_count);
        if (!sent)
            return thal_fail_memory();
        for (size_t i = 0; i < body->input_count; i++)
            sent[i].name = body->inputs[i].name;
    }
    THAL_TRY(check_names(config, body));
    THAL_TRY(thal_request_index_outputs(request));
    if (sent)
        THAL_TRY(set_input_order(config, request, sent));
    bool batched = config->max_batch_size > 0;
    bool shares_rows = batched && (!config->takes_any_rows || config->traits.is_table);
    bool has_all = body->input_count == config->input_count && body->input_count > 1;
    for (size_t i = 0; i < body->input_count; i++) {
        thal_tensor *input = &body->inputs[i];
        const thal_config_tensor *declared =
            has_all ? &config->inputs[i] : thal_config_input(config, input->name);
        THAL_TRY(check_input(config, declared, input));
        if (shares_rows && input->shape[0] != body->inputs[0].shape[0])
            return thal_config_fail_rows(config, input, &body->inputs[0]);
        if (declared->has_reshape)
            THAL_TRY(thal_tensor_reshape(&request->arena, input, declared->dims, declared->rank,
                                         declared->model_dims, declared->model_rank, batched));
    }
    request->rows = batched && body->input_count ? (uint32_t)body->inputs[0].shape[0] : 1;
    return THAL_OK;
}

/* The raw bytes are one BYTES element, which needs its length in front. */
static thal_status wrap_as_element(thal_tensor *input)
{
    if (input->size > UINT32_MAX)
        return thal_fail(THAL_INVALID_ARG, "input '%s' has %zu bytes; a BYTES element holds 4 GiB",
                         input->name, input->size);
    thal_tensor raw = *input;
    uint32_t length = (uint32_t)raw.size;
    input->buffer = NULL;
    char *data = thal_tensor_allocate(input, sizeof length + raw.size);
    if (data) {
        memcpy(data, &length, sizeof length);
        if (length)
            memcpy(data + sizeof length, raw.data, length);
    }
    thal_buffer_release(raw.buffer);
    return data ? THAL_OK : thal_fail_memory();
}

/* A table's row of numbers is FP32, unless its size shows it to be of the declared datatype. */
static thal_datatype raw_datatype(const thal_config_tensor *declared, size_t size)
{
    if (!declared->any_datatype || declared->datatype == THAL_TYPE_BYTES)
        return declared->datatype;
    size_t width = (size_t)declared->dims[declared->rank - 1];
    return size / thal_datatype_size(declared->datatype) == width ? declared->datatype
                                                                  : THAL_TYPE_FP32;
}

thal_status thal_config_describe_raw(const thal_config *config, thal_request *request)
{
    bool takes_matrix =
        config->matrix && (config->input_count > 1 || !config->traits.takes_raw_column);
    if (config->input_count != 1 && !takes_matrix)
        return thal_fail(THAL_INVALID_ARG,
                         "a raw request needs a model with one input, but model '%s' has %zu; "
                         "describe the inputs in a JSON header",
                         config->name, config->input_count);
    const thal_config_tensor *declared = takes_matrix ? config->matrix : &config->inputs[0];
    uint32_t lead = config->max_batch_size ? 1 : 0;
    thal_tensor *input = &request->body.inputs[0];
    int64_t *shape = THAL_ARENA_NEW(&request->arena, int64_t, lead + declared->rank);
    input->name = thal_arena_string(&request->arena, declared->name);
    if (!shape || !input->name)
        return thal_fail_memory();
    input->datatype = raw_datatype(declared, input->size);
    input->rank = lead + declared->rank;
    input->shape = shape;

    int64_t *variable = NULL;
    size_t variable_count = 0;
    for (uint32_t i = 0; i < input->rank; i++) {
        shape[i] = i < lead ? 1 : declared->dims[i - lead];
        if (shape[i] == -1) {
            shape[i] = 1;
            variable = &shape[i];
            variable_count++;
        }
    }
    size_t fixed = 0;
    bool is_bytes = input->datatype == THAL_TYPE_BYTES;
    if (!thal_shape_count(shape, input->rank, &fixed) || fixed == 0 || variable_count > 1 ||
        (is_bytes && fixed != 1))
        return thal_fail(THAL_INVALID_ARG,
                         "the shape of input '%s' (%s, %s) cannot be told from the size of a raw "
                         "request; describe it in a JSON header",
                         input->name, thal_datatype_name(input->datatype),
                         thal_config_shape_text(config, declared).text);
    if (is_bytes)
        return wrap_as_element(input);
    if (variable)
        *variable = (int64_t)(input->size / thal_datatype_size(input->datatype) / fixed);
    return THAL_OK;
}
