/* Learns a model's tensors, and checks the options against them. */
#include "tools/perf/workload.h"

#include "base/checked.h"
#include "config/config.h"
#include "request/parameter.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static thal_status read_tensor(thal_workload *self, thal_pb item, thal_workload_tensor *tensor)
{
    thal_view name = thal_pb_view(item, "name");
    thal_view datatype = thal_pb_view(item, "datatype");
    size_t rank = thal_pb_count(item, "shape");
    tensor->name = thal_arena_copy(&self->arena, name.data, name.size);
    tensor->datatype = thal_datatype_parse(datatype.data, datatype.size);
    if (!tensor->name)
        return thal_fail_memory();
    if (tensor->datatype == THAL_TYPE_INVALID || rank >= THAL_MAX_RANK)
        return thal_fail(THAL_UNSUPPORTED, "cannot measure '%s', a %.*s tensor of %zu dimensions",
                         tensor->name, THAL_VIEW(datatype), rank);
    for (size_t i = self->batched; i < rank; i++)
        tensor->shape[tensor->rank++] = thal_pb_int_at(item, "shape", i);
    return THAL_OK;
}

static thal_status read_tensors(thal_workload *self, thal_pb metadata, const char *field,
                                thal_workload_tensor **out_tensors, size_t *out_count)
{
    size_t count = thal_pb_count(metadata, field);
    if (count > THAL_MAX_TENSORS)
        return thal_fail(THAL_UNSUPPORTED, "the model has over %d %s", THAL_MAX_TENSORS, field);
    *out_tensors = THAL_ARENA_NEW(&self->arena, thal_workload_tensor, count + 1);
    if (!*out_tensors)
        return thal_fail_memory();
    *out_count = count;
    for (size_t i = 0; i < count; i++)
        THAL_TRY(read_tensor(self, thal_pb_child_at(metadata, field, i), &(*out_tensors)[i]));
    return THAL_OK;
}

static thal_workload_tensor *find_input(const thal_workload *workload, const char *name)
{
    for (size_t i = 0; i < workload->input_count; i++) {
        if (strcmp(workload->inputs[i].name, name) == 0)
            return &workload->inputs[i];
    }
    return NULL;
}

/* Without a config, a first dimension that is variable in every input is taken for the batch. */
static bool is_batched(thal_pb metadata, thal_pb config)
{
    if (config.message)
        return thal_pb_int(config, "max_batch_size") > 0;
    for (size_t i = 0; i < thal_pb_count(metadata, "inputs"); i++) {
        thal_pb input = thal_pb_child_at(metadata, "inputs", i);
        if (thal_pb_count(input, "shape") < 2 || thal_pb_int_at(input, "shape", 0) != -1)
            return false;
    }
    return true;
}

/* A table's config names a category for each column that has them. */
static thal_status read_examples(thal_workload *self, thal_pb config)
{
    thal_pb parameter = thal_pb_find(config, "parameters", "example_values");
    if (!parameter.message)
        return THAL_OK;
    thal_view text = thal_pb_view(parameter, "string_value");
    const thal_json *examples;
    THAL_TRY(thal_status_prefix(thal_json_parse(&self->arena, text.data, text.size, &examples),
                                "the model's parameter 'example_values'"));
    for (size_t i = 0; i < self->input_count; i++)
        self->inputs[i].example = thal_json_member(examples, self->inputs[i].name);
    return THAL_OK;
}

static thal_status read_config(thal_workload *self, thal_pb config)
{
    const thal_perf_options *options = self->options;
    if (config.message)
        THAL_TRY(read_examples(self, config));
    for (size_t i = 0; i < thal_pb_count(config, "input"); i++) {
        thal_pb item = thal_pb_child_at(config, "input", i);
        thal_workload_tensor *input = find_input(self, thal_pb_string(item, "name"));
        if (input) {
            input->optional = thal_pb_int(item, "optional");
            input->is_shape = thal_pb_int(item, "is_shape_tensor");
        }
    }
    int64_t largest = thal_config_row_limit(config);
    if (options->batch_size > 1 && !self->batched)
        return thal_fail(THAL_INVALID_ARG,
                         "model '%s' takes no batches; leave -b out, or set max_batch_size",
                         options->model);
    if (largest > 0 && options->batch_size > largest)
        return thal_fail(THAL_INVALID_ARG,
                         "model '%s' takes batches of at most %jd, not %u; lower -b",
                         options->model, (intmax_t)largest, options->batch_size);
    if (self->facts.sequences && options->batch_size > 1)
        return thal_fail(THAL_INVALID_ARG, "a sequence's requests have one row each; leave -b out");
    if (self->facts.decoupled && !options->streaming)
        return thal_fail(THAL_INVALID_ARG, "model '%s' is decoupled; add -i grpc --streaming",
                         options->model);
    if (options->streaming && options->client.protocol != THAL_CLIENT_GRPC)
        return thal_fail(THAL_INVALID_ARG, "streaming needs gRPC; add -i grpc");
    return THAL_OK;
}

static bool parse_dimensions(const char *text, int64_t *out_shape, uint32_t *out_rank)
{
    for (*out_rank = 0; *out_rank < THAL_MAX_RANK;) {
        size_t size = strcspn(text, ",");
        uint64_t value;
        if (!thal_parse_u64(text, size, &value) || value > INT64_MAX)
            return false;
        out_shape[(*out_rank)++] = (int64_t)value;
        if (!text[size])
            return true;
        text += size + 1;
    }
    return false;
}

