/* Instance groups: where a model's copies run, and how many there are. */
#include "config/internal.h"

enum {
    MOST_INSTANCES = 4096
};

static int64_t instance_count(const thal_config *config, thal_pb group)
{
    int64_t count = thal_pb_int(group, "count");
    if (count > 0)
        return count;
    /* A group that was meant for a GPU keeps the count that it would have had there. */
    int64_t kind = thal_pb_int(group, "kind");
    bool doubled = thal_config_has_backend(config, "onnxruntime") ||
                   thal_config_has_backend(config, "tensorflow");
    return doubled && (kind == THAL_GROUP_AUTO || kind == THAL_GROUP_CPU) ? 2 : 1;
}

static thal_status check_group(const thal_config *config, thal_pb group)
{
    int64_t kind = thal_pb_int(group, "kind");
    if (kind < 0 || kind > THAL_GROUP_MODEL)
        return thal_config_fail(config, group, "kind", "unknown kind; write kind: KIND_CPU");
    if (kind == THAL_GROUP_GPU && !thal_config_state_of(config)->options.gpu_fallback)
        return thal_config_fail(config, group, "kind",
                                "KIND_GPU needs a GPU, and none can be used; write kind: KIND_CPU, "
                                "or start the server with --gpu-fallback=cpu");
    if (kind != THAL_GROUP_GPU && kind != THAL_GROUP_AUTO && thal_pb_has(group, "gpus"))
        return thal_config_fail(config, group, "gpus",
                                "only a KIND_GPU group can list gpus; remove them");
    if (thal_pb_has(group, "profile") && !thal_config_has_backend(config, "tensorrt"))
        return thal_config_fail(config, group, "profile",
                                "only TensorRT models have a profile; remove it");
    return THAL_OK;
}

thal_status thal_config_check_instances(const thal_config *config)
{
    int64_t total = 0;
    THAL_CONFIG_EACH (group, config->message, "instance_group") {
        THAL_TRY(check_group(config, group));
        total += instance_count(config, group);
        if (total > MOST_INSTANCES)
            return thal_config_fail(config, group, "count",
                                    "a model can have at most %d instances; lower the count",
                                    MOST_INSTANCES);
    }
    return THAL_OK;
}

static void settle_kind(const thal_config *config, thal_pb group)
{
    int64_t kind = thal_pb_int(group, "kind");
    if (kind != THAL_GROUP_AUTO && kind != THAL_GROUP_GPU)
        return;
    if (kind == THAL_GROUP_GPU)
        thal_config_warn(config, group, "kind",
                         "KIND_GPU runs on the CPU, because of --gpu-fallback=cpu");
    else if (thal_pb_has(group, "gpus"))
        thal_config_warn(config, group, "gpus", "no GPU can be used, so this runs on the CPU");
    thal_pb_clear(group, "gpus");
    thal_pb_set_int(group, "kind", THAL_GROUP_CPU);
}

void thal_config_settle_instances(thal_config *config)
{
    thal_pb message = config->message;
    if (!thal_pb_has(message, "instance_group"))
        thal_pb_set_string(thal_pb_add_child(message, "instance_group"), "name", config->name);
    for (size_t i = 0; i < thal_pb_count(message, "instance_group"); i++) {
        thal_pb group = thal_pb_child_at(message, "instance_group", i);
        if (!thal_pb_has(group, "name")) {
            const char *name = thal_arena_printf(&config->arena, "%s_%zu", config->name, i);
            message.store->failed |= !name;
            thal_pb_set_string(group, "name", name ? name : "");
        }
        thal_pb_set_int(group, "count", instance_count(config, group));
        settle_kind(config, group);
    }
}
