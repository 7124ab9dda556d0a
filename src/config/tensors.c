/* Checks the tensors that a config declares, and builds the arrays that requests are checked by. */
#include "config/internal.h"

#include "request/tensor.h"

enum {
    FEW_TENSORS = 8, /* Comparing so many names is quicker than hashing one. */
};

static const thal_config_tensor *find(const thal_config_tensor *tensors, size_t count,
                                      const thal_name_map *by_name, const char *name)
{
    if (count > FEW_TENSORS)
        return thal_name_map_get(by_name, thal_view_of(name));
    for (size_t i = 0; i < count; i++) {
        if (strcmp(tensors[i].name, name) == 0)
            return &tensors[i];
    }
    return NULL;
}

const thal_config_tensor *thal_config_input(const thal_config *config, const char *name)
{
    const thal_config_tensor *listed =
        find(config->inputs, config->input_count, &config->inputs_by_name, name);
    return listed || !config->matrix ? listed : find(config->matrix, 1, NULL, name);
}

const thal_config_tensor *thal_config_output(const thal_config *config, const char *name)
{
    return find(config->outputs, config->output_count, &config->outputs_by_name, name);
}

static thal_status read_shape(thal_config *config, thal_pb message, const char *field,
                              const char *name, const int64_t **out_shape, uint32_t *out_rank)
{
    size_t rank = thal_pb_count(message, field);
    size_t most = THAL_MAX_RANK - (config->max_batch_size > 0);
    if (rank > most)
        return thal_config_fail(config, message, field,
                                "'%s' has %zu dimensions, but at most %zu are supported", name,
                                rank, most);
    int64_t *shape = THAL_ARENA_NEW(&config->arena, int64_t, rank + 1);
    if (!shape)
        return thal_fail_memory();
    int64_t elements = 1;
    for (size_t i = 0; i < rank; i++) {
        shape[i] = thal_pb_int_at(message, field, i);
        if (shape[i] < 1 && shape[i] != -1)
            return thal_config_fail(config, message, field,
                                    "'%s' has a dimension of %jd; write a size of 1 or more, or -1 "
                                    "for any size",
                                    name, (intmax_t)shape[i]);
        if (shape[i] > 0 && __builtin_mul_overflow(elements, shape[i], &elements))
            return thal_config_fail(config, message, field,
                                    "'%s' has more elements than can be counted; write -1 for a "
                                    "dimension of any size",
                                    name);
    }
    *out_shape = shape;
    *out_rank = (uint32_t)rank;
    return THAL_OK;
}

/* The product of the dimensions from *index up to the next -1, where *index stops. */
static int64_t fixed_run(const int64_t *shape, uint32_t rank, uint32_t *index)
{
    int64_t product = 1;
    while (*index < rank && shape[*index] != -1)
        product *= shape[(*index)++];
    return product;
}

/* Each -1 maps to its counterpart, so the runs between them must hold equally many elements. */
static bool reshape_fits(const thal_config_tensor *tensor)
{
    for (uint32_t i = 0, j = 0;; i++, j++) {
        if (fixed_run(tensor->dims, tensor->rank, &i) !=
            fixed_run(tensor->model_dims, tensor->model_rank, &j))
            return false;
        if (i == tensor->rank || j == tensor->model_rank)
            return i == tensor->rank && j == tensor->model_rank;
    }
}

static thal_status read_reshape(thal_config *config, thal_pb message, const char *role,
                                thal_config_tensor *tensor)
{
    thal_pb reshape = thal_pb_child(message, "reshape");
    tensor->has_reshape = reshape.message != NULL;
    tensor->model_dims = tensor->dims;
    tensor->model_rank = tensor->rank;
    if (!tensor->has_reshape)
        return THAL_OK;
    THAL_TRY(read_shape(config, reshape, "shape", tensor->name, &tensor->model_dims,
                        &tensor->model_rank));
    if (!tensor->model_rank && !config->max_batch_size)
        return thal_config_fail(config, message, "reshape",
                                "%s '%s' has an empty reshape, which needs a max_batch_size above "
                                "0; for a scalar, write dims: [1] and remove the reshape",
                                role, tensor->name);
    if (!reshape_fits(tensor))
        return thal_config_fail(
            config, message, "reshape",
            "%s '%s' has dims %s and reshape %s, which differ in size; give "
            "both the same number of elements, with each -1 in a matching place",
            role, tensor->name, thal_shape_text(tensor->dims, tensor->rank).text,
            thal_shape_text(tensor->model_dims, tensor->model_rank).text);
    return THAL_OK;
}

