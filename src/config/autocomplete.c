/* Fills in what a config leaves out from what the model file declares. */
#include "config/internal.h"

static bool is_served(const thal_tensor_spec *spec)
{
    return spec->datatype != THAL_TYPE_INVALID && !spec->optional;
}

static bool starts_with_batch(thal_config_side side)
{
    for (size_t i = 0; i < side.count; i++) {
        const thal_tensor_spec *spec = &side.specs[i];
        if (is_served(spec) && (spec->rank < 1 || spec->shape[0] != -1))
            return false;
    }
    return true;
}

/* Whether some listed tensor spells out the model's first dimension, and so rules out batching. */
static bool lists_whole_shape(const thal_config *config, thal_config_side side)
{
    THAL_CONFIG_EACH (tensor, config->message, side.role) {
        const thal_tensor_spec *spec = thal_config_side_find(side, thal_pb_view(tensor, "name"));
        thal_pb reshape = thal_pb_child(tensor, "reshape");
        size_t rank =
            reshape.message ? thal_pb_count(reshape, "shape") : thal_pb_count(tensor, "dims");
        bool ragged = side.is_input && thal_pb_has(tensor, "allow_ragged_batch");
        if (spec && !ragged && rank && (int64_t)rank == spec->rank)
            return true;
    }
    return false;
}

bool thal_config_spells_out(const thal_config *config, const char *role)
{
    THAL_CONFIG_EACH (tensor, config->message, role) {
        if (!thal_pb_has(tensor, "data_type") || !thal_pb_has(tensor, "dims"))
            return false;
    }
    return thal_pb_has(config->message, role);
}

static void fill_batching(thal_config *config, thal_config_side inputs, thal_config_side outputs)
{
    thal_pb message = config->message;
    if (!starts_with_batch(inputs) || !starts_with_batch(outputs))
        return;
    const thal_config_state *state = thal_config_state_of(config);
    bool is_our_limit = state->is_limit_amended;
    bool is_measured = false;
    if (!thal_pb_has(message, "max_batch_size") && !lists_whole_shape(config, inputs) &&
        !lists_whole_shape(config, outputs)) {
        uint32_t size = state->options.default_max_batch_size;
        thal_pb_set_int(message, "max_batch_size", THAL_MIN(size, (uint32_t)INT32_MAX));
        is_our_limit = size > 0;
        is_measured = state->options.measures_batch_limits;
    }
    bool has_sequences = thal_pb_has(message, "sequence_batching");
    bool is_asked = has_sequences ? !is_our_limit : thal_pb_has(message, "dynamic_batching");
    config->takes_any_rows |= is_our_limit && !has_sequences;
    if (is_asked || thal_pb_int(message, "max_batch_size") < 2)
        return;
    if (!has_sequences)
        thal_pb_mutable(message, "dynamic_batching");
    config->batches_unasked = true;
    config->measures_batch_limit = is_measured && !has_sequences;
    thal_pb_set_string(thal_pb_put(message, "parameters", THAL_AUTOMATIC_BATCHING), "string_value",
                       config->measures_batch_limit ? THAL_MEASURED_BATCHING : "true");
}

static bool says_measured(thal_pb parameter)
{
    return parameter.message &&
           thal_view_is(thal_pb_view(parameter, "string_value"), THAL_MEASURED_BATCHING);
}

bool thal_config_asks_for_measured_limit(thal_pb message)
{
    if (!says_measured(thal_pb_find(message, "parameters", THAL_AUTOMATIC_BATCHING)))
        return false;
    thal_pb batching = thal_pb_child(message, "dynamic_batching");
    for (size_t i = 0; i < thal_pb_count(batching, "preferred_batch_size"); i++) {
        if (thal_pb_int_at(batching, "preferred_batch_size", i) != THAL_DEFAULT_MAX_BATCH_SIZE)
            return false;
    }
    return batching.message &&
           thal_pb_int(message, "max_batch_size") == THAL_DEFAULT_MAX_BATCH_SIZE;
}

