/* Execution providers: CUDA for every GPU instance, and the config's execution_accelerators.
 * ONNX Runtime gives each node to the first provider that can run it, and the rest to the CPU. */
#include "session.h"

#include "common/settings.h"

#include <stdio.h>
#include <string.h>

#define GPU_ACCELERATORS "optimization.execution_accelerators.gpu_execution_accelerator"
#define CPU_ACCELERATORS "optimization.execution_accelerators.cpu_execution_accelerator"

enum {
    MOST_OPTIONS = 128
};

/* One provider's options. The strings are borrowed. */
typedef struct option_list {
    const char *keys[MOST_OPTIONS];
    const char *values[MOST_OPTIONS];
    size_t count;
    char device[12];
} option_list;

typedef thal_status option_reader(const onnx_session *self, option_list *list, const char *key,
                                  const char *value);

/* Replaces an earlier value. ONNX Runtime refuses empty ones, so they are left out. */
static thal_status set_option(const onnx_session *self, option_list *list, const char *key,
                              const char *value)
{
    if (!value || !value[0])
        return THAL_OK;
    size_t index = 0;
    while (index < list->count && strcmp(list->keys[index], key) != 0)
        index++;
    if (index == MOST_OPTIONS)
        return self->host->fail(THAL_INVALID_ARG, "an accelerator can have at most %d parameters",
                                MOST_OPTIONS - 1);
    list->keys[index] = key;
    list->values[index] = value;
    list->count += index == list->count;
    return THAL_OK;
}

static thal_status set_device(const onnx_session *self, option_list *list)
{
    snprintf(list->device, sizeof list->device, "%d", self->place->device);
    return set_option(self, list, "device_id", list->device);
}

static const char *accelerator_name(const onnx_session *self, const char *field, int index)
{
    char path[128];
    snprintf(path, sizeof path, "%s.%d.name", field, index);
    return self->host->model_setting(self->model, path);
}

static thal_status read_parameters(const onnx_session *self, int accelerator, option_reader *read,
                                   option_list *list)
{
    char path[512];
    for (int i = 0;; i++) {
        snprintf(path, sizeof path, GPU_ACCELERATORS ".%d.parameters.#%d", accelerator, i);
        const char *key = self->host->model_setting(self->model, path);
        if (!key)
            return THAL_OK;
        snprintf(path, sizeof path, GPU_ACCELERATORS ".%d.parameters.%s", accelerator, key);
        const char *value = self->host->model_setting(self->model, path);
        THAL_TRY(read(self, list, key, value ? value : ""));
    }
}

static bool has_provider(const onnx_session *self, const char *name)
{
    char **providers = NULL;
    int count = 0;
    bool found = false;
    self->host->status_free(ONNX_CALL(self, GetAvailableProviders, &providers, &count));
    for (int i = 0; i < count; i++)
        found |= strcmp(providers[i], name) == 0;
    if (providers)
        self->host->status_free(ONNX_CALL(self, ReleaseAvailableProviders, providers, count));
    return found;
}

/* Takes `cause`. */
static thal_status explain(const onnx_session *self, const char *provider, thal_status cause,
                           const char *fix)
{
    if (!cause)
        return THAL_OK;
    thal_status status =
        self->host->fail(THAL_UNAVAILABLE, "ONNX Runtime's %s provider does not start (%s); %s",
                         provider, self->host->status_message(cause), fix);
    self->host->status_free(cause);
    return status;
}

