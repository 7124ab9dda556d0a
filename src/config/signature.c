/* Checks a config against the inputs and outputs that the model file declares. */
#include "config/internal.h"

#include "base/spelling.h"
#include "request/tensor.h"

enum {
    MOST_NAMES_SHOWN = 20
};

/* One tensor, as the config and as the model have it. */
typedef struct pairing {
    const thal_config *config;
    thal_config_side side;
    thal_pb message;
    thal_config_tensor *tensor;
    const thal_tensor_spec *spec;
} pairing;

thal_config_side thal_config_side_of(const thal_signature *signature, bool is_input)
{
    if (is_input)
        return (thal_config_side){"input", true, signature->inputs, signature->input_count};
    return (thal_config_side){"output", false, signature->outputs, signature->output_count};
}

const thal_tensor_spec *thal_config_side_find(thal_config_side side, thal_view name)
{
    for (size_t i = 0; i < side.count; i++) {
        if (thal_view_is(name, side.specs[i].name))
            return &side.specs[i];
    }
    return NULL;
}

static bool lists(thal_pb parent, const char *list, const char *field, const char *name)
{
    THAL_CONFIG_EACH (item, parent, list) {
        if (thal_view_is(thal_pb_view(item, field), name))
            return true;
    }
    return false;
}

static bool targets(const thal_config *config, const char *list, const char *name)
{
    THAL_CONFIG_EACH (item, config->message, list) {
        for (size_t i = 0; i < thal_pb_count(item, "target_name"); i++) {
            if (thal_view_is(thal_pb_view_at(item, "target_name", i), name))
                return true;
        }
    }
    return false;
}

bool thal_config_mentions(const thal_config *config, thal_config_side side, const char *name)
{
    thal_pb sequence = thal_pb_child(config->message, "sequence_batching");
    if (lists(config->message, side.role, "name", name))
        return true;
    if (!side.is_input)
        return lists(sequence, "state", "output_name", name);
    return targets(config, "batch_input", name) || lists(sequence, "control_input", "name", name) ||
           lists(sequence, "state", "input_name", name);
}

const int64_t *thal_config_suitable_dims(const thal_tensor_spec *spec, bool batched,
                                         size_t *out_rank)
{
    static const int64_t one[] = {1};
    bool empty = spec->rank <= (int32_t)batched;
    *out_rank = empty ? 1 : (size_t)spec->rank - batched;
    return empty ? one : spec->shape + batched;
}

static thal_status fail_unknown_name(const thal_config *config, thal_config_side side,
                                     thal_pb message, const char *field, const char *name)
{
    thal_spelling spelling = {.typed = name};
    thal_text names = {0};
    bool may_share = strcmp(field, "output_name") == 0; /* A state can be an output too. */
    bool any_free = false;
    for (size_t i = 0; i < side.count; i++) {
        if (may_share || !thal_config_mentions(config, side, side.specs[i].name)) {
            thal_spelling_offer(&spelling, side.specs[i].name);
            any_free = true;
        }
        if (i < MOST_NAMES_SHOWN)
            thal_text_printf(&names, "%s'%s'", i ? ", " : "", side.specs[i].name);
    }
    if (side.count > MOST_NAMES_SHOWN)
        thal_text_printf(&names, " and %zu more", side.count - MOST_NAMES_SHOWN);
    const char *best = side.count == 1 && any_free ? side.specs[0].name : spelling.best;
    if (best)
        thal_text_printf(&names, "; write %s: \"%s\"", field, best);
    else if (any_free)
        thal_text_add(&names, "; write one of those");
    else
        thal_text_add(&names, side.count ? ", which the config already has; remove this one"
                                         : "none; remove it");
    thal_status status =
        thal_config_fail(config, message, field, "the model has no %s '%s'; its %ss are %s",
                         side.role, name, side.role, thal_text_string(&names));
    thal_text_deinit(&names);
    return status;
}

static thal_status check_name(const thal_config *config, thal_config_side side, thal_pb message,
                              const char *field, thal_view name)
{
    const thal_tensor_spec *spec = thal_config_side_find(side, name);
    if (!spec)
        return fail_unknown_name(config, side, message, field, thal_pb_keep(message, name));
    if (spec->datatype == THAL_TYPE_INVALID)
        return thal_config_fail(config, message, field,
                                "%s '%s' is a sequence, a map or another type that cannot be "
                                "served; remove it, or export it as a tensor",
                                side.role, spec->name);
    return THAL_OK;
}

static thal_status check_listed(const thal_config *config, thal_config_side side, thal_pb parent,
                                const char *list, const char *field)
{
    thal_status status = THAL_OK;
    THAL_CONFIG_EACH (item, parent, list)
        THAL_CONFIG_ALSO(config, status,
                         check_name(config, side, item, field, thal_pb_view(item, field)));
    return status;
}

