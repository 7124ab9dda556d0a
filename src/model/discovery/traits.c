#include "model/discovery/traits.h"

#include "base/checked.h"
#include "model/discovery/file_kind.h"
#include "model/discovery/trees.h"

/* clang-format off */
static const thal_backend_traits backends[] = {
    {.name = "tensorflow",
     .config = {.extends_whole_configs = true, .has_two_cpu_instances = true,
                .takes_accelerators = true},
     .thread_parameter = "TF_NUM_INTRA_THREADS",
     .formats = {{"model.savedmodel", "tensorflow_savedmodel", NULL, 0},
                 {"model.graphdef", "tensorflow_graphdef", ".pb", 0},
                 {"saved_model.pb", "tensorflow_savedmodel", NULL, 2}},
     .model_title = "a TensorFlow model", .reads = THAL_FILE_PROTOBUF | THAL_FILE_GRAPHDEF,
     .inner_file = "saved_model.pb"},

    {.name = "tensorrt",
     .config = {.extends_whole_configs = true, .needs_gpu = true, .takes_engine_fields = true},
     .formats = {{"model.plan", "tensorrt_plan", ".engine", 0}},
     .model_title = "a TensorRT engine", .reads = THAL_FILE_TENSORRT},

    {.name = "onnxruntime",
     .config = {.has_two_cpu_instances = true, .takes_accelerators = true},
     .thread_parameter = "intra_op_thread_count",
     .formats = {{"model.onnx", "onnxruntime_onnx", ".ort", 0}},
     .model_title = "an ONNX model", .reads = THAL_FILE_PROTOBUF | THAL_FILE_ORT,
     .inner_file = "model.onnx"},

    {.name = "openvino",
     .thread_parameter = "INFERENCE_NUM_THREADS",
     /* The last two yield to model.py, which often has one of them beside it. */
     .formats = {{"model.xml", "", NULL, 0}, {"model.tflite", "", NULL, 1},
                 {"model.pdmodel", "", NULL, 1}},
     .model_title = "an OpenVINO model",
     .reads = THAL_FILE_XML | THAL_FILE_TFLITE | THAL_FILE_PROTOBUF | THAL_FILE_GRAPHDEF,
     .inner_file = "saved_model.pb", .weights_suffix = ".bin"},

    {.name = "pytorch",
     .thread_parameter = "INTRA_OP_THREAD_COUNT",
     .formats = {{"model.pt", "pytorch_libtorch", ".torchscript", 0},
                 {"model.pt2", "torch_aoti", NULL, 0}},
     .model_title = "a PyTorch model", .reads = THAL_FILE_ZIP},

    {.name = "python",
     .config = {.sees_input_order = true},
     .formats = {{"model.py", "", NULL, 0}}},

    {.name = "sklearn",
     .config = {.is_table = true, .takes_raw_column = true},
     .formats = {{"model.joblib", "", ".pkl", 1}},
     .model_title = "a scikit-learn model", .reads = THAL_FILE_PICKLE | THAL_FILE_GZIP},

    {.name = "keras",
     .formats = {{"model.keras", "", NULL, 2}, {"model.h5", "", ".hdf5", 2}},
     .part_of = "tensorflow",
     .model_title = "a Keras model", .reads = THAL_FILE_ZIP | THAL_FILE_HDF5},

    {.name = "fil",
     .config = {.is_table = true},
     .is_model_file = thal_trees_is_model_file, .default_file = thal_trees_default_file,
     .model_title = "an XGBoost or LightGBM model", .reads = THAL_FILE_JSON | THAL_FILE_LIGHTGBM},
};
/* clang-format on */

const thal_backend_traits *thal_backend_traits_at(size_t index)
{
    return index < THAL_COUNT(backends) ? &backends[index] : NULL;
}

const thal_backend_traits *thal_backend_traits_of(const char *name)
{
    static const thal_backend_traits unlisted = {0};
    for (size_t i = 0; i < THAL_COUNT(backends); i++) {
        if (strcmp(backends[i].name, name) == 0)
            return &backends[i];
    }
    return &unlisted;
}
