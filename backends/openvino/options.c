/* The parameters of Triton's OpenVINO backend: those that reshape a graph, and those that steer
 * its compilation. */
#include "network.h"

#include "common/settings.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    MOST_PROPERTIES = 6,
    VALUE_SIZE = 32,
};

static thal_status read_switch(const openvino_network *self, const char *key, bool *out_on)
{
    const char *text = self->host->model_parameter(self->model, key);
    *out_on = text && strcasecmp(text, "YES") == 0;
    if (!text || *out_on || strcasecmp(text, "NO") == 0)
        return THAL_OK;
    return self->host->fail(THAL_INVALID_ARG, "parameter '%s' is \"%s\"; write \"YES\" or \"NO\"",
                            key, text);
}

thal_status openvino_add_extension(openvino_network *self)
{
    const char *path = self->host->model_parameter(self->model, "CPU_EXTENSION_PATH");
    if (!path)
        return THAL_OK;
    self->has_extension = true;
    if (!self->api.ov_core_add_extension)
        return self->host->fail(THAL_UNSUPPORTED,
                                "this OpenVINO cannot load CPU_EXTENSION_PATH through its C "
                                "interface; run `pip install --upgrade openvino`");
    THAL_TRY(self->host->model_keep_library(self->model, path, &path));
    return openvino_check(self, self->api.ov_core_add_extension(self->core, path), THAL_INVALID_ARG,
                          "cannot load CPU_EXTENSION_PATH");
}

static int64_t read_max_batch_size(const openvino_network *self)
{
    const char *text = self->host->model_setting(self->model, "max_batch_size");
    return text ? strtoll(text, NULL, 10) : 0;
}

static const char *read_device(const openvino_network *self)
{
    const char *device = self->host->model_parameter(self->model, "TARGET_DEVICE");
    return device ? device : "CPU";
}

/* Whether a trial compilation must look for state: reshaping needs the answer before the real
 * compilation, and devices other than the CPU do not give one. */
static bool needs_trial(const openvino_network *self)
{
    return (self->has_sequences && read_max_batch_size(self) > 1) ||
           strcmp(read_device(self), "CPU") != 0;
}

thal_status openvino_examine(openvino_network *self)
{
    self->has_sequences = thal_setting_has_sequences(self->host, self->model);
    if (!needs_trial(self))
        return THAL_OK;
    ov_compiled_model_t *trial;
    THAL_TRY(openvino_check(
        self, self->api.ov_core_compile_model(self->core, self->graph, "CPU", 0, &trial),
        THAL_INVALID_ARG,
        "OpenVINO cannot compile the model for the CPU, to see if it keeps state"));
    thal_status status = openvino_find_state(self, trial);
    self->api.ov_compiled_model_free(trial);
    return status;
}

/* Appends the list `field` of a config's input to the shape, and tells whether it had any. */
static bool append_dims(const openvino_network *self, size_t input, const char *field,
                        ov_partial_shape_t *shape)
{
    size_t count = 0;
    for (; shape->rank.min < THAL_MAX_RANK; count++) {
        char path[48];
        snprintf(path, sizeof path, "%s.%zu", field, count);
        const char *text = thal_setting_of_item(self->host, self->model, "input", input, path);
        if (!text)
            break;
        int64_t size = strtoll(text, NULL, 10);
        shape->dims[shape->rank.min++] = (ov_dimension_t){size, size};
    }
    shape->rank.max = shape->rank.min;
    return count > 0;
}

/* Replaces what follows the batch dimension with the config's dims, if it gives any. */
static void take_config_dims(const openvino_network *self, const char *name, bool batched,
                             ov_partial_shape_t *shape)
{
    const char *listed;
    for (size_t i = 0; (listed = thal_setting_of_item(self->host, self->model, "input", i, "name"));
         i++) {
        ov_partial_shape_t given = {{batched, batched}, shape->dims};
        if (strcmp(listed, name) == 0 &&
            (append_dims(self, i, "reshape.shape", &given) || append_dims(self, i, "dims", &given)))
            *shape = given;
    }
}

/* `shape` has room for THAL_MAX_RANK dimensions. Returns whether it differs from the model's. */
static bool choose_shape(const openvino_network *self, const thal_tensor_spec *spec,
                         int64_t max_batch_size, bool from_config, ov_partial_shape_t *shape)
{
    shape->rank = (ov_dimension_t){spec->rank, spec->rank};
    shape->dims[0] = (ov_dimension_t){-1, -1};
    for (int32_t i = 0; i < spec->rank; i++)
        shape->dims[i] = (ov_dimension_t){spec->shape[i], spec->shape[i]};
    if (from_config)
        take_config_dims(self, spec->name, max_batch_size > 0, shape);
    if (max_batch_size <= 0 || shape->rank.min < 1)
        return from_config;
    int64_t before = shape->dims[0].min;
    int64_t rows = self->fixed_rows ? self->fixed_rows : -1;
    if (max_batch_size == 1 && before == 1)
        rows = 1;
    shape->dims[0] = (ov_dimension_t){rows, rows};
    return from_config || rows != before;
}