thal_status thal_config_check_names(const thal_config *config, const thal_signature *signature)
{
    thal_config_side inputs = thal_config_side_of(signature, true);
    thal_config_side outputs = thal_config_side_of(signature, false);
    thal_pb sequence = thal_pb_child(config->message, "sequence_batching");
    thal_status status = check_listed(config, inputs, config->message, "input", "name");
    THAL_CONFIG_ALSO(config, status,
                     check_listed(config, outputs, config->message, "output", "name"));
    THAL_TRY(status);
    THAL_TRY(check_listed(config, inputs, sequence, "control_input", "name"));
    THAL_TRY(check_listed(config, inputs, sequence, "state", "input_name"));
    THAL_TRY(check_listed(config, outputs, sequence, "state", "output_name"));
    THAL_CONFIG_EACH (item, config->message, "batch_input") {
        for (size_t i = 0; i < thal_pb_count(item, "target_name"); i++)
            THAL_TRY(check_name(config, inputs, item, "target_name",
                                thal_pb_view_at(item, "target_name", i)));
    }
    return THAL_OK;
}

static thal_status check_datatype(const thal_config *config, thal_pb message, thal_config_side side,
                                  const thal_tensor_spec *spec)
{
    thal_datatype given = (thal_datatype)thal_pb_int(message, "data_type");
    if (given == spec->datatype)
        return THAL_OK;
    const char *right = thal_datatype_config_name(spec->datatype);
    return thal_config_fail(config, message, "data_type",
                            "%s '%s' is %s in the config, but %s in the model; write data_type: %s",
                            side.role, spec->name, thal_datatype_config_name(given), right, right);
}

/* A config may pin what the model leaves open. The reverse is harmless only for an output: for an
 * input it would let in requests that the model cannot run. */
static bool dims_fit(const pairing *pair, const int64_t *dims, size_t rank, size_t skipped)
{
    if (rank + skipped != (size_t)pair->spec->rank)
        return false;
    for (size_t i = 0; i < rank; i++) {
        int64_t size = pair->spec->shape[i + skipped];
        if (size != -1 && size != dims[i] && (pair->side.is_input || dims[i] != -1))
            return false;
    }
    return true;
}

static void add_fix(const pairing *pair, bool batched, thal_text *text)
{
    size_t rank;
    const int64_t *dims = thal_config_suitable_dims(pair->spec, batched, &rank);
    if (batched && pair->spec->rank == 1)
        thal_text_add(text, "dims: [1] and reshape: { shape: [] }");
    else if (pair->tensor->has_reshape)
        thal_text_printf(text, "reshape: { shape: %s }", thal_shape_text(dims, rank).text);
    else
        thal_text_printf(text, "dims: %s", thal_shape_text(dims, rank).text);
}

static void explain_shape(const pairing *pair, thal_text *text)
{
    const thal_config_tensor *tensor = pair->tensor;
    uint32_t batch = pair->config->max_batch_size;
    bool lacks_batch = !batch && dims_fit(pair, tensor->model_dims, tensor->model_rank, 1);
    if (batch)
        thal_text_printf(text, "with max_batch_size %u the batch dimension is implied, so ", batch);
    else if (lacks_batch)
        thal_text_add(text, "with max_batch_size 0 no batch dimension is added, so ");
    thal_text_add(text, "write ");
    add_fix(pair, batch > 0, text);
    if (lacks_batch && pair->spec->shape[0] == -1)
        thal_text_add(text, ", or set max_batch_size above 0");
}

static thal_status fail_shape(const pairing *pair)
{
    const thal_config_tensor *tensor = pair->tensor;
    const char *field = tensor->has_reshape ? "reshape" : "dims";
    thal_text fix = {0};
    explain_shape(pair, &fix);
    thal_status status = thal_config_fail(
        pair->config, pair->message, field, "%s '%s' has %s %s, but the model's shape is %s; %s",
        pair->side.role, tensor->name, field,
        thal_shape_text(tensor->model_dims, tensor->model_rank).text,
        thal_shape_text(pair->spec->shape, (size_t)pair->spec->rank).text, thal_text_string(&fix));
    thal_text_deinit(&fix);
    return status;
}

static thal_status fail_unbatchable(const pairing *pair)
{
    thal_shape_string shape = thal_shape_text(pair->spec->shape, (size_t)pair->spec->rank);
    return thal_config_fail(pair->config, pair->config->message, "max_batch_size",
                            "max_batch_size is %u, but the model cannot batch: its %s '%s' has the "
                            "shape %s, whose first dimension is fixed; write max_batch_size: 0 and "
                            "dims: %s, or export the model with a dynamic first dimension",
                            pair->config->max_batch_size, pair->side.role, pair->spec->name,
                            shape.text, shape.text);
}

/* A config has no way to write a scalar, so dims of all ones stand for it. */
static thal_status adapt_scalar(const pairing *pair)
{
    thal_config_tensor *tensor = pair->tensor;
    for (size_t i = 0; i < tensor->model_rank; i++) {
        if (tensor->model_dims[i] != 1)
            return thal_config_fail(pair->config, pair->message, "dims",
                                    "%s '%s' is a scalar in the model; write dims: [1]",
                                    pair->side.role, tensor->name);
    }
    if (!pair->config->max_batch_size) {
        tensor->has_reshape = true;
        tensor->model_rank = 0;
    }
    return THAL_OK;
}

