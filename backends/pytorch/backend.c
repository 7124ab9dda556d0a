/* The native PyTorch backend: TorchScript on the CPU. It leaves all else to model.py. */
#include "script.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum {
    MOST_RUNS = 3
};

typedef struct torch_instance {
    torch_model *model;
    torch_module *module;
    thal_batch *batch; /* The one that is running. */
    bool has_computed; /* `forward` has returned, and `division` tells how that went. */
    thal_division division;
    size_t positions[]; /* For each of the batch's inputs, then for each output. */
} torch_instance;

static bool is_torchscript(const thal_model_info *info)
{
    const char *suffix = strrchr(info->path, '.');
    if (suffix && (strcasecmp(suffix, ".pt2") == 0 || strcasecmp(suffix, ".py") == 0))
        return false;
    char source[PATH_MAX];
    snprintf(source, sizeof source, "%s/model.py", info->version_directory);
    return access(info->path, F_OK) == 0 || access(source, F_OK) != 0;
}

static bool may_use_gpu(const thal_host *host, thal_model *model)
{
    const thal_instance_info *instance;
    for (size_t i = 0; (instance = host->model_instance(model, i)); i++) {
        if (instance->kind != THAL_KIND_CPU)
            return true;
    }
    return false;
}

static bool declines(const thal_host *host, thal_model *model)
{
    const thal_model_info *info = host->model_info(model);
    const char *native = host->backend_setting(model, "native");
    if (!is_torchscript(info) || may_use_gpu(host, model) ||
        (native && strcasecmp(native, "false") == 0) ||
        host->model_parameter(model, "EXECUTION_ENV_PATH") ||
        host->model_setting(model, "model_operations.op_library_filename.0"))
        return true;
    const torch_bridge *bridge;
    thal_status status = torch_open_bridge(host, model, &bridge);
    if (!status)
        return false;
    host->log(THAL_LOG_WARNING, "model '%s' is left to the Python worker: %s", info->name,
              host->status_message(status));
    host->status_free(status);
    return true;
}

static void unload(void *model_state)
{
    torch_model *self = model_state;
    if (self->module)
        self->bridge->destroy(self->module);
    thal_arena_deinit(&self->arena);
    free(self);
}

static thal_status open_model(torch_model *self)
{
    TORCH_TRY(torch_open_bridge(self->host, self->model, &self->bridge));
    TORCH_TRY(torch_read_options(self));
    TORCH_TRY(torch_load_module(self, &self->module));
    self->interface = self->bridge->interface(self->module);
    if (self->interface->is_training)
        self->host->log(THAL_LOG_WARNING,
                        "model '%s' was saved in training mode, so its answers may vary; call "
                        "eval() before saving it",
                        self->info->name);
    int threads = self->options.intra_op_threads;
    self->host->log(THAL_LOG_INFO, "model '%s' runs on libtorch with %d thread%s", self->info->name,
                    threads, threads == 1 ? "" : "s");
    return torch_bind_names(self);
}

static thal_status load(const thal_host *host, thal_model *model, void **out_model_state)
{
    torch_model *self = malloc(sizeof *self);
    if (!self)
        return torch_fail_memory(host);
    *self = (torch_model){.host = host, .model = model, .info = host->model_info(model)};
    thal_status status = open_model(self);
    if (status)
        unload(self);
    else
        *out_model_state = self;
    return status;
}

/* In training mode, batch normalisation updates its statistics. */
static bool is_repeatable(void *model_state)
{
    const torch_interface *interface = ((const torch_model *)model_state)->interface;
    return !interface->writes_itself && !interface->is_training;
}

static thal_status create_instance(void *model_state, thal_instance *instance,
                                   const thal_instance_info *info, void **out_instance_state)
{
    (void)instance, (void)info;
    torch_model *model = model_state;
    size_t count = model->inputs.count + model->outputs.count;
    torch_instance *self = calloc(1, sizeof *self + count * sizeof *self->positions);
    if (!self)
        return torch_fail_memory(model->host);
    self->model = model;
    self->module = model->module;
    bool shares = model->weight_sharing ? model->weight_sharing == TORCH_ON : is_repeatable(model);
    thal_status status = THAL_OK;
    if (!shares && atomic_exchange(&model->module_is_taken, true))
        status = torch_load_module(model, &self->module);
    if (status)
        free(self);
    else
        *out_instance_state = self;
    return status;
}

