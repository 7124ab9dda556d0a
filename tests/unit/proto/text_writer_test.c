#include "proto/fixture.h"

static void writes_back_what_it_read(void **state)
{
    static const char *const texts[] = {
        "",
        "name: \"a\\\"\\\\\\n\\t\\000\\1771中\"\nmax_batch_size: 8\n",
        "input [\n  {\n    name: \"a\"\n    data_type: TYPE_FP32\n    dims: [ -1, 3 ]\n"
        "    reshape {}\n    optional: true\n  },\n  {}\n]\n",
        "dynamic_batching {}\n",
        "version_policy {\n  all {}\n}\n",
        "dynamic_batching {\n  priority_levels: 18446744073709551615\n"
        "  priority_queue_policy {\n    key: 2\n    value {}\n  }\n"
        "  priority_queue_policy {\n    key: 10\n    value {\n      max_queue_size: 5\n    }\n"
        "  }\n}\n",
        "sequence_batching {\n  direct {\n    minimum_slot_utilization: 0.05\n  }\n}\n",
        "sequence_batching {\n  direct {\n    minimum_slot_utilization: -Infinity\n  }\n}\n",
        "metric_tags {\n  key: \"a\"\n  value: \"\"\n}\n"
        "metric_tags {\n  key: \"b\"\n  value: \"2\"\n}\n",
    };
    for (size_t i = 0; i < THAL_COUNT(texts); i++) {
        thal_text text = {0};
        thal_pb_write_text(read_config(state, texts[i]), &text);
        assert_string_equal(thal_text_string(&text), texts[i]);
        thal_text_deinit(&text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(writes_back_what_it_read)};
    return cmocka_run_group_tests(tests, store_setup, store_teardown);
}
