/* Reading, defaults, and the rules that need no model file. */
#include "config/fixture.h"

#define PYTHON "backend: 'python'\n"
#define BATCHED "backend: 'python' max_batch_size: 8\n"
#define X "name: 'x' data_type: TYPE_FP32 "
#define STEP "step { model_name: 'a' input_map { key: 'i' } output_map { key: 'o' } }"

static void prefers_the_named_config(void **state)
{
    fixture *f = *state;
    f->options.config_name = "big";
    assert_int_equal(load(f, BATCHED, NULL)->max_batch_size, 8);
    assert_int_equal(mkdir(path_in(f, "configs"), 0700), 0);
    write_file(f, "configs/big.pbtxt", PYTHON "max_batch_size: 64");
    assert_int_equal(load(f, NULL, NULL)->max_batch_size, 64);
}

static void fills_in_defaults(void **state)
{
    fixture *f = *state;
    load(f, "backend: 'onnxruntime' max_batch_size: 8 dynamic_batching {}", NULL);
    assert_field(f, "name", "m");
    assert_field(f, "version_policy.latest.num_versions", "1");
    assert_field(f, "dynamic_batching.preferred_batch_size.0", "8");
    assert_field(f, "instance_group.0.name", "m");
    assert_field(f, "instance_group.0.kind", "KIND_CPU");
    assert_field(f, "instance_group.0.count", "2");

    f->options.gpu_fallback = true;
    load(f, PYTHON "instance_group [{count: 3}, {kind: KIND_GPU gpus: 0}] sequence_batching {}",
         NULL);
    assert_field(f, "instance_group.0.count", "3");
    assert_field(f, "instance_group.1.name", "m_1");
    assert_field(f, "instance_group.1.kind", "KIND_CPU");
    assert_field(f, "instance_group.1.count", "1");
    assert_field(f, "instance_group.1.gpus.0", NULL);
    assert_field(f, "sequence_batching.max_sequence_idle_microseconds", "1000000");
}

static void selects_versions(void **state)
{
    static const struct {
        const char *text;
        size_t count;
        int64_t first;
    } cases[] = {
        {PYTHON, 1, 7},
        {PYTHON "version_policy { latest { num_versions: 2 } }", 2, 3},
        {PYTHON "version_policy { latest { num_versions: 9 } }", 3, 0},
        {PYTHON "version_policy { all {} }", 3, 0},
        {PYTHON "version_policy { specific { versions: [5, 3] } }", 1, 3},
    };
    for (size_t i = 0; i < THAL_COUNT(cases); i++) {
        int64_t versions[] = {0, 3, 7};
        const thal_config *config = load(*state, cases[i].text, NULL);
        assert_int_equal(thal_config_select_versions(config, versions, 3), cases[i].count);
        assert_int_equal(versions[0], cases[i].first);
    }
}

static void builds_tensors_and_reads_labels(void **state)
{
    write_file(*state, "labels.txt", "\xEF\xBB\xBF猫\r\n\r\ndog, large\r\n");
    const thal_config *config =
        load(*state,
             BATCHED "input {" X "dims: [2, 3, -1] reshape { shape: [6, -1] } allow_ragged_batch: "
                     "true } output {" X "dims: 1 reshape {} label_filename: 'labels.txt' }"
                     "batch_input { kind: BATCH_ITEM_SHAPE target_name: ['a', 'b'] data_type: "
                     "TYPE_INT32 source_input: 'x' }",
             NULL);
    const thal_config_tensor *input = thal_config_input(config, "x");
    assert_true(input->rank == 3 && input->model_rank == 2 && input->model_dims[0] == 6);
    assert_true(input->ragged && !input->optional);
    const thal_config_tensor *output = thal_config_output(config, "x");
    assert_true(output->has_reshape && output->model_rank == 0);
    assert_int_equal(output->label_count, 3);
    assert_string_equal(output->labels[0], "猫");
    assert_string_equal(output->labels[1], "");
    assert_string_equal(output->labels[2], "dog, large");
    assert_int_equal(config->batch_input_count, 2);
    assert_ptr_equal(config->batch_inputs[1].source, input);
    assert_int_equal(config->batch_inputs[1].kind, THAL_BATCH_ITEM_SHAPE);
}

static void amends_top_level_fields(void **state)
{
    fixture *f = *state;
    write_file(f, "config.pbtxt", BATCHED "input {" X "dims: 1 } output {" X "dims: 1 }");
    assert_null(thal_config_read(f->schema, &f->source, &f->options, &f->config));
    assert_null(thal_config_amend(f->config, "{\"maxBatchSize\": 0, \"input\": [{\"name\": \"y\", "
                                             "\"data_type\": \"TYPE_INT8\", \"dims\": [-1]}]}"));
    thal_status status = thal_config_amend(f->config, "{\"nope\": 1}");
    assert_non_null(strstr(thal_status_message(status), "nope"));
    thal_status_free(status);
    assert_null(thal_config_complete(f->config, NULL));
    assert_int_equal(f->config->max_batch_size, 0);
    assert_null(thal_config_input(f->config, "x"));
    assert_non_null(thal_config_input(f->config, "y"));
    assert_non_null(thal_config_output(f->config, "x"));
}

