/* Turns a config's parameters and optimization settings into session options. */
#include "session.h"

#include "common/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static thal_status read_count(const onnx_session *self, const char *key, int *out_count)
{
    return thal_setting_count(self->host, key, self->host->model_parameter(self->model, key),
                              out_count);
}

/* A model uses the shared pool unless it asks for threads of its own. */
static thal_status configure_threads(onnx_session *self, OrtSessionOptions *options)
{
    const thal_host *host = self->host;
    int intra = 0;
    int inter = 0;
    int parallel = 0;
    bool share = true;
    THAL_TRY(read_count(self, "intra_op_thread_count", &intra));
    THAL_TRY(read_count(self, "inter_op_thread_count", &inter));
    THAL_TRY(read_count(self, "execution_mode", &parallel));
    const char *key = "enable-global-threadpool";
    THAL_TRY(thal_setting_switch(self->host, key, host->backend_setting(self->model, key), &share));
    if (parallel > 1)
        return host->fail(THAL_INVALID_ARG,
                          "execution_mode is %d; give 0 for sequential or 1 for parallel",
                          parallel);
    self->asks_for_threads = intra > 1 || parallel;
    if (share && !intra && !parallel)
        return ONNX_CALL(self, DisablePerSessionThreads, options);

    key = "intra_op_thread_count";
    if (!intra)
        THAL_TRY(
            thal_setting_count(self->host, key, host->backend_setting(self->model, key), &intra));
    key = "inter_op_thread_count";
    if (!inter)
        THAL_TRY(
            thal_setting_count(self->host, key, host->backend_setting(self->model, key), &inter));
    int cores = (int)host->model_info(self->model)->cpu_count;
    self->thread_count = intra ? intra : cores;
    THAL_TRY(ONNX_CALL(self, SetIntraOpNumThreads, options, self->thread_count));
    THAL_TRY(ONNX_CALL(self, SetInterOpNumThreads, options, inter ? inter : cores));
    THAL_TRY(ONNX_CALL(self, SetSessionExecutionMode, options,
                       parallel ? ORT_PARALLEL : ORT_SEQUENTIAL));
    THAL_TRY(
        ONNX_CALL(self, AddSessionConfigEntry, options, "session.intra_op.allow_spinning", "0"));
    return ONNX_CALL(self, AddSessionConfigEntry, options, "session.inter_op.allow_spinning", "0");
}

static thal_status configure_memory(onnx_session *self, OrtSessionOptions *options)
{
    const thal_host *host = self->host;
    bool arena = true;
    bool pattern = true;
    bool device_initializers = false;
    const char *key = "enable_mem_arena";
    THAL_TRY(thal_setting_switch(self->host, key, host->model_parameter(self->model, key), &arena));
    self->has_arena = arena;
    if (!arena)
        THAL_TRY(ONNX_CALL(self, DisableCpuMemArena, options));
    key = "enable_mem_pattern";
    THAL_TRY(
        thal_setting_switch(self->host, key, host->model_parameter(self->model, key), &pattern));
    if (!pattern)
        THAL_TRY(ONNX_CALL(self, DisableMemPattern, options));
    key = "session.use_device_allocator_for_initializers";
    THAL_TRY(thal_setting_switch(self->host, key, host->model_parameter(self->model, key),
                                 &device_initializers));
    if (device_initializers)
        THAL_TRY(ONNX_CALL(self, AddSessionConfigEntry, options, key, "1"));
    self->shrunk_arenas = host->model_parameter(self->model, ONNX_SHRINK_KEY);
    return THAL_OK;
}

static thal_status configure_graph(onnx_session *self, OrtSessionOptions *options)
{
    const char *text = self->host->model_setting(self->model, "optimization.graph.level");
    long level = text ? strtol(text, NULL, 10) : 0;
    THAL_TRY(ONNX_CALL(self, SetSessionGraphOptimizationLevel, options,
                       level == -1  ? ORT_ENABLE_BASIC
                       : level == 1 ? ORT_ENABLE_EXTENDED
                       : level == 2 ? ORT_DISABLE_ALL
                                    : ORT_ENABLE_ALL));
    for (int i = 0;; i++) {
        char path[64];
        snprintf(path, sizeof path, "model_operations.op_library_filename.%d", i);
        const char *library = self->host->model_setting(self->model, path);
        if (!library)
            return THAL_OK;
        self->has_custom_operators = true;
        THAL_TRY(self->host->model_keep_library(self->model, library, &library));
        THAL_TRY(ONNX_CALL(self, RegisterCustomOpsLibrary_V2, options, library));
    }
}

thal_status onnx_configure(onnx_session *self, OrtSessionOptions *options)
{
    THAL_TRY(configure_threads(self, options));
    THAL_TRY(configure_memory(self, options));
    THAL_TRY(configure_graph(self, options));
    return onnx_append_providers(self, options);
}

/* An arena would only hold memory, which nothing would trim. The first session has logged what
 * there is to say about the graph. */
thal_status onnx_configure_unthreaded(onnx_session *self, OrtSessionOptions *options)
{
    THAL_TRY(ONNX_CALL(self, SetIntraOpNumThreads, options, 1));
    THAL_TRY(ONNX_CALL(self, SetInterOpNumThreads, options, 1));
    THAL_TRY(ONNX_CALL(self, DisableCpuMemArena, options));
    THAL_TRY(ONNX_CALL(self, SetSessionLogSeverityLevel, options, ORT_LOGGING_LEVEL_ERROR));
    return configure_graph(self, options);
}