static thal_status read_tensor(thal_config *config, thal_pb message, const char *role,
                               thal_config_tensor *tensor)
{
    static const char *const engine_fields[] = {"is_shape_tensor", "is_non_linear_format_io"};
    tensor->name = thal_pb_string(message, "name");
    if (!*tensor->name || strlen(tensor->name) != thal_pb_view(message, "name").size)
        return thal_config_fail(config, message, "name",
                                "this %s has no usable name; add name: \"NAME\"", role);
    int64_t datatype = thal_pb_int(message, "data_type");
    if (datatype <= THAL_TYPE_INVALID || datatype > THAL_TYPE_BF16)
        return thal_config_fail(config, message, "data_type",
                                "%s '%s' has no data_type; add one, such as data_type: TYPE_FP32",
                                role, tensor->name);
    tensor->datatype = (thal_datatype)datatype;
    THAL_TRY(read_shape(config, message, "dims", tensor->name, &tensor->dims, &tensor->rank));
    if (!tensor->rank)
        return thal_config_fail(config, message, "dims",
                                "%s '%s' has no dims; add its shape, or for a single value write "
                                "dims: [1]%s",
                                role, tensor->name,
                                config->max_batch_size ? " and reshape: { shape: [] }" : "");
    for (size_t i = 0; i < THAL_COUNT(engine_fields); i++) {
        if (thal_pb_has(message, engine_fields[i]) && !config->traits.takes_engine_fields)
            return thal_config_fail(config, message, engine_fields[i],
                                    "%s is only for TensorRT models; remove it", engine_fields[i]);
    }
    return read_reshape(config, message, role, tensor);
}

static thal_status read_input_options(const thal_config *config, thal_pb message,
                                      thal_config_tensor *tensor)
{
    tensor->optional = thal_pb_has(message, "optional");
    tensor->ragged = thal_pb_has(message, "allow_ragged_batch");
    if (thal_pb_has(message, "format") && tensor->rank != 3)
        return thal_config_fail(config, message, "format",
                                "%s needs three dims, but input '%s' has %s; remove the format, or "
                                "leave the batch dimension out of dims and put it in a reshape",
                                thal_pb_lookup(message, "format"), tensor->name,
                                thal_shape_text(tensor->dims, tensor->rank).text);
    return THAL_OK;
}

static thal_status build_tensor(thal_config *config, thal_pb message, bool is_input,
                                thal_config_tensor *tensor)
{
    const char *role = is_input ? "input" : "output";
    THAL_TRY(read_tensor(config, message, role, tensor));
    if ((is_input ? thal_config_input : thal_config_output)(config, tensor->name))
        return thal_config_fail(config, message, "name",
                                "%s '%s' is listed twice; remove or rename one", role,
                                tensor->name);
    return is_input ? read_input_options(config, message, tensor)
                    : thal_config_read_labels(config, message, tensor);
}

static thal_status build_side(thal_config *config, bool is_input)
{
    const char *role = is_input ? "input" : "output";
    size_t total = thal_pb_count(config->message, role);
    thal_config_tensor *tensors = THAL_ARENA_NEW(&config->arena, thal_config_tensor, total + 1);
    if (!tensors)
        return thal_fail_memory();
    *(is_input ? &config->inputs : &config->outputs) = tensors;
    size_t *count = is_input ? &config->input_count : &config->output_count;
    thal_name_map *by_name = is_input ? &config->inputs_by_name : &config->outputs_by_name;
    *by_name = (thal_name_map){0};
    thal_status status = THAL_OK;
    for (*count = 0; *count < total; ++*count) {
        thal_pb message = thal_pb_child_at(config->message, role, *count);
        THAL_CONFIG_ALSO(config, status, build_tensor(config, message, is_input, &tensors[*count]));
        const char *name = tensors[*count].name; /* NULL if an earlier failure skipped it. */
        if (name && !thal_name_map_put(by_name, &config->arena, name, &tensors[*count])) {
            thal_status_free(status);
            return thal_fail_memory();
        }
    }
    return status;
}

