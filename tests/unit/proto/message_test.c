#include "proto/fixture.h"

static void assert_json(thal_pb pb, const char *expected)
{
    thal_text text = {0};
    thal_pb_write_json(pb, &text);
    if (!strstr(thal_text_string(&text), expected))
        fail_msg("%s lacks %s", thal_text_string(&text), expected);
    thal_text_deinit(&text);
}

static void absent_messages_read_as_defaults(void **state)
{
    thal_pb absent = thal_pb_child(read_config(state, ""), "dynamic_batching");
    thal_pb deeper = thal_pb_child(absent, "default_queue_policy");
    assert_null(deeper.message);
    assert_int_equal(thal_pb_int(deeper, "max_queue_size"), 0);
    assert_int_equal(thal_pb_count(absent, "preferred_batch_size"), 0);
    assert_false(thal_pb_next(absent, "priority_queue_policy", &(thal_pb_entry){0}));
}

static void writes_survive_the_wire(void **state)
{
    thal_pb pb = read_config(state, "");
    thal_pb_set_string(pb, "name", "a");
    thal_pb_add_int(thal_pb_add_child(pb, "input"), "dims", -1);
    thal_pb_set_string(thal_pb_put(pb, "parameters", "k"), "string_value", "v");
    thal_pb_set_int(thal_pb_mutable(pb, "dynamic_batching"), "priority_levels", -1);

    thal_view wire;
    thal_pb back = read_config(state, "");
    assert_null(thal_pb_encode(pb, &wire));
    assert_null(thal_pb_decode(back, wire.data, wire.size, true));
    assert_string_equal(thal_pb_string(back, "name"), "a");
    assert_true(thal_pb_int_at(thal_pb_child_at(back, "input", 0), "dims", 0) == -1);
    assert_string_equal(thal_pb_lookup(back, "parameters.k.string_value"), "v");
    assert_json(back, "\"priority_levels\":18446744073709551615,");

    thal_status status = thal_pb_decode(back, wire.data, wire.size - 1, false);
    assert_int_equal(thal_status_code(status), THAL_INVALID_ARG);
    thal_status_free(status);
}

static void iterates_over_every_entry(void **state)
{
    thal_pb pb = read_config(state, "dynamic_batching { priority_queue_policy [{key: 0}, {key: 2}, "
                                    "{key: 40}] } metric_tags [{key: 'a' value: 'b'}]");
    thal_pb batcher = thal_pb_child(pb, "dynamic_batching");
    int64_t sum = 0;
    for (thal_pb_entry entry = {0}; thal_pb_next(batcher, "priority_queue_policy", &entry);)
        sum += 100 + entry.int_key;
    assert_int_equal(sum, 342);
    thal_pb_entry tag = {0};
    assert_true(thal_pb_next(pb, "metric_tags", &tag));
    assert_true(thal_view_is(tag.key, "a") && thal_view_is(tag.value, "b"));
    assert_false(thal_pb_next(pb, "metric_tags", &tag));
}

static void lookups_that_lead_nowhere_give_null(void **state)
{
    static const char *const paths[] = {
        "",           "nope",         "name.x",
        "input",      "input.",       "input.0",
        "input.1",    "input.x.name", "parameters.k",
        "parameters", "parameters.j", "optimization.graph.level",
    };
    thal_pb pb = read_config(state, "input {} parameters { key: 'k' }");
    for (size_t i = 0; i < THAL_COUNT(paths); i++)
        assert_null(thal_pb_lookup(pb, paths[i]));
}

static void json_follows_triton(void **state)
{
    thal_pb pb = read_config(
        state, "name: 'a\"\\n' input { dims: -1 } instance_group { secondary_devices { device_id: "
               "3 } } metric_tags [{key: 'b'}, {key: 'ab'}, {key: 'a'}] optimization { cuda { "
               "graph_spec { input { key: 'x' value { dim: 7 } } } } } sequence_batching { state { "
               "dims: 5 initial_state { dims: 5 zero_data: false } } direct { "
               "minimum_slot_utilization: nan } }");
    assert_json(pb, "{\"name\":\"a\\\"\\n\",\"platform\":\"\",\"backend\":\"\",\"runtime\":\"\","
                    "\"max_batch_size\":0,");
    assert_json(pb, "\"format\":\"FORMAT_NONE\",\"dims\":[-1],\"is_shape_tensor\":false");
    assert_json(pb, "\"output\":[],");
    assert_json(pb, "\"metric_tags\":{\"a\":\"\",\"ab\":\"\",\"b\":\"\"},\"parameters\":{}");
    assert_json(pb, "\"device_id\":\"3\"");
    assert_json(pb, "\"dim\":[\"7\"]");
    assert_json(pb, "\"dims\":[5],\"initial_state\":[{\"data_type\":\"TYPE_INVALID\",\"dims\":"
                    "[\"5\"],\"zero_data\":false,\"name\":\"\"}]");
    assert_json(pb, "\"minimum_slot_utilization\":\"NaN\"");
}

static void json_strings_must_be_unicode(void **state)
{
    static const char *const texts[] = {"{\"name\":\"\xff\"}", "{\"name\":\"\\udc00\"}",
                                        "{\"parameters\":{\"\xc3\":{}}}"};
    for (size_t i = 0; i < THAL_COUNT(texts); i++) {
        thal_pb pb = thal_pb_create(*state, "inference.ModelConfig");
        thal_status status = thal_pb_read_json(pb, texts[i], strlen(texts[i]));
        assert_non_null(status);
        assert_int_equal(thal_status_code(status), THAL_INVALID_ARG);
        thal_status_free(status);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(absent_messages_read_as_defaults),
        cmocka_unit_test(writes_survive_the_wire),
        cmocka_unit_test(iterates_over_every_entry),
        cmocka_unit_test(lookups_that_lead_nowhere_give_null),
        cmocka_unit_test(json_follows_triton),
        cmocka_unit_test(json_strings_must_be_unicode),
    };
    return cmocka_run_group_tests(tests, store_setup, store_teardown);
}
