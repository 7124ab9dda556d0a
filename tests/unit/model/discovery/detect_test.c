#include "config/fixture.h"

#define STEP "step { model_name: 'a' input_map { key: 'i' } output_map { key: 'o' } }"

static void detects_the_backend_from_the_config(void **state)
{
    static const struct {
        const char *text, *backend, *platform, *file;
    } cases[] = {
        {"backend: 'onnxruntime'", "onnxruntime", "onnxruntime_onnx", "model.onnx"},
        {"platform: 'onnxruntime'", "onnxruntime", "onnxruntime_onnx", "model.onnx"},
        {"platform: 'tensorrt'", "tensorrt", "tensorrt_plan", "model.plan"},
        {"platform: 'tensorflow_graphdef'", "tensorflow", "tensorflow_graphdef", "model.graphdef"},
        {"platform: 'torch_aoti'", "pytorch", "torch_aoti", "model.pt2"},
        {"backend: 'pytorch'", "pytorch", "pytorch_libtorch", "model.pt"},
        {"default_model_filename: 'a.onnx'", "onnxruntime", "onnxruntime_onnx", "a.onnx"},
        {"backend: 'openvino' default_model_filename: 'a.onnx'", "openvino", "", "a.onnx"},
        {"backend: 'python' platform: 'torch_aoti'", "python", "torch_aoti", "model.py"},
        {"backend: 'fil'", "fil", "", "xgboost.model"},
        {"platform: 'ensemble' ensemble_scheduling {" STEP "}", "", "ensemble", ""},
    };
    for (size_t i = 0; i < THAL_COUNT(cases); i++) {
        const thal_config *config = load(*state, cases[i].text, NULL);
        assert_string_equal(config->backend, cases[i].backend);
        assert_string_equal(config->platform, cases[i].platform);
        assert_string_equal(config->model_filename, cases[i].file);
    }
}

static void detects_the_backend_from_files_and_names(void **state)
{
    static const thal_pair rising[] = {
        {"1/model.py", "python"},     {"1/model.pt", "pytorch"},
        {"1/model.xml", "openvino"},  {"1/model.onnx", "onnxruntime"},
        {"1/model.plan", "tensorrt"}, {"1/model.graphdef", "tensorflow"},
    };
    fixture *f = *state;
    write_file(f, "1/best.onnx", "");
    assert_refused(f, (mistake){NULL, 0, "rename 'best.onnx' to model.onnx"}, NULL);
    f->source.name = "m.identity";
    assert_string_equal(load(f, NULL, NULL)->backend, "identity");
    for (size_t i = 0; i < THAL_COUNT(rising); i++) {
        write_file(f, rising[i].key, "");
        assert_string_equal(load(f, NULL, NULL)->backend, rising[i].value);
    }
    f->options.auto_complete = false;
    assert_refused(f, (mistake){NULL, 0, "auto-complete is off"}, NULL);
    f->source.file_name = "best.onnx";
    assert_string_equal(load(f, "not read", NULL)->model_filename, "best.onnx");
}

static void a_lower_tier_outranks_an_earlier_backend(void **state)
{
    static const char *const rising[] = {"model.keras",  "saved_model.pb", "model.joblib",
                                         "model.tflite", "model.py",       "model.savedmodel"};
    fixture *f = *state;
    for (size_t i = 0; i < THAL_COUNT(rising); i++) {
        write_file(f, thal_path_join(&f->arena, "1", rising[i]), "");
        assert_string_equal(load(f, NULL, NULL)->model_filename, rising[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(detects_the_backend_from_the_config),
        FIXTURE_TEST(detects_the_backend_from_files_and_names),
        FIXTURE_TEST(a_lower_tier_outranks_an_earlier_backend),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
