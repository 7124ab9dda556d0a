#include "model/discovery/framework.h"

#include "base/checked.h"

/* The declarations below are the frameworks' own, so that the server needs none of their headers.
 */

static void read_onnx_runtime(void *symbol, thal_text *out_text)
{
    const struct {
        void *get_api;
        const char *(*get_version)(void);
    } *(*get_base)(void) = NULL;
    *(void **)&get_base = symbol;
    thal_text_add(out_text, get_base()->get_version());
}

static void read_tensorflow(void *symbol, thal_text *out_text)
{
    const char *(*get_version)(void) = NULL;
    *(void **)&get_version = symbol;
    thal_text_add(out_text, get_version());
}

/* Its two short strings are not freed: a version is read once, by a process that then ends. */
static void read_openvino(void *symbol, thal_text *out_text)
{
    struct {
        const char *build_number;
        const char *description;
    } version = {0};
    int (*get_version)(void *) = NULL;
    *(void **)&get_version = symbol;
    if (get_version(&version) == 0 && version.build_number)
        thal_text_append(out_text, version.build_number, strcspn(version.build_number, "-"));
}

static void read_xgboost(void *symbol, thal_text *out_text)
{
    int major = 0, minor = 0, patch = 0;
    void (*get_version)(int *, int *, int *) = NULL;
    *(void **)&get_version = symbol;
    get_version(&major, &minor, &patch);
    thal_text_printf(out_text, "%d.%d.%d", major, minor, patch);
}

/* clang-format off */
static const thal_framework frameworks[] = {
    {.name = "onnxruntime", .title = "ONNX Runtime", .backend = "onnxruntime",
     .package = "onnxruntime", .in_wheel = "onnxruntime/capi/libonnxruntime.so*",
     .file_name = "libonnxruntime.so.1", .symbol = "OrtGetApiBase",
     .read_version = read_onnx_runtime},
    {.name = "tensorflow", .title = "TensorFlow", .backend = "tensorflow",
     .package = "tensorflow", .in_wheel = "tensorflow/libtensorflow_cc.so*",
     .file_name = "libtensorflow.so.2", .symbol = "TF_Version", .read_version = read_tensorflow,
     .uses_protobuf = true},
    {.name = "openvino", .title = "OpenVINO", .backend = "openvino",
     .package = "openvino", .in_wheel = "openvino/libs/libopenvino_c.so*",
     .file_name = "libopenvino_c.so", .symbol = "ov_get_openvino_version",
     .read_version = read_openvino, .uses_protobuf = true},
    {.name = "xgboost", .title = "XGBoost", .backend = "fil",
     .package = "xgboost-cpu", .in_wheel = "xgboost/lib/libxgboost.so*",
     .file_name = "libxgboost.so", .symbol = "XGBoostVersion", .read_version = read_xgboost},
    {.name = "lightgbm", .title = "LightGBM", .backend = "fil",
     .package = "lightgbm", .in_wheel = "lightgbm/{lib/,}lib_lightgbm.so",
     .metadata = "{lib,}lightgbm",
     .file_name = "lib_lightgbm.so", .symbol = "LGBM_GetLastError"},
    {.name = "torch", .title = "torch", .backend = "pytorch",
     .package = "torch", .in_wheel = "torch", .metadata = "torch"},
    {.name = "keras", .title = "Keras", .backend = "keras",
     .package = "keras tensorflow", .in_wheel = "keras", .metadata = "keras"},
    {.name = "sklearn", .title = "scikit-learn", .backend = "sklearn",
     .package = "scikit-learn", .in_wheel = "sklearn", .metadata = "scikit_learn"},
    {.name = "tensorrt", .title = "TensorRT", .backend = "tensorrt",
     .package = "tensorrt", .in_wheel = "tensorrt", .metadata = "tensorrt{,_cu[0-9][0-9]}"},
};
/* clang-format on */

const thal_framework *thal_framework_at(size_t index)
{
    return index < THAL_COUNT(frameworks) ? &frameworks[index] : NULL;
}

const thal_framework *thal_framework_of_library(const char *file_name)
{
    size_t length = strcspn(file_name, ".");
    for (size_t i = 0; i < THAL_COUNT(frameworks); i++) {
        const char *own = frameworks[i].file_name;
        if (own && strncmp(own, file_name, length) == 0 && own[length] == '.')
            return &frameworks[i];
    }
    return NULL;
}
