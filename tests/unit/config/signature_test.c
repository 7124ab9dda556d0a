/* Auto-complete, and the check of a config against a model's own tensors. */
#include "config/fixture.h"

#define ONNX "backend: 'onnxruntime' "
#define BATCHED ONNX "max_batch_size: 8\n"
#define X(rest) "input { name: 'x' data_type: TYPE_FP32 " rest " }\n"
#define Y(rest) "output { name: 'y' data_type: TYPE_FP32 " rest " }\n"

#define SHAPE(...)                                                                                 \
    sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), (int64_t[])                                \
    {                                                                                              \
        __VA_ARGS__                                                                                \
    }
#define TENSOR(name, ...) {name, THAL_TYPE_FP32, SHAPE(__VA_ARGS__), false}
#define SIDE(...)                                                                                  \
    (thal_tensor_spec[]){__VA_ARGS__},                                                             \
        sizeof((thal_tensor_spec[]){__VA_ARGS__}) / sizeof(thal_tensor_spec)

static void completes_a_model_that_can_batch(void **state)
{
    fixture *f = *state;
    thal_signature model = {SIDE(TENSOR("x", -1, 4), {"bias", THAL_TYPE_FP32, SHAPE(4), true}),
                            SIDE(TENSOR("y", -1), {"map", THAL_TYPE_INVALID, -1, NULL, false})};
    const thal_config *config = load(f, ONNX, &model);
    assert_int_equal(config->max_batch_size, 4);
    assert_true(config->input_count == 1 && config->output_count == 1);
    assert_true(config->inputs[0].rank == 1 && config->inputs[0].dims[0] == 4);
    assert_true(config->outputs[0].dims[0] == 1 && config->outputs[0].model_rank == 0);
    assert_field(f, "dynamic_batching.preferred_batch_size.0", "4");

    assert_int_equal(load(f, ONNX X("dims: [-1, 4]"), &model)->max_batch_size, 0);
    assert_field(f, "output.0.dims.0", "-1");
    load(f, BATCHED "input [{ name: 'x' }]", &model);
    assert_field(f, "input.0.data_type", "TYPE_FP32");
    assert_refused(f, (mistake){BATCHED "output { name: 'map' }", 2, "as a tensor"}, &model);
}

static void leaves_a_whole_config_alone_except_for_tensorflow(void **state)
{
    fixture *f = *state;
    thal_signature model = {SIDE(TENSOR("x", -1, 4)), SIDE(TENSOR("y", -1, 3))};
    assert_false(thal_pb_has(load(f, BATCHED X("dims: 4") Y("dims: 3"), &model)->message,
                             "dynamic_batching"));
    load(f, "backend: 'tensorflow'" X("dims: 4") Y("dims: 3"), &model);
    assert_field(f, "dynamic_batching.preferred_batch_size.0", "4");
    f->options.auto_complete = false;
    assert_refused(f, (mistake){BATCHED X("dims: 4"), 0, "no output to serve"}, &model);
}

static void handles_fixed_shapes_and_scalars(void **state)
{
    fixture *f = *state;
    thal_signature model = {SIDE(TENSOR("x", 1, 4), {"k", THAL_TYPE_INT64, 0, NULL, false}),
                            SIDE(TENSOR("y", 1, 3))};
    const thal_config *config = load(f, ONNX, &model);
    assert_int_equal(config->max_batch_size, 0);
    assert_int_equal(config->inputs[0].rank, 2);
    assert_true(config->inputs[1].rank == 1 && config->inputs[1].model_rank == 0);
    assert_field(f, "input.1.dims.0", "1");
    assert_refused(f, (mistake){BATCHED, 1, "write max_batch_size: 0 and dims: [1,4]"}, &model);
    assert_refused(f, (mistake){ONNX "input { name: 'k' dims: 2 }", 1, "write dims: [1]"}, &model);
}

static void accepts_what_can_run(void **state)
{
    thal_signature model = {SIDE(TENSOR("x", -1, -1)), SIDE(TENSOR("y", -1, 3, -1))};
    assert_int_equal(load(*state, BATCHED X("dims: 4") Y("dims: [-1, 5]"), &model)->input_count, 1);
    load(*state, BATCHED X("dims: [2, 2] reshape { shape: 4 }"), &model);

    thal_signature ragged = {SIDE(TENSOR("x", -1), TENSOR("n", -1)), SIDE(TENSOR("y", -1))};
    load(*state,
         BATCHED X("dims: [-1, 2] allow_ragged_batch: true")
             Y("dims: [-1, 2]") "batch_input { target_name: 'n' data_type: TYPE_FP32 source_input: "
                                "'x' }"
                                "batch_output { target_name: 'y' source_input: 'x' }",
         &ragged);
}

static void explains_each_mismatch(void **state)
{
    static const mistake mistakes[] = {
        {BATCHED X("dims: [-1, 4]"), 2, "the batch dimension is implied, so write dims: [4]"},
        {BATCHED X("dims: 4") Y("dims: [8, 3]"), 3, "so write dims: [3]"},
        {ONNX "\n" X("dims: 4") Y("dims: 3"), 2, "write dims: [-1,4], or set max_batch_size"},
        {BATCHED X("dims: 5"), 2, "write dims: [4]"},
        {BATCHED X("dims: -1"), 2, "write dims: [4]"},
        {BATCHED X("dims: 4 reshape { shape: [2, 2] }"), 2, "write reshape: { shape: [4] }"},
        {BATCHED X("dims: 4") "output { name: 'score' dims: 1 }", 3, "dims: [1] and reshape"},
        {BATCHED "input { name: 'input' }", 2, "its inputs are 'x'; write name: \"x\""},
        {BATCHED "output { name: 'scores' }", 2, "are 'y', 'score'; write name: \"score\""},
        {BATCHED "input { name: 'x'\ndata_type: TYPE_FP64 }", 3, "write data_type: TYPE_FP32"},
        {BATCHED X("dims: 4 allow_ragged_batch: true"), 2, "remove allow_ragged_batch"},
    };
    thal_signature model = {SIDE(TENSOR("x", -1, 4)),
                            SIDE(TENSOR("y", -1, 3), TENSOR("score", -1))};
    for (size_t i = 0; i < THAL_COUNT(mistakes); i++)
        assert_refused(*state, mistakes[i], &model);

    thal_signature pair = {SIDE(TENSOR("x", -1, 4), TENSOR("z", -1, 2)), SIDE(TENSOR("y", -1, 3))};
    mistake left_out = {BATCHED X("dims: 4"), 2,
                        "add input { name: \"z\" data_type: TYPE_FP32 dims: [2] }"};
    assert_refused(*state, left_out, &pair);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(completes_a_model_that_can_batch),
        FIXTURE_TEST(leaves_a_whole_config_alone_except_for_tensorflow),
        FIXTURE_TEST(handles_fixed_shapes_and_scalars),
        FIXTURE_TEST(accepts_what_can_run),
        FIXTURE_TEST(explains_each_mismatch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