static void destroy_instance(void *instance_state)
{
    torch_instance *self = instance_state;
    if (self->module != self->model->module)
        self->model->bridge->destroy(self->module);
    free(self);
}

static thal_status check_division(torch_instance *self)
{
    if (!self->has_computed)
        self->division = thal_division_end();
    self->has_computed = true;
    if (self->division == THAL_DIVISION_CLEAN)
        return THAL_OK;
    return self->model->host->fail(THAL_INVALID_ARG,
                                   "model '%s' divided the lowest integer by -1, or an integer by "
                                   "zero; check the inputs for such values",
                                   self->model->info->name);
}

static thal_status give_output(void *context, const thal_tensor *output)
{
    static const char *const names[] = {
        "TYPE_INVALID", "TYPE_BOOL", "TYPE_UINT8", "TYPE_UINT16", "TYPE_UINT32",
        "TYPE_UINT64",  "TYPE_INT8", "TYPE_INT16", "TYPE_INT32",  "TYPE_INT64",
        "TYPE_FP16",    "TYPE_FP32", "TYPE_FP64",  "TYPE_STRING", "TYPE_BF16",
    };
    torch_instance *self = context;
    TORCH_TRY(check_division(self));
    const thal_host *host = self->model->host;
    const char *declared = torch_find_binding(&self->model->outputs, output->name)->data_type;
    const char *returned = names[output->datatype];
    if (declared && strcmp(declared, returned) != 0)
        return host->fail(THAL_INTERNAL,
                          "output '%s' is %s in the config, but the model returned %s; write "
                          "data_type: %s",
                          output->name, declared, returned, returned);
    return host->batch_output(self->batch, output);
}

static thal_status locate(const torch_model *model, const torch_bindings *side, size_t index,
                          const char *name, size_t *positions)
{
    const torch_binding *binding = torch_find_binding(side, name);
    if (!binding || index >= side->count)
        return model->host->fail(THAL_INTERNAL, "tensor '%s' has no place in forward", name);
    positions[index] = binding->position;
    return THAL_OK;
}

/* A run that is only suspected of a bad division is repeated, where that is safe. */
static thal_status forward(torch_instance *self, const torch_call *call)
{
    const torch_model *model = self->model;
    for (int runs = 1;; runs++) {
        self->has_computed = false;
        thal_division_begin();
        thal_status status = model->bridge->forward(self->module, call);
        thal_division_end();
        bool is_suspect = self->has_computed && self->division == THAL_DIVISION_SUSPECT;
        if (!is_suspect || runs == MOST_RUNS || !is_repeatable(self->model))
            return status;
        model->host->status_free(status);
    }
}

static thal_status run(void *instance_state, thal_batch *batch, const thal_run *tensors)
{
    torch_instance *self = instance_state;
    const torch_model *model = self->model;
    size_t *inputs = self->positions;
    size_t *outputs = inputs + model->inputs.count;
    for (size_t i = 0; i < tensors->input_count; i++)
        TORCH_TRY(locate(model, &model->inputs, i, tensors->inputs[i].name, inputs));
    for (size_t i = 0; i < tensors->output_count; i++)
        TORCH_TRY(locate(model, &model->outputs, i, tensors->output_names[i], outputs));
    self->batch = batch;
    torch_call call = {tensors, inputs, outputs, give_output, self};
    return forward(self, &call);
}

const thal_backend *thal_backend_entry(void)
{
    static const thal_backend backend = {
        .version = THAL_BACKEND_VERSION,
        .size = sizeof backend,
        .flags = THAL_BACKEND_REPEATABLE,
        .load = load,
        .unload = unload,
        .create_instance = create_instance,
        .destroy_instance = destroy_instance,
        .run = run,
        .declines = declines,
        .is_repeatable = is_repeatable,
    };
    return &backend;
}
