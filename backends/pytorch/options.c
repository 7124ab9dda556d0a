/* Reads Triton's parameters for PyTorch. */
#include "script.h"

#include "common/settings.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_THREADS = 4096
};

static thal_status read_switch(const torch_model *self, const char *key, torch_switch *out_value)
{
    const char *text = self->host->model_parameter(self->model, key);
    bool is_on = false;
    TORCH_TRY(thal_setting_switch(self->host, key, text, &is_on));
    *out_value = !text ? TORCH_UNSET : is_on ? TORCH_ON : TORCH_OFF;
    return THAL_OK;
}

/* Gives 0 for the default, which a config asks for with 0 or -1. */
static thal_status read_count(const torch_model *self, const char *key, int *out_count)
{
    const char *text = self->host->model_parameter(self->model, key);
    char *end = NULL;
    long count = text ? strtol(text, &end, 10) : 0;
    *out_count = 0;
    if (text && (end == text || *end || count < -1 || count > MAX_THREADS))
        return self->host->fail(THAL_INVALID_ARG, "%s is '%s'; give a whole number from 1 to %d",
                                key, text, MAX_THREADS);
    if (count > 0)
        *out_count = (int)count;
    return THAL_OK;
}

static thal_status read_threads(torch_model *self)
{
    int intra;
    int inter;
    TORCH_TRY(read_count(self, "INTRA_OP_THREAD_COUNT", &intra));
    TORCH_TRY(read_count(self, "INTER_OP_THREAD_COUNT", &inter));
    int cores = (int)self->info->cpu_count;
    self->options.intra_op_threads = intra ? intra : cores;
    self->options.default_inter_op_threads = cores;
    int in_force = inter ? self->bridge->set_inter_op_threads(inter) : 0;
    if (in_force != inter)
        self->host->log(THAL_LOG_WARNING,
                        "model '%s': INTER_OP_THREAD_COUNT stays %d, because libtorch takes one "
                        "count for the whole server",
                        self->info->name, in_force);
    return THAL_OK;
}

thal_status torch_read_options(torch_model *self)
{
    torch_options *options = &self->options;
    torch_switch value;
    TORCH_TRY(read_switch(self, "INFERENCE_MODE", &value));
    options->inference_mode = value != TORCH_OFF;
    TORCH_TRY(read_switch(self, "DISABLE_OPTIMIZED_EXECUTION", &value));
    options->optimize = value != TORCH_ON;
    TORCH_TRY(read_switch(self, "ENABLE_JIT_EXECUTOR", &options->jit_executor));
    TORCH_TRY(read_switch(self, "ENABLE_JIT_PROFILING", &options->jit_profiling));
    TORCH_TRY(read_switch(self, "ENABLE_TENSOR_FUSER", &options->tensor_fuser));
    TORCH_TRY(read_switch(self, "ENABLE_WEIGHT_SHARING", &self->weight_sharing));
    /* These two concern only GPUs, whose models go to the worker. */
    TORCH_TRY(read_switch(self, "DISABLE_CUDNN", &value));
    TORCH_TRY(read_switch(self, "ENABLE_CACHE_CLEANING", &value));
    return read_threads(self);
}
