#include "schedule/batch/rules.h"

#include "base/checked.h"

static thal_queue_policy read_policy(thal_pb policy, uint64_t priority, uint32_t default_max_size)
{
    uint32_t max_size = (uint32_t)thal_pb_int(policy, "max_queue_size");
    return (thal_queue_policy){
        .priority = priority,
        .max_size = max_size ? max_size : default_max_size,
        .timeout_us = (uint64_t)thal_pb_int(policy, "default_timeout_microseconds"),
        .allow_timeout_override = thal_pb_int(policy, "allow_timeout_override"),
        .delay_on_timeout = thal_pb_has(policy, "timeout_action"),
    };
}

thal_status thal_batching_rules_read(const thal_model *model, thal_arena *arena,
                                     thal_batching_rules *out_rules)
{
    const thal_config *config = model->config;
    uint32_t default_max_queue_size = model->runtime->default_max_queue_size;
    thal_pb batching = thal_pb_child(config->message, "dynamic_batching");
    size_t policy_count = thal_pb_count(batching, "priority_queue_policy");
    /* By default it is max_batch_size, which a measured limit replaces. */
    size_t preferred_count =
        config->measures_batch_limit ? 0 : thal_pb_count(batching, "preferred_batch_size");
    thal_queue_policy *policies = THAL_ARENA_NEW(arena, thal_queue_policy, policy_count);
    uint32_t *preferred = THAL_ARENA_NEW(arena, uint32_t, preferred_count);
    if (!policies || !preferred)
        return thal_fail_memory();

    thal_pb_entry entry = {0};
    for (size_t i = 0; thal_pb_next(batching, "priority_queue_policy", &entry); i++)
        policies[i] = read_policy(entry.child, (uint64_t)entry.int_key, default_max_queue_size);
    for (size_t i = 0; i < preferred_count; i++)
        preferred[i] = (uint32_t)thal_pb_int_at(batching, "preferred_batch_size", i);

    out_rules->queue = (thal_queue_rules){
        .level_count = (uint64_t)thal_pb_int(batching, "priority_levels"),
        .default_priority = (uint64_t)thal_pb_int(batching, "default_priority_level"),
        .default_policy =
            read_policy(thal_pb_child(batching, "default_queue_policy"), 0, default_max_queue_size),
        .policies = policies,
        .policy_count = policy_count,
        .preserve_ordering = thal_pb_int(batching, "preserve_ordering"),
    };
    out_rules->batch = (thal_batch_policy){
        .max_rows = batching.message ? THAL_MAX(config->max_batch_size, 1) : 1,
        .preferred_rows = preferred,
        .preferred_count = preferred_count,
        .delay_us = (uint64_t)thal_pb_int(batching, "max_queue_delay_microseconds"),
        .config = config,
        .max_padded_elements = thal_config_max_padded_elements(config, model->plan.uses_gpu),
    };
    out_rules->latency_target_us = (uint64_t)thal_pb_int(batching, "latency_target_microseconds");
    out_rules->is_dynamic = batching.message != NULL;
    out_rules->is_plain = !batching.message && !default_max_queue_size;
    return THAL_OK;
}
