/* Reads a model's parameters and the backend's settings, and makes session options of them. */
#include "model.h"

#include "common/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Field numbers in TensorFlow's config.proto and rewriter_config.proto. */
enum {
    CONFIG_DEVICE_COUNT = 1,
    CONFIG_INTRA_THREADS = 2,
    CONFIG_INTER_THREADS = 5,
    CONFIG_GPU_OPTIONS = 6,
    CONFIG_SOFT_PLACEMENT = 7,
    CONFIG_PER_SESSION_THREADS = 9,
    CONFIG_GRAPH_OPTIONS = 10,
    GPU_MEMORY_FRACTION = 1,
    GPU_ALLOW_GROWTH = 4,
    GRAPH_OPTIMIZER_OPTIONS = 3,
    GRAPH_REWRITE_OPTIONS = 10,
    OPTIMIZER_JIT_LEVEL = 5,
    REWRITE_MIXED_PRECISION = 23,
};

/* An empty value counts as none. */
static const char *parameter(const tf_model *self, const char *key)
{
    const char *text = self->host->model_parameter(self->model, key);
    return text && *text ? text : NULL;
}

static thal_status read_count(const tf_model *self, const char *key, int *out_count)
{
    return thal_setting_count(self->host, key, parameter(self, key), out_count);
}

static thal_status read_backend_settings(tf_model *self)
{
    const thal_host *host = self->host;
    const char *version = host->backend_setting(self->model, "version");
    if (version && strcmp(version, "2") != 0)
        return host->fail(THAL_UNSUPPORTED,
                          "--backend-config=tensorflow,version is '%s'; remove it, as TensorFlow 2 "
                          "also runs the models of TensorFlow 1",
                          version);
    const char *text = host->backend_setting(self->model, "gpu-memory-fraction");
    char *end = NULL;
    double fraction = text ? strtod(text, &end) : 0;
    if (text && (end == text || *end || !(fraction >= 0 && fraction <= 1)))
        return host->fail(THAL_INVALID_ARG,
                          "gpu-memory-fraction is '%s'; give a number from 0 to 1", text);
    self->options.gpu_memory_fraction = fraction;
    self->options.soft_placement = true;
    const char *key = "allow-soft-placement";
    return thal_setting_switch(self->host, key, host->backend_setting(self->model, key),
                               &self->options.soft_placement);
}

static void read_optimization(tf_model *self)
{
    const thal_host *host = self->host;
    const char *text = host->model_setting(self->model, "optimization.graph.level");
    long level = text ? strtol(text, NULL, 10) : 0;
    self->options.jit_level = level < 0 ? -1 : level > 2 ? 2 : (int)level;
    for (int i = 0;; i++) {
        char setting[96];
        snprintf(setting, sizeof setting,
                 "optimization.execution_accelerators.gpu_execution_accelerator.%d.name", i);
        const char *name = host->model_setting(self->model, setting);
        if (!name)
            return;
        if (strcmp(name, "auto_mixed_precision") == 0)
            self->options.mixed_precision = true;
        else
            host->log(THAL_LOG_WARNING,
                      "model '%s': the accelerator '%s' has no effect on a TensorFlow model",
                      host->model_info(self->model)->name, name);
    }
}

thal_status tf_read_options(tf_model *self)
{
    tf_options *options = &self->options;
    if (self->folder) {
        options->tags = parameter(self, "TF_GRAPH_TAG");
        options->signature = parameter(self, "TF_SIGNATURE_DEF");
    }
    options->init_ops_file = parameter(self, "TF_INIT_OPS_FILE");
    THAL_TRY(read_count(self, "TF_NUM_INTRA_THREADS", &options->intra_threads));
    THAL_TRY(read_count(self, "TF_NUM_INTER_THREADS", &options->inter_threads));
    THAL_TRY(read_count(self, "MAX_SESSION_SHARE_COUNT", &options->share_count));
    const char *key = "TF_USE_PER_SESSION_THREADS";
    THAL_TRY(thal_setting_switch(self->host, key, parameter(self, key), &options->own_threads));
    read_optimization(self);
    return read_backend_settings(self);
}

thal_status tf_session_options(const tf_model *self, int device, TF_SessionOptions **out_options)
{
    const tf_options *options = &self->options;
    thal_text config = {0};
    thal_wire_add_integer(&config, CONFIG_INTRA_THREADS, (uint64_t)options->intra_threads);
    thal_wire_add_integer(&config, CONFIG_INTER_THREADS, (uint64_t)options->inter_threads);
    thal_wire_add_integer(&config, CONFIG_PER_SESSION_THREADS, options->own_threads);
    thal_wire_add_integer(&config, CONFIG_SOFT_PLACEMENT, options->soft_placement);

    size_t gpus =
        thal_wire_begin(&config, device == TF_CPU ? CONFIG_DEVICE_COUNT : CONFIG_GPU_OPTIONS);
    if (device == TF_CPU) {
        thal_wire_add_string(&config, PROTO_MAP_KEY, "GPU");
        thal_wire_add_integer(&config, PROTO_MAP_VALUE, 0);
    } else {
        thal_wire_add_varint(&config, THAL_WIRE_FIXED64(GPU_MEMORY_FRACTION));
        thal_text_append(&config, &options->gpu_memory_fraction, sizeof(double));
        thal_wire_add_integer(&config, GPU_ALLOW_GROWTH, options->gpu_memory_fraction == 0);
    }
    thal_wire_end(&config, gpus, 0);

    size_t graph = thal_wire_begin(&config, CONFIG_GRAPH_OPTIONS);
    size_t optimizer = thal_wire_begin(&config, GRAPH_OPTIMIZER_OPTIONS);
    thal_wire_add_integer(&config, OPTIMIZER_JIT_LEVEL, (uint64_t)(int64_t)options->jit_level);
    thal_wire_end(&config, optimizer, 0);
    size_t rewrite = thal_wire_begin(&config, GRAPH_REWRITE_OPTIONS);
    thal_wire_add_integer(&config, REWRITE_MIXED_PRECISION,
                          options->mixed_precision && device != TF_CPU);
    thal_wire_end(&config, rewrite, 0);
    thal_wire_end(&config, graph, 0);

    *out_options = self->api->NewSessionOptions();
    TF_Status *status = self->api->NewStatus();
    self->api->SetConfig(*out_options, config.data, config.size, status);
    bool is_whole = !config.failed;
    thal_text_deinit(&config);
    THAL_TRY(tf_check(self, status, "take the session's options"));
    return is_whole ? THAL_OK : tf_fail_memory(self);
}
