/* The defaults and rules of dynamic_batching and sequence_batching. */
#include "config/internal.h"

enum {
    TIMEOUT_DELAY = 1,  /* ModelQueuePolicy.DELAY */
    CONTROL_CORRID = 3, /* CONTROL_SEQUENCE_CORRID, the last kind */
    DEFAULT_IDLE_US = 1000000,
};

static thal_status settle_preferred_sizes(const thal_config *config, thal_pb batcher)
{
    const char *field = "preferred_batch_size";
    uint32_t most = config->max_batch_size;
    if (most && !thal_pb_has(batcher, field))
        thal_pb_add_int(batcher, field, most);
    for (size_t i = 0; i < thal_pb_count(batcher, field); i++) {
        intmax_t size = thal_pb_int_at(batcher, field, i);
        if (size < 1)
            return thal_config_fail(config, batcher, field,
                                    "preferred_batch_size %jd is not a batch; write 1 or more",
                                    size);
        if (size > most)
            return thal_config_fail(config, batcher, field,
                                    "preferred_batch_size %jd is above max_batch_size %u; remove "
                                    "it, or write max_batch_size: %jd",
                                    size, most, size);
    }
    return THAL_OK;
}

static thal_status check_order(const thal_config *config, thal_pb batcher, thal_pb policy)
{
    if (thal_pb_has(batcher, "preserve_ordering") &&
        thal_pb_has(policy, "default_timeout_microseconds") &&
        thal_pb_int(policy, "timeout_action") == TIMEOUT_DELAY)
        return thal_config_fail(config, policy, "timeout_action",
                                "DELAY reorders requests, which preserve_ordering forbids; write "
                                "timeout_action: REJECT, or remove preserve_ordering");
    return THAL_OK;
}

static thal_status check_latency_target(const thal_config *config, thal_pb batcher)
{
    const char *field = "latency_target_microseconds";
    if (!thal_pb_has(batcher, field))
        return THAL_OK;
    if (!thal_pb_int(batcher, field))
        return thal_config_fail(config, batcher, field,
                                "no request takes 0 microseconds; write the latency that 99 in 100 "
                                "requests should stay within, or remove %s",
                                field);
    if (thal_pb_has(batcher, "max_queue_delay_microseconds"))
        return thal_config_fail(config, batcher, field,
                                "with %s the server picks the wait; remove "
                                "max_queue_delay_microseconds",
                                field);
    return THAL_OK;
}

static thal_status settle_dynamic(const thal_config *config, thal_pb batcher)
{
    THAL_TRY(check_latency_target(config, batcher));
    THAL_TRY(settle_preferred_sizes(config, batcher));
    uintmax_t levels = (uint64_t)thal_pb_int(batcher, "priority_levels");
    uintmax_t usual = (uint64_t)thal_pb_int(batcher, "default_priority_level");
    if (levels && (usual < 1 || usual > levels))
        return thal_config_fail(config, batcher,
                                usual ? "default_priority_level" : "priority_levels",
                                "with priority_levels %ju, write a default_priority_level from 1 "
                                "to %ju",
                                levels, levels);
    if (levels > 1 && thal_pb_has(batcher, "preserve_ordering"))
        return thal_config_fail(config, batcher, "preserve_ordering",
                                "priority_levels reorder requests, which preserve_ordering "
                                "forbids; remove one of the two");
    THAL_TRY(check_order(config, batcher, thal_pb_child(batcher, "default_queue_policy")));
    for (thal_pb_entry entry = {0}; thal_pb_next(batcher, "priority_queue_policy", &entry);) {
        uintmax_t level = (uint64_t)entry.int_key;
        if (levels && (level < 1 || level > levels))
            return thal_config_fail(config, entry.child, NULL,
                                    "priority_queue_policy names level %ju; write a key from 1 to "
                                    "priority_levels, %ju",
                                    level, levels);
        THAL_TRY(check_order(config, batcher, entry.child));
    }
    return THAL_OK;
}

