#include "proto/fixture.h"

static void reads_every_spelling(void **state)
{
    static const struct {
        const char *text, *path, *value;
    } cases[] = {
        {"", "name", ""},
        {"name: 'a' \"b\"\n 'c' # d", "name", "abc"},
        {"name: \"\\x41\\101\\u4e2d\\U0001F600\\ud83d\\ude00\\t\\'\\?\\\\\"", "name",
         "AA中😀😀\t'?\\"},
        {"name: \"a#b\"", "name", "a#b"},
        {"\xEF\xBB\xBF# 模型：“名”\r\n\tname: \"a\"\r\n", "name", "a"},
        {"# \xC4\xA3\xD0\xCD in GBK\nname: \"a\"", "name", "a"},
        {"max_batch_size: 0x1F;", "max_batch_size", "31"},
        {"max_batch_size: 010,", "max_batch_size", "8"},
        {"max_batch_size: - 2147483648", "max_batch_size", "-2147483648"},
        {"max_batch_size: 0 max_batch_size: 8", "max_batch_size", "8"},
        {"input: <dims: 1 dims: [2, 3] dims: []>", "input.0.dims.2", "3"},
        {"input [] input [{}, <name: 'b'>] input {}", "input.1.name", "b"},
        {"input { data_type: 11 }", "input.0.data_type", "TYPE_FP32"},
        {"input { optional: t }", "input.0.optional", "true"},
        {"input { optional: True }", "input.0.optional", "true"},
        {"input { optional: 0 }", "input.0.optional", "false"},
        {"dynamic_batching { priority_levels: 18446744073709551615 }",
         "dynamic_batching.priority_levels", "18446744073709551615"},
        {"dynamic_batching { priority_queue_policy { key: 2 value { max_queue_size: 5 } } }",
         "dynamic_batching.priority_queue_policy.2.max_queue_size", "5"},
        {"sequence_batching { direct { minimum_slot_utilization: .5e-1f } }",
         "sequence_batching.direct.minimum_slot_utilization", "0.05"},
        {"sequence_batching { direct { minimum_slot_utilization: -INF } }",
         "sequence_batching.direct.minimum_slot_utilization", "-Infinity"},
        {"parameters { value { string_value: 'v' } key: 'a.b' }", "parameters.a.b.string_value",
         "v"},
        {"parameters { key: 'a' }", "parameters.a.string_value", ""},
        {"metric_tags [{key: 'a' value: '1'}, {key: 'a' value: '2'}, {}]", "metric_tags.a", "2"},
    };
    for (size_t i = 0; i < THAL_COUNT(cases); i++) {
        const char *value = thal_pb_lookup(read_config(state, cases[i].text), cases[i].path);
        if (!value || strcmp(value, cases[i].value) != 0)
            fail_msg("%s gave %s", cases[i].text, value ? value : "nothing");
    }
}

static void assert_refused(void **state, const char *text, size_t size, const char *place,
                           const char *fix)
{
    thal_status status =
        thal_pb_read_text(thal_pb_create(*state, "inference.ModelConfig"), "f", text, size);
    const char *message = status ? thal_status_message(status) : "accepted";
    if (strncmp(message, place, strlen(place)) != 0 || !strstr(message, fix))
        fail_msg("%s gave %s", text, message);
    thal_status_free(status);
}