/* All inputs at once, since a graph with only some of them changed may not be valid. */
static thal_status reshape_inputs(const openvino_network *self, int64_t max_batch_size,
                                  bool from_config, size_t *indexes, ov_partial_shape_t *shapes,
                                  ov_dimension_t *dims)
{
    size_t count = 0;
    for (size_t i = 0; i < self->signature.input_count; i++) {
        indexes[count] = i;
        shapes[count].dims = dims + i * THAL_MAX_RANK;
        count += choose_shape(self, &self->specs[i], max_batch_size, from_config, &shapes[count]) &&
                 shapes[count].rank.min > 0;
    }
    if (!count)
        return THAL_OK;
    return openvino_check(
        self, self->api.ov_model_reshape_by_port_indexes(self->graph, indexes, shapes, count),
        THAL_INVALID_ARG,
        from_config ? "the model does not work with the config's dims and max_batch_size; correct "
                      "them, or remove RESHAPE_IO_LAYERS"
                    : "the model cannot batch; write max_batch_size: 0, or export it with a "
                      "dynamic first dimension");
}

thal_status openvino_reshape(openvino_network *self)
{
    bool from_config;
    bool is_fixed;
    THAL_TRY(read_switch(self, "RESHAPE_IO_LAYERS", &from_config));
    THAL_TRY(read_switch(self, "SKIP_OV_DYNAMIC_BATCHSIZE", &is_fixed));
    THAL_TRY(read_switch(self, "ENABLE_BATCH_PADDING", &self->pads));
    int64_t max_batch_size = read_max_batch_size(self);
    if (max_batch_size > 0 && (is_fixed || self->pads))
        self->fixed_rows = max_batch_size;
    else if (max_batch_size > 1 && self->is_stateful && self->has_sequences)
        self->fixed_rows = 1; /* Each sequence runs alone, and a state's shape cannot change. */

    size_t count = self->signature.input_count + 1;
    size_t *indexes = calloc(count, sizeof *indexes);
    ov_partial_shape_t *shapes = calloc(count, sizeof *shapes);
    ov_dimension_t *dims = calloc(count, THAL_MAX_RANK * sizeof *dims);
    thal_status status =
        indexes && shapes && dims
            ? reshape_inputs(self, max_batch_size, from_config, indexes, shapes, dims)
            : openvino_fail_memory(self);
    free(indexes);
    free(shapes);
    free(dims);
    return status;
}

typedef struct properties {
    const char *keys[MOST_PROPERTIES];
    char values[MOST_PROPERTIES][VALUE_SIZE];
    size_t count;
} properties;

static char *add_property(properties *list, const char *key, const char *value)
{
    list->keys[list->count] = key;
    char *copy = list->values[list->count++];
    snprintf(copy, VALUE_SIZE, "%s", value);
    return copy;
}

/* Triton takes these values in any case; OpenVINO only in capitals. */
static bool pass_on(const openvino_network *self, const char *key, properties *list)
{
    const char *value = self->host->model_parameter(self->model, key);
    if (!value)
        return false;
    for (char *next = add_property(list, key, value); *next; next++)
        *next = (char)toupper((unsigned char)*next);
    return true;
}

static thal_status choose_properties(const openvino_network *self, bool is_cpu, properties *list)
{
    char cores[VALUE_SIZE];
    snprintf(cores, sizeof cores, "%u", self->host->model_info(self->model)->cpu_count);
    pass_on(self, "PERFORMANCE_HINT", list);
    pass_on(self, "NUM_STREAMS", list);
    if (!pass_on(self, "INFERENCE_NUM_THREADS", list) && is_cpu)
        add_property(list, "INFERENCE_NUM_THREADS", cores);
    /* The CPU device compiles on its inference threads, and refuses this property. */
    if (is_cpu && self->host->model_parameter(self->model, "COMPILATION_NUM_THREADS"))
        self->host->log(THAL_LOG_WARNING,
                        "model '%s': COMPILATION_NUM_THREADS has no effect on OpenVINO's CPU "
                        "device; set INFERENCE_NUM_THREADS",
                        self->host->model_info(self->model)->name);
    else
        pass_on(self, "COMPILATION_NUM_THREADS", list);
    /* Thread pinning is off, or every model would pin its threads to the same first cores. */
    if (is_cpu)
        add_property(list, "ENABLE_CPU_PINNING", "NO");
    bool bf16;
    THAL_TRY(read_switch(self, "HINT_BF16", &bf16));
    if (bf16 || self->host->model_parameter(self->model, "HINT_BF16"))
        add_property(list, "INFERENCE_PRECISION_HINT", bf16 ? "bf16" : "f32");
    return THAL_OK;
}

static void log_outcome(const openvino_network *self, const properties *list)
{
    for (size_t i = 0; i < list->count; i++) {
        char *value;
        if (self->api.ov_compiled_model_get_property(self->compiled, list->keys[i], &value) != 0)
            continue;
        self->host->log(THAL_LOG_VERBOSE, "model '%s': OpenVINO runs with %s=%s",
                        self->host->model_info(self->model)->name, list->keys[i], value);
        self->api.ov_free(value);
    }
}

thal_status openvino_compile(openvino_network *self)
{
    const char *device = read_device(self);
    properties list = {0};
    self->is_on_cpu = strcmp(device, "CPU") == 0;
    THAL_TRY(choose_properties(self, self->is_on_cpu, &list));
    /* It reads only as many of the arguments as it is told. */
    ov_status_e result = self->api.ov_core_compile_model(
        self->core, self->graph, device, 2 * list.count, &self->compiled, list.keys[0],
        list.values[0], list.keys[1], list.values[1], list.keys[2], list.values[2], list.keys[3],
        list.values[3], list.keys[4], list.values[4], list.keys[5], list.values[5]);
    THAL_TRY(openvino_check(self, result, THAL_INVALID_ARG,
                            "OpenVINO cannot compile the model with the config's parameters"));
    log_outcome(self, &list);
    return needs_trial(self) ? THAL_OK : openvino_find_state(self, self->compiled);
}