static thal_status check_shape(const pairing *pair)
{
    const thal_tensor_spec *spec = pair->spec;
    const thal_config_tensor *tensor = pair->tensor;
    uint32_t batch = pair->config->max_batch_size;
    if (spec->rank < 0 ||
        (!pair->side.is_input && targets(pair->config, "batch_output", spec->name)))
        return THAL_OK;
    if (tensor->ragged && batch) {
        if (spec->rank == 1 && spec->shape[0] == -1)
            return THAL_OK;
        return thal_config_fail(pair->config, pair->message, "allow_ragged_batch",
                                "a ragged input reaches the model joined into the shape [-1], but "
                                "the model's '%s' is %s; remove allow_ragged_batch",
                                spec->name, thal_shape_text(spec->shape, (size_t)spec->rank).text);
    }
    if (spec->rank == 0)
        return adapt_scalar(pair);
    if (batch && spec->shape[0] != -1 && !(batch == 1 && spec->shape[0] == 1))
        return fail_unbatchable(pair);
    return dims_fit(pair, tensor->model_dims, tensor->model_rank, batch > 0) ? THAL_OK
                                                                             : fail_shape(pair);
}

static thal_status check_side(thal_config *config, thal_config_side side)
{
    /* The arrays are const only to those who read a finished config. */
    thal_config_tensor *tensors =
        (thal_config_tensor *)(side.is_input ? config->inputs : config->outputs);
    thal_status status = THAL_OK;
    for (size_t i = 0; i < thal_pb_count(config->message, side.role); i++) {
        thal_pb message = thal_pb_child_at(config->message, side.role, i);
        pairing pair = {config, side, message, &tensors[i],
                        thal_config_side_find(side, thal_pb_view(message, "name"))};
        THAL_CONFIG_ALSO(config, status, check_datatype(config, message, side, pair.spec));
        THAL_CONFIG_ALSO(config, status, check_shape(&pair));
        if (!status && tensors[i].optional && !pair.spec->optional)
            thal_config_warn(config, message, "optional",
                             "input '%s' is optional, but the model has no default for it, so "
                             "requests without it will fail",
                             pair.spec->name);
    }
    return status;
}

static thal_status check_fed(const thal_config *config, thal_config_side inputs,
                             const thal_tensor_spec *spec)
{
    if (spec->optional || thal_config_mentions(config, inputs, spec->name))
        return THAL_OK;
    if (spec->datatype == THAL_TYPE_INVALID)
        return thal_config_fail(config, config->message, "input",
                                "the model's input '%s' is a sequence, a map or another type that "
                                "cannot be served; export the model with tensors as inputs",
                                spec->name);
    size_t rank;
    bool batched = config->max_batch_size > 0;
    const int64_t *dims = thal_config_suitable_dims(spec, batched, &rank);
    return thal_config_fail(config, config->message, "input",
                            "the model needs input '%s', which the config leaves out; add input { "
                            "name: \"%s\" data_type: %s dims: %s%s }",
                            spec->name, spec->name, thal_datatype_config_name(spec->datatype),
                            spec->rank < 0 ? "[...]" : thal_shape_text(dims, rank).text,
                            batched && spec->rank == 1 ? " reshape: { shape: [] }" : "");
}

/* The inputs that the server fills in itself. */
static thal_status check_made_inputs(const thal_config *config, thal_config_side inputs)
{
    THAL_CONFIG_EACH (item, config->message, "batch_input") {
        for (size_t i = 0; i < thal_pb_count(item, "target_name"); i++) {
            thal_view name = thal_pb_view_at(item, "target_name", i);
            THAL_TRY(check_datatype(config, item, inputs, thal_config_side_find(inputs, name)));
        }
    }
    THAL_CONFIG_EACH (state, thal_pb_child(config->message, "sequence_batching"), "state") {
        thal_view name = thal_pb_view(state, "input_name");
        THAL_TRY(check_datatype(config, state, inputs, thal_config_side_find(inputs, name)));
    }
    return THAL_OK;
}

static thal_status check_outputs(thal_config *config, const thal_signature *signature)
{
    if (!config->output_count)
        return thal_config_fail(config, config->message, "output",
                                "the model has no output to serve; list one of its tensors under "
                                "output");
    return check_side(config, thal_config_side_of(signature, false));
}

thal_status thal_config_check_signature(thal_config *config, const thal_signature *signature)
{
    thal_config_side inputs = thal_config_side_of(signature, true);
    thal_status status = check_side(config, inputs);
    for (size_t i = 0; i < inputs.count; i++)
        THAL_CONFIG_ALSO(config, status, check_fed(config, inputs, &inputs.specs[i]));
    THAL_CONFIG_ALSO(config, status, check_made_inputs(config, inputs));
    THAL_CONFIG_ALSO(config, status, check_outputs(config, signature));
    return status;
}