static void names_the_place_and_the_fix(void **state)
{
    static const struct {
        const char *text, *place, *fix;
    } cases[] = {
        {"\nmax_batchsize: 8", "f:2:1:", "did you mean 'max_batch_size'?"},
        {"input { datatype: TYPE_FP32 }", "f:1:9:", "did you mean 'data_type'?"},
        {"input { shape: [1] }", "f:1:9:", "did you mean 'dims'?"},
        {"colour: 1", "f:1:1:", "use one of name, platform"},
        {"preferred_batch_size: 4", "f:1:1:", "in dynamic_batching { preferred_batch_size: ... }"},
        {"dynamic_batching { max_queue_size: 4 }", "f:1:20:", "in default_queue_policy { max_q"},
        {"input {\noutput {} }", "f:2:1:", "belongs outside 'input'"},
        {"input { data_type: FP32 }", "f:1:20:", "did you mean TYPE_FP32?"},
        {"input { data_type: TYPE_BYTES }", "f:1:20:", "did you mean TYPE_STRING?"},
        {"input { data_type: TYPE_FLOAT32 }", "f:1:20:", "did you mean TYPE_FP32?"},
        {"input { data_type: \"TYPE_FP32\" }", "f:1:20:", "TYPE_FP32, without quotes"},
        {"input { data_type: 99 }", "f:1:20:", "write one of TYPE_INVALID, TYPE_BOOL"},
        {"name：\"a\"", "f:1:5:", "the ASCII ':'"},
        {"name: \"模型\"，", "f:1:11:", "the ASCII ','"},
        {"name: “a”", "f:1:7:", "a straight quote"},
        {"name: \"a”\n", "f:1:9:", "a straight quote"},
        {"name:\u00A0\"a\"", "f:1:6:", "no-break space"},
        {"// a model", "f:1:1:", "with '#'"},
        {"{\"name\": \"a\"}", "f:1:1:", "looks like JSON"},
        {"input [{\"name\": \"a\"}]", "f:1:9:", "field names have no quotes"},
        {"name: \"a\nbackend: \"b\"", "f:1:7:", "not closed"},
        {"name: \"a\\", "f:1:7:", "not closed"},
        {"name: \"C:\\models\"", "f:1:10:", "'\\m' is not a valid escape"},
        {"name: \"\\u12\"", "f:1:8:", "not a valid escape"},
        {"name: \"\xC4\"", "f:1:7:", "not UTF-8"},
        {"name: resnet", "f:1:7:", "write name: \"resnet\""},
        {"name = \"a\"", "f:1:6:", "expected ':'"},
        {"max_batch_size: \"8\"", "f:1:17:", "without quotes"},
        {"max_batch_size: 1.5", "f:1:17:", "a whole number"},
        {"max_batch_size: 2147483648", "f:1:17:", "from -2147483648 to 2147483647"},
        {"input { dims: 99999999999999999999 }", "f:1:15:", "out of range"},
        {"dynamic_batching { priority_levels: -1 }", "f:1:37:", "from 0 to"},
        {"input { dims: [None, 3] }", "f:1:16:", "write -1"},
        {"input { optional: yes }", "f:1:19:", "true or false"},
        {"name: 'a'\nname: 'b'", "f:2:1:", "already set on line 1"},
        {"dynamic_batching {}\nsequence_batching {}", "f:2:1:", "'dynamic_batching' on line 1"},
        {"dynamic_batching: true", "f:1:19:", "takes a block"},
        {"dynamic_batching [{}]", "f:1:18:", "remove the brackets"},
        {"input [{}\n{}]", "f:2:1:", "put ',' between"},
        {"input [{},]", "f:1:10:", "ends with a comma"},
        {"input [{\n]", "f:2:1:", "on line 1 is still open; add '}'"},
        {"input <", "f:1:8:", "add '>'"},
        {"}", "f:1:1:", "closes nothing"},
    };
    for (size_t i = 0; i < THAL_COUNT(cases); i++)
        assert_refused(state, cases[i].text, strlen(cases[i].text), cases[i].place, cases[i].fix);
    assert_refused(state, "\xFF\xFEn\0", 4, "f:1:1:", "UTF-16");
    assert_refused(state, "\0n\0a", 4, "f:1:1:", "UTF-16");
    assert_refused(state, "name: \0", 7, "f:1:7:", "0x00 is not text");
}

static void keeps_lines_through_a_copy(void **state)
{
    thal_pb copy = thal_pb_create(*state, "inference.ModelConfig");
    thal_pb_copy(copy, read_config(state, "\ninput [\n{\ndims: 1\ndims: 2 }]\nparameters {\n"
                                          "key: 'a' }"));
    thal_pb input = thal_pb_child_at(copy, "input", 0);
    assert_int_equal(thal_pb_line(copy, "input"), 2);
    assert_int_equal(thal_pb_line(input, "dims"), 4);
    assert_int_equal(thal_pb_line(input, "name"), 3);
    assert_int_equal(thal_pb_line(thal_pb_find(copy, "parameters", "a"), NULL), 7);
    assert_int_equal(thal_pb_line(copy, "name"), 0);
}

/* Each prefix gets a block of its exact size, so that a sanitizer sees any read past the end. */
static void reads_no_further_than_the_text(void **state)
{
    const char text[] = "name: '\\ud83d\\ude00\\x4' input [<dims: [-0x1, 1e+>] # 注 ：";
    size_t accepted = 0;
    for (size_t size = 1; size < sizeof text; size++) {
        char *prefix = malloc(size);
        assert_non_null(prefix);
        memcpy(prefix, text, size);
        thal_status status =
            thal_pb_read_text(thal_pb_create(*state, "inference.ModelConfig"), "f", prefix, size);
        accepted += !status;
        thal_status_free(status);
        free(prefix);
    }
    assert_int_equal(accepted, 2); /* The name, with and without the space after it. */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_every_spelling),
        cmocka_unit_test(names_the_place_and_the_fix),
        cmocka_unit_test(keeps_lines_through_a_copy),
        cmocka_unit_test(reads_no_further_than_the_text),
    };
    return cmocka_run_group_tests(tests, store_setup, store_teardown);
}