/* Fills in all but the name. */
static thal_status read_batch_tensor(const thal_config *config, thal_pb message, bool is_input,
                                     thal_config_batch_tensor *tensor)
{
    if (thal_pb_count(message, "source_input") != 1)
        return thal_config_fail(config, message, "source_input",
                                "exactly one source_input is needed; name one of the inputs");
    const char *source = thal_pb_string_at(message, "source_input", 0);
    tensor->source = thal_config_input(config, source);
    if (!tensor->source || tensor->source->optional)
        return thal_config_fail(config, message, "source_input",
                                "source_input '%s' is %s; name an input that every request has",
                                source, tensor->source ? "optional" : "not an input");
    if (!is_input)
        return THAL_OK;
    int64_t kind = thal_pb_int(message, "kind");
    int64_t datatype = thal_pb_int(message, "data_type");
    if (kind < 0 || kind > THAL_BATCH_ITEM_SHAPE_FLATTEN)
        return thal_config_fail(config, message, "kind", "batch_input has an unknown kind");
    if (datatype != THAL_TYPE_INT32 && datatype != THAL_TYPE_FP32)
        return thal_config_fail(config, message, "data_type",
                                "a batch_input holds counts; write data_type: TYPE_INT32 or "
                                "TYPE_FP32");
    tensor->kind = (thal_batch_input_kind)kind;
    tensor->datatype = (thal_datatype)datatype;
    return THAL_OK;
}

static thal_status check_target(const thal_config *config, thal_pb message, bool is_input,
                                const char *name)
{
    if (!is_input && !thal_config_output(config, name))
        return thal_config_fail(config, message, "target_name",
                                "target_name '%s' is not an output; list it under output too",
                                name);
    const thal_config_batch_tensor *others =
        is_input ? config->batch_inputs : config->batch_outputs;
    size_t count = is_input ? config->batch_input_count : config->batch_output_count;
    if (count == THAL_CONFIG_MOST_TENSORS)
        return thal_config_fail(config, message, "target_name", "there are more than %d targets",
                                THAL_CONFIG_MOST_TENSORS);
    bool taken = is_input && thal_config_input(config, name);
    for (size_t i = 0; i < count && !taken; i++)
        taken = strcmp(others[i].name, name) == 0;
    if (taken)
        return thal_config_fail(config, message, "target_name",
                                "target_name '%s' is already declared; keep only one of the two",
                                name);
    return THAL_OK;
}

static thal_status build_batch_side(thal_config *config, bool is_input)
{
    thal_config_batch_tensor *tensors = NULL;
    size_t *count = is_input ? &config->batch_input_count : &config->batch_output_count;
    *count = 0;
    THAL_CONFIG_EACH (message, config->message, is_input ? "batch_input" : "batch_output") {
        thal_config_batch_tensor tensor = {0};
        THAL_TRY(read_batch_tensor(config, message, is_input, &tensor));
        for (size_t i = 0; i < thal_pb_count(message, "target_name"); i++) {
            tensor.name = thal_pb_string_at(message, "target_name", i);
            THAL_TRY(check_target(config, message, is_input, tensor.name));
            tensors = thal_arena_grow(&config->arena, tensors, *count, sizeof *tensors);
            if (!tensors)
                return thal_fail_memory();
            tensors[(*count)++] = tensor;
            *(is_input ? &config->batch_inputs : &config->batch_outputs) = tensors;
        }
    }
    return THAL_OK;
}

thal_status thal_config_build_tensors(thal_config *config)
{
    thal_status status = build_side(config, true);
    THAL_CONFIG_ALSO(config, status, build_side(config, false));
    THAL_TRY(status);
    THAL_TRY(build_batch_side(config, true));
    return build_batch_side(config, false);
}