static const mistake mistakes[] = {
    {PYTHON "name: 'other'", 2, "write name: \"m\""},
    {"", 0, "cannot tell which backend"},
    {"platform: 'onnx'", 1, "did you mean \"onnxruntime_onnx\"?"},
    {"backend: 'onnxruntime'\nplatform: 'tensorrt_plan'", 2, "write platform: \"onnxruntime_o"},
    {"backend: '../a'", 1, "is a path"},
    {PYTHON "max_batch_size: -1", 2, "negative"},
    {PYTHON "default_model_filename: '../../a'", 2, "leaves the model's folder"},
    {PYTHON "runtime: '/a'", 2, "leaves the model's folder"},
    {PYTHON "cc_model_filenames { key: '7.5' value: '/a' }", 2, "leaves the model's folder"},
    {PYTHON "output {" X "dims: 1\nlabel_filename: '../a' }", 3, "leaves the model's folder"},
    {PYTHON "output {" X "dims: 1\nlabel_filename: 'a' }", 3, "beside config.pbtxt"},
    {PYTHON "version_policy { latest {} }", 2, "num_versions: 1"},
    {PYTHON "instance_group {\nkind: KIND_GPU }", 3, "--gpu-fallback=cpu"},
    {PYTHON "instance_group { kind: KIND_CPU gpus: 0 }", 2, "only a KIND_GPU"},
    {PYTHON "instance_group { count: 2000000000 }", 2, "lower the count"},
    {PYTHON "input { data_type: TYPE_FP32 dims: 1 }", 2, "add name"},
    {PYTHON "input { name: 'x' dims: 1 }", 2, "no data_type"},
    {PYTHON "input {" X "}", 2, "no dims"},
    {PYTHON "input {" X "\ndims: [0] }", 3, "a dimension of 0"},
    {PYTHON "input {" X "dims: [4294967296, 4294967296] }", 2, "more elements"},
    {PYTHON "input {" X "dims: 1 }\ninput {" X "dims: 1 }", 3, "listed twice"},
    {PYTHON "input {" X "dims: 0 }\ninput { name: 'next' }", 2, "a dimension of 0"},
    {PYTHON "input {" X "dims: 1 reshape {} }", 2, "remove the reshape"},
    {PYTHON "input {" X "dims: 4 reshape { shape: 5 } }", 2, "differ in size"},
    {PYTHON "input {" X "dims: [2, -1] reshape { shape: [-1, 2] } }", 2, "differ in size"},
    {PYTHON "input {" X "dims: [1, 3, 8, 8] format: FORMAT_NCHW }", 2, "NCHW needs three dims"},
    {PYTHON "input {" X "dims: 1 is_shape_tensor: true }", 2, "only for TensorRT"},
    {BATCHED "batch_input { source_input: 'x' }", 2, "not an input"},
    {BATCHED "input {" X "dims: 1 }\nbatch_input { source_input: 'x' }", 3, "TYPE_INT32"},
    {BATCHED "input {" X "dims: 1 }\nbatch_output { source_input: 'x' target_name: 'y' }", 3,
     "not an output"},
    {BATCHED "dynamic_batching { preferred_batch_size: 16 }", 2, "write max_batch_size: 16"},
    {BATCHED "dynamic_batching { priority_levels: 2 }", 2, "default_priority_level from 1 to 2"},
    {BATCHED "dynamic_batching { priority_levels: 1 default_priority_level: 1\n"
             "priority_queue_policy { key: 2 } }",
     3, "names level 2"},
    {BATCHED "dynamic_batching { priority_levels: 2 default_priority_level: 1\n"
             "preserve_ordering: true }",
     3, "remove one of the two"},
    {BATCHED "dynamic_batching { preserve_ordering: true default_queue_policy {\n"
             "timeout_action: DELAY default_timeout_microseconds: 1 } }",
     3, "REJECT"},
    {BATCHED "sequence_batching { control_input { name: 's' control {} } }", 2, "one pair"},
    {BATCHED "sequence_batching { control_input { name: 's' control { kind: 3 } } }", 2,
     "TYPE_UINT64"},
    {BATCHED "sequence_batching { direct { minimum_slot_utilization: 2 } }", 2, "from 0 to 1"},
    {BATCHED "sequence_batching { state { input_name: 's' } }", 2, "no output_name"},
    {BATCHED "sequence_batching {} response_cache { enable: true }", 2, "cannot be cached"},
    {PYTHON "model_warmup { inputs { key: 'x' value { data_type: 1 } } }", 2, "zero_data: true"},
    {PYTHON "model_warmup { inputs { key: 'x' value { data_type: 1 input_data_file: '/a' } } }", 2,
     "leaves the model's folder"},
    {PYTHON "model_metrics { metric_control {} }", 2, "names no metric"},
    {"platform: 'ensemble'", 1, "add ensemble_scheduling"},
    {PYTHON "ensemble_scheduling {" STEP "}", 1, "write platform: \"ensemble\""},
    {"ensemble_scheduling {" STEP "}\ninstance_group {}", 2, "move 'instance_group'"},
    {"ensemble_scheduling {\nstep { model_name: 'a' } }", 2, "no input_map"},
};

static void explains_each_mistake(void **state)
{
    for (size_t i = 0; i < THAL_COUNT(mistakes); i++)
        assert_refused(*state, mistakes[i], NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(prefers_the_named_config), FIXTURE_TEST(fills_in_defaults),
        FIXTURE_TEST(selects_versions),         FIXTURE_TEST(builds_tensors_and_reads_labels),
        FIXTURE_TEST(amends_top_level_fields),  FIXTURE_TEST(explains_each_mistake),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