static thal_status check_control(const thal_config *config, thal_pb control)
{
    static const char *const lists[] = {"int32_false_true", "fp32_false_true", "bool_false_true"};
    size_t given = 0;
    size_t values = 0;
    for (size_t i = 0; i < THAL_COUNT(lists); i++) {
        given += thal_pb_has(control, lists[i]);
        values += thal_pb_count(control, lists[i]);
    }
    if (thal_pb_int(control, "kind") != CONTROL_CORRID) {
        if (given == 1 && values == 2)
            return THAL_OK;
        return thal_config_fail(
            config, control, NULL,
            "this control needs one pair of values; write int32_false_true: "
            "[0, 1], fp32_false_true: [0, 1] or bool_false_true: [false, true]");
    }
    int64_t type = thal_pb_int(control, "data_type");
    bool fits = type == THAL_TYPE_UINT64 || type == THAL_TYPE_INT64 || type == THAL_TYPE_UINT32 ||
                type == THAL_TYPE_INT32 || type == THAL_TYPE_BYTES;
    if (fits && !given)
        return THAL_OK;
    return thal_config_fail(config, control, "data_type",
                            "CONTROL_SEQUENCE_CORRID takes only a data_type; write TYPE_UINT64, "
                            "TYPE_INT64, TYPE_UINT32, TYPE_INT32 or TYPE_STRING");
}

static thal_status check_controls(const thal_config *config, thal_pb batcher)
{
    thal_view users[CONTROL_CORRID + 1] = {{0}};
    THAL_CONFIG_EACH (input, batcher, "control_input") {
        thal_view name = thal_pb_view(input, "name");
        if (!name.size)
            return thal_config_fail(config, input, NULL,
                                    "this control_input has no name; name the model's input");
        for (size_t i = 0; i < THAL_COUNT(users); i++) {
            if (users[i].size && thal_view_equal(users[i], name))
                return thal_config_fail(config, input, "name",
                                        "control_input '%.*s' is listed twice; remove one",
                                        THAL_VIEW(name));
        }
        THAL_CONFIG_EACH (control, input, "control") {
            uint64_t kind = (uint64_t)thal_pb_int(control, "kind");
            if (kind > CONTROL_CORRID || users[kind].size)
                return thal_config_fail(config, control, "kind",
                                        "%s is unknown or already in use; give each kind of "
                                        "control to one input",
                                        thal_pb_lookup(control, "kind"));
            users[kind] = name;
            THAL_TRY(check_control(config, control));
        }
    }
    return THAL_OK;
}

static thal_status check_state(const thal_config *config, thal_pb state)
{
    static const char *const needed[] = {"input_name", "output_name", "data_type"};
    for (size_t i = 0; i < THAL_COUNT(needed); i++) {
        if (!thal_pb_has(state, needed[i]))
            return thal_config_fail(config, state, NULL, "this state has no %s; add one",
                                    needed[i]);
    }
    if (thal_pb_count(state, "initial_state") > 1)
        return thal_config_fail(config, state, "initial_state",
                                "a state has only one initial_state; remove the others");
    THAL_CONFIG_EACH (initial, state, "initial_state") {
        if (thal_pb_int(initial, "data_type") != thal_pb_int(state, "data_type"))
            return thal_config_fail(config, initial, "data_type",
                                    "initial_state must have the type of its state; write "
                                    "data_type: %s",
                                    thal_pb_lookup(state, "data_type"));
        if (!thal_pb_has(initial, "zero_data") && !thal_pb_has(initial, "data_file"))
            return thal_config_fail(
                config, initial, NULL,
                "initial_state has no data; add zero_data: true or a data_file");
    }
    return THAL_OK;
}

static thal_status settle_sequence(const thal_config *config, thal_pb batcher)
{
    if (!thal_pb_has(batcher, "max_sequence_idle_microseconds"))
        thal_pb_set_int(batcher, "max_sequence_idle_microseconds", DEFAULT_IDLE_US);
    if (thal_pb_has(batcher, "oldest"))
        THAL_TRY(settle_preferred_sizes(config, thal_pb_child(batcher, "oldest")));
    thal_pb direct = thal_pb_child(batcher, "direct");
    double utilization = thal_pb_double(direct, "minimum_slot_utilization");
    if (!(utilization >= 0 && utilization <= 1))
        return thal_config_fail(config, direct, "minimum_slot_utilization",
                                "minimum_slot_utilization is a fraction; write one from 0 to 1");
    THAL_CONFIG_EACH (state, batcher, "state")
        THAL_TRY(check_state(config, state));
    return check_controls(config, batcher);
}

thal_status thal_config_settle_scheduler(thal_config *config)
{
    thal_pb dynamic = thal_pb_child(config->message, "dynamic_batching");
    if (dynamic.message)
        return settle_dynamic(config, dynamic);
    thal_pb sequence = thal_pb_child(config->message, "sequence_batching");
    return sequence.message ? settle_sequence(config, sequence) : THAL_OK;
}