static thal_status apply_shape(thal_workload *self, const char *text)
{
    const char *colon = strrchr(text, ':');
    int64_t shape[THAL_MAX_RANK];
    uint32_t rank;
    if (!colon || !parse_dimensions(colon + 1, shape, &rank))
        return thal_fail(THAL_INVALID_ARG, "write it as NAME:D1,D2");
    const char *name = thal_arena_copy(&self->arena, text, (size_t)(colon - text));
    if (!name)
        return thal_fail_memory();
    thal_workload_tensor *input = find_input(self, name);
    if (!input)
        return thal_fail(THAL_INVALID_ARG, "the model has no input '%s'; its first is '%s'", name,
                         self->input_count ? self->inputs[0].name : "");
    if (!thal_shape_matches(shape, rank, input->shape, input->rank))
        return thal_fail(THAL_INVALID_ARG, "input '%s' has the shape %s%s", name,
                         thal_shape_text(input->shape, input->rank).text,
                         self->batched ? "; leave the batch dimension out" : "");
    memcpy(input->shape, shape, rank * sizeof *shape);
    return THAL_OK;
}

static bool parse_value(const char *value, const char *type, thal_parameter *parameter)
{
    char *end = NULL;
    errno = 0;
    if (strcmp(type, "bool") == 0)
        return thal_parse_bool(value, &parameter->as.boolean);
    if (strcmp(type, "string") == 0) {
        parameter->kind = THAL_PARAMETER_STRING;
        parameter->as.string = value;
        return true;
    }
    if (strcmp(type, "int") == 0) {
        parameter->kind = THAL_PARAMETER_INT;
        parameter->as.integer = strtoll(value, &end, 10);
    } else if (strcmp(type, "double") == 0) {
        parameter->kind = THAL_PARAMETER_DOUBLE;
        parameter->as.real = strtod(value, &end);
    }
    return end && end != value && !*end && !errno;
}

static thal_status add_parameter(thal_workload *self, const char *text)
{
    char *name = thal_arena_string(&self->arena, text);
    if (!name)
        return thal_fail_memory();
    char *value = strchr(name, ':');
    char *type = strrchr(name, ':');
    thal_parameter parameter = {.name = name};
    if (value != type)
        *value = *type = '\0';
    if (value == type || !parse_value(value + 1, type + 1, &parameter))
        return thal_fail(THAL_INVALID_ARG,
                         "--request-parameter %s: write NAME:VALUE:TYPE, with a value of the type "
                         "bool, int, double or string",
                         text);
    return thal_parameters_add(&self->arena, &self->common.parameters,
                               &self->common.parameter_count, &parameter);
}

static thal_status read_common(thal_workload *self)
{
    const thal_perf_options *options = self->options;
    const char *version = options->version ? options->version : "";
    uint64_t number = 0;
    if (version[0] && (!thal_parse_u64(version, strlen(version), &number) || number > INT64_MAX))
        return thal_fail(THAL_INVALID_ARG, "the version '%s' is not a number", version);
    self->common.model_name = options->model;
    self->common.model_version = version[0] ? (int64_t)number : THAL_LATEST_VERSION;
    for (size_t i = 0; i < options->parameters.count; i++)
        THAL_TRY(add_parameter(self, options->parameters.items[i]));
    return THAL_OK;
}

thal_status thal_workload_init(thal_workload *workload, const thal_perf_options *options,
                               thal_client *client, thal_pb metadata, thal_pb config)
{
    thal_workload *self = workload;
    *self = (thal_workload){.options = options, .client = client};
    self->batched = is_batched(metadata, config);
    self->facts = (thal_perf_facts){
        .sequences = thal_pb_has(config, "sequence_batching"),
        .decoupled = thal_pb_int(thal_pb_child(config, "model_transaction_policy"), "decoupled"),
        .ensemble = thal_pb_has(config, "ensemble_scheduling"),
        .assumed_shapes = "",
    };
    THAL_TRY(read_tensors(self, metadata, "inputs", &self->inputs, &self->input_count));
    THAL_TRY(read_tensors(self, metadata, "outputs", &self->outputs, &self->output_count));
    THAL_TRY(read_config(self, config));
    for (size_t i = 0; i < options->shapes.count; i++) {
        const char *text = options->shapes.items[i];
        THAL_TRY(thal_status_prefix(apply_shape(self, text), "--shape %s", text));
    }
    return read_common(self);
}

/* Triton holds a region for a moment after its last answer, and refuses to unregister it then. */
static void unregister_memory(thal_workload *workload)
{
    const char *name = workload->memory.key + 1;
    thal_status status = thal_client_unregister_memory(workload->client, name);
    for (long pause_ms = 1; status && pause_ms < 500; pause_ms *= 4) {
        thal_status_free(status);
        nanosleep(&(struct timespec){.tv_nsec = pause_ms * 1000000}, NULL);
        status = thal_client_unregister_memory(workload->client, name);
    }
    thal_status_free(status);
}

void thal_workload_deinit(thal_workload *workload)
{
    if (workload->memory.registered)
        unregister_memory(workload);
    if (workload->memory.key) {
        shm_unlink(workload->memory.key);
        close(workload->memory.fd);
    }
    for (size_t i = 0; i < workload->stream_count; i++) {
        for (size_t j = 0; j < workload->streams[i].request_count; j++)
            thal_text_deinit(&workload->streams[i].requests[j].tail);
    }
    thal_text_deinit(&workload->path);
    thal_text_deinit(&workload->head);
    thal_arena_deinit(&workload->arena);
}
