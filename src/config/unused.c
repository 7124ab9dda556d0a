/* The fields that parse and validate, but that nothing acts on. */
#include "config/internal.h"

static const struct unused_field {
    const char *parent; /* NULL at the top level. */
    bool parent_is_list;
    const char *name;
} unused_fields[] = {
    {"model_repository_agents", false, "agents"},
    {"input", true, "is_shape_tensor"},
    {"input", true, "is_non_linear_format_io"},
    {"output", true, "is_shape_tensor"},
    {"output", true, "is_non_linear_format_io"},
    {"instance_group", true, "secondary_devices"},
    {"instance_group", true, "host_policy"},
    {"optimization", false, "priority"},
    {"optimization", false, "cuda"},
    {"optimization", false, "gather_kernel_buffer_threshold"},
    {"optimization", false, "eager_batching"},
};

static void warn(const thal_config *config, thal_pb message, const char *parent, const char *name)
{
    thal_config_warn(config, message, name, "%s%s%s is accepted, but has no effect on this server",
                     parent ? parent : "", parent ? "." : "", name);
}

/* The message to look for the field in: of a list, the first that sets it. May be absent. */
static thal_pb find_holder(thal_pb root, const struct unused_field *field)
{
    if (!field->parent)
        return root;
    if (!field->parent_is_list)
        return thal_pb_child(root, field->parent);
    THAL_CONFIG_EACH (item, root, field->parent) {
        if (thal_pb_has(item, field->name))
            return item;
    }
    return (thal_pb){0};
}

void thal_config_warn_unused(const thal_config *config)
{
    for (size_t i = 0; i < THAL_COUNT(unused_fields); i++) {
        const struct unused_field *field = &unused_fields[i];
        thal_pb holder = find_holder(config->message, field);
        if (holder.message && thal_pb_has(holder, field->name))
            warn(config, holder, field->parent, field->name);
    }
    THAL_CONFIG_EACH (step, thal_pb_child(config->message, "ensemble_scheduling"), "step") {
        if (thal_pb_has(step, "model_namespace"))
            warn(config, step, "step", "model_namespace");
    }
    thal_pb cache = thal_pb_child(config->message, "response_cache");
    if (thal_pb_int(cache, "enable") && config->decoupled)
        thal_config_warn(
            config, cache, "enable",
            "response_cache.enable has no effect on an ensemble with a decoupled step; remove it");
    else if (thal_pb_int(cache, "enable") && !thal_config_state_of(config)->options.has_cache)
        thal_config_warn(config, cache, "enable",
                         "response_cache.enable has no effect on this server, which has no cache; "
                         "start it with --cache-config=local,size=BYTES");
    thal_pb optimization = thal_pb_child(config->message, "optimization");
    if (thal_pb_has(optimization, "execution_accelerators") && !config->traits.takes_accelerators)
        warn(config, optimization, "optimization", "execution_accelerators");
    THAL_CONFIG_EACH (state, thal_pb_child(config->message, "sequence_batching"), "state") {
        if (thal_pb_has(state, "use_same_buffer_for_input_output"))
            warn(config, state, "state", "use_same_buffer_for_input_output");
        if (thal_pb_has(state, "use_growable_memory"))
            warn(config, state, "state", "use_growable_memory");
    }
    if (!config->path && !config->input_count && !config->output_count)
        thal_config_warn(config, config->message, NULL,
                         "the model has no inputs and no outputs; list them in a config.pbtxt in "
                         "its folder, and serve that folder");
}