static thal_status read_tensorrt_option(const onnx_session *self, option_list *list,
                                        const char *key, const char *value)
{
    static const char *const renamed[][2] = {
        {"max_workspace_size_bytes", "trt_max_workspace_size"},
        {"int8_calibration_table_name", "trt_int8_calibration_table_name"},
        {"int8_use_native_calibration_table", "trt_int8_use_native_calibration_table"},
    };
    for (size_t i = 0; i < sizeof renamed / sizeof *renamed; i++) {
        if (strcmp(key, renamed[i][0]) == 0)
            return set_option(self, list, renamed[i][1], value);
    }
    if (strncmp(key, "trt_", strlen("trt_")) == 0)
        return set_option(self, list, key, value);
    if (strcmp(key, "precision_mode") != 0)
        return self->host->fail(THAL_INVALID_ARG,
                                "the tensorrt accelerator has no parameter '%s'; use "
                                "precision_mode, max_workspace_size_bytes, int8_* or trt_*",
                                key);
    if (strcmp(value, "FP16") == 0)
        return set_option(self, list, "trt_fp16_enable", "1");
    if (strcmp(value, "INT8") == 0)
        return set_option(self, list, "trt_int8_enable", "1");
    if (strcmp(value, "FP32") == 0)
        return THAL_OK;
    return self->host->fail(THAL_INVALID_ARG, "precision_mode is '%s'; give FP32, FP16 or INT8",
                            value);
}

static thal_status append_tensorrt(const onnx_session *self, OrtSessionOptions *options,
                                   int accelerator)
{
    option_list list = {0};
    THAL_TRY(read_parameters(self, accelerator, read_tensorrt_option, &list));
    THAL_TRY(set_device(self, &list));
    onnx_preload_tensorrt(self);
    OrtTensorRTProviderOptionsV2 *provider = NULL;
    thal_status status = ONNX_CALL(self, CreateTensorRTProviderOptions, &provider);
    if (!status)
        status = ONNX_CALL(self, UpdateTensorRTProviderOptions, provider, list.keys, list.values,
                           list.count);
    if (!status)
        status =
            ONNX_CALL(self, SessionOptionsAppendExecutionProvider_TensorRT_V2, options, provider);
    if (provider)
        self->api->ReleaseTensorRTProviderOptions(provider);
    return explain(self, "TensorRT", status,
                   "check its parameters, and that the TensorRT which this ONNX Runtime was built "
                   "for is installed beside it (pip install tensorrt)");
}

static thal_status append_cuda(const onnx_session *self, OrtSessionOptions *options,
                               option_list *list)
{
    THAL_TRY(set_device(self, list));
    OrtCUDAProviderOptionsV2 *provider = NULL;
    THAL_TRY(ONNX_CALL(self, CreateCUDAProviderOptions, &provider));
    thal_status status =
        ONNX_CALL(self, UpdateCUDAProviderOptions, provider, list->keys, list->values, list->count);
    if (!status)
        status = ONNX_CALL(self, SessionOptionsAppendExecutionProvider_CUDA_V2, options, provider);
    self->api->ReleaseCUDAProviderOptions(provider);
    return status;
}

/* Reads a parameter that Triton takes as a number, and passes ONNX Runtime the name for it. */
static thal_status read_choice(const onnx_session *self, option_list *list, const char *key,
                               const char *const *names, int count)
{
    const char *text = self->host->model_parameter(self->model, key);
    if (!text)
        return THAL_OK;
    if (text[0] < '0' || text[0] >= '0' + count || text[1])
        return self->host->fail(THAL_INVALID_ARG, "%s is '%s'; give a number from 0 to %d", key,
                                text, count - 1);
    return set_option(self, list, key, names[text[0] - '0']);
}

static thal_status read_model_parameters(const onnx_session *self, option_list *list)
{
    static const char *const searches[] = {"EXHAUSTIVE", "HEURISTIC", "DEFAULT"};
    static const char *const strategies[] = {"kNextPowerOfTwo", "kSameAsRequested"};
    THAL_TRY(read_choice(self, list, "cudnn_conv_algo_search", searches, 3));
    THAL_TRY(read_choice(self, list, "arena_extend_strategy", strategies, 2));
    const char *key = "gpu_mem_limit";
    THAL_TRY(set_option(self, list, key, self->host->model_parameter(self->model, key)));
    key = "do_copy_in_default_stream";
    const char *text = self->host->model_parameter(self->model, key);
    bool is_on = true;
    THAL_TRY(thal_setting_switch(self->host, key, text, &is_on));
    return text ? set_option(self, list, key, is_on ? "1" : "0") : THAL_OK;
}