thal_status thal_config_read_automatic_batching(thal_config *config)
{
    thal_pb message = config->message;
    thal_pb parameter = thal_pb_find(message, "parameters", THAL_AUTOMATIC_BATCHING);
    if (!parameter.message)
        return THAL_OK;
    bool is_on;
    if (!says_measured(parameter) &&
        (!thal_parse_bool(thal_pb_string(parameter, "string_value"), &is_on) || !is_on))
        return thal_config_fail(config, parameter, NULL,
                                "parameter " THAL_AUTOMATIC_BATCHING
                                " can only be \"true\" or \"" THAL_MEASURED_BATCHING "\"; remove "
                                "it, and write dynamic_batching {} to batch with no check, or "
                                "max_batch_size: 1 not to batch");
    bool has_sequences = thal_pb_has(message, "sequence_batching");
    config->takes_any_rows = thal_pb_has(message, "max_batch_size") && !has_sequences;
    config->batches_unasked = has_sequences || thal_pb_has(message, "dynamic_batching");
    config->measures_batch_limit = thal_config_asks_for_measured_limit(message);
    return THAL_OK;
}

static thal_status fill_tensor(const thal_config *config, thal_config_side side,
                               const thal_tensor_spec *spec, thal_pb tensor)
{
    if (!thal_pb_has(tensor, "data_type"))
        thal_pb_set_int(tensor, "data_type", spec->datatype);
    if (thal_pb_has(tensor, "dims"))
        return THAL_OK;
    if (spec->rank < 0 && side.is_input)
        return thal_config_fail(config, tensor, NULL,
                                "the model does not declare the shape of input '%s'; give it in "
                                "config.pbtxt, as in input { name: \"%s\" dims: [-1, 4] }",
                                spec->name, spec->name);
    if (spec->rank < 0) {
        thal_pb_add_int(tensor, "dims", -1); /* Outputs' dims are never checked. */
        return THAL_OK;
    }
    bool batched = thal_pb_has(config->message, "max_batch_size");
    size_t rank;
    const int64_t *dims = thal_config_suitable_dims(spec, batched, &rank);
    for (size_t i = 0; i < rank; i++)
        thal_pb_add_int(tensor, "dims", dims[i]);
    if (batched && spec->rank == 1)
        thal_pb_mutable(tensor, "reshape");
    return THAL_OK;
}

static void add_missing(thal_config *config, thal_config_side side)
{
    for (size_t i = 0; i < side.count; i++) {
        const thal_tensor_spec *spec = &side.specs[i];
        if (is_served(spec) && !thal_config_mentions(config, side, spec->name))
            thal_pb_set_string(thal_pb_add_child(config->message, side.role), "name", spec->name);
        else if (!side.is_input && spec->datatype == THAL_TYPE_INVALID)
            thal_config_warn(config, config->message, NULL,
                             "output '%s' is a sequence, a map or another type that cannot be "
                             "served, and is left out; export it as a tensor to get it",
                             spec->name);
    }
}

static thal_status fill_side(thal_config *config, thal_config_side side, bool extend)
{
    if (extend || !thal_pb_has(config->message, side.role))
        add_missing(config, side);
    THAL_CONFIG_EACH (tensor, config->message, side.role) {
        const thal_tensor_spec *spec = thal_config_side_find(side, thal_pb_view(tensor, "name"));
        if (spec)
            THAL_TRY(fill_tensor(config, side, spec, tensor));
    }
    return THAL_OK;
}

thal_status thal_config_autocomplete(thal_config *config, const thal_signature *signature)
{
    thal_config_side inputs = thal_config_side_of(signature, true);
    thal_config_side outputs = thal_config_side_of(signature, false);
    bool extends = config->traits.extends_whole_configs;
    if (!extends && thal_config_spells_out(config, "input") &&
        thal_config_spells_out(config, "output"))
        return THAL_OK;
    fill_batching(config, inputs, outputs);
    THAL_TRY(fill_side(config, inputs, extends));
    return fill_side(config, outputs, false);
}