static thal_status append_gpu_providers(const onnx_session *self, OrtSessionOptions *options)
{
    option_list cuda = {0};
    const char *name;
    for (int i = 0; (name = accelerator_name(self, GPU_ACCELERATORS, i)); i++) {
        if (strcmp(name, "tensorrt") == 0)
            THAL_TRY(append_tensorrt(self, options, i));
        else if (strcmp(name, "cuda") == 0)
            THAL_TRY(read_parameters(self, i, set_option, &cuda));
        else
            return self->host->fail(THAL_INVALID_ARG,
                                    "there is no gpu_execution_accelerator '%s'; write name: "
                                    "\"tensorrt\" or name: \"cuda\"",
                                    name);
    }
    THAL_TRY(read_model_parameters(self, &cuda));
    return explain(self, "CUDA", append_cuda(self, options, &cuda), "check its parameters");
}

static thal_status append_cpu_providers(const onnx_session *self, OrtSessionOptions *options)
{
    const thal_host *host = self->host;
    const char *name;
    for (int i = 0; (name = accelerator_name(self, CPU_ACCELERATORS, i)); i++) {
        if (strcmp(name, "openvino") != 0)
            return host->fail(
                THAL_INVALID_ARG,
                "there is no cpu_execution_accelerator '%s'; write name: \"openvino\"", name);
        if (has_provider(self, "OpenVINOExecutionProvider"))
            THAL_TRY(ONNX_CALL(self, SessionOptionsAppendExecutionProvider_OpenVINO, options,
                               &(OrtOpenVINOProviderOptions){.device_type = "CPU"}));
        else
            host->log(THAL_LOG_WARNING,
                      "model '%s' runs without the openvino accelerator, which this ONNX Runtime "
                      "lacks; pip install onnxruntime-openvino",
                      host->model_info(self->model)->name);
    }
    return THAL_OK;
}

thal_status onnx_append_providers(const onnx_session *self, OrtSessionOptions *options)
{
    if (self->place->kind == THAL_KIND_GPU)
        THAL_TRY(append_gpu_providers(self, options));
    else if (!onnx_first_gpu(self) && accelerator_name(self, GPU_ACCELERATORS, 0))
        self->host->log(THAL_LOG_WARNING,
                        "model '%s': gpu_execution_accelerator has no effect on the CPU",
                        self->host->model_info(self->model)->name);
    return append_cpu_providers(self, options);
}

const thal_instance_info *onnx_first_gpu(const onnx_session *self)
{
    for (size_t i = 0;; i++) {
        const thal_instance_info *place = self->host->model_instance(self->model, i);
        if (!place || place->kind == THAL_KIND_GPU)
            return place;
    }
}

/* A build that lists the provider may still lack the libraries behind it, so it is tried. */
thal_status onnx_check_cuda(const onnx_session *self)
{
    if (!has_provider(self, "CUDAExecutionProvider"))
        return self->host->fail(THAL_UNAVAILABLE,
                                "this ONNX Runtime is built without CUDA; in the server's Python "
                                "environment, uninstall onnxruntime and run: pip install "
                                "onnxruntime-gpu");
    onnx_preload_cuda(self);
    OrtSessionOptions *options;
    THAL_TRY(ONNX_CALL(self, CreateSessionOptions, &options));
    thal_status status = append_cuda(self, options, &(option_list){0});
    self->api->ReleaseSessionOptions(options);
    return explain(self, "CUDA", status,
                   "get CUDA and cuDNN with: pip install 'onnxruntime-gpu[cuda,cudnn]'");
}
