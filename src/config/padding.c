/* Reads and checks dynamic_batching.padding. */
#include "base/spelling.h"
#include "config/internal.h"
#include "request/element.h"
#include "request/tensor.h"

#include <math.h>

/* They suit a transformer's tokens. On one core, the fixed cost of a MiniLM run equals 4 to 16
 * tokens, by machine, and the policy derives 8 from 256. The GPU's figure is not measured. */
enum {
    DEFAULT_CPU_ELEMENTS = 256,
    DEFAULT_GPU_ELEMENTS = 16384
};

static thal_status fail_unknown(const thal_config *config, thal_pb entry, const char *role,
                                const thal_config_tensor *tensors, size_t count)
{
    thal_spelling spelling = {.typed = thal_pb_string(entry, "name")};
    for (size_t i = 0; i < count; i++)
        thal_spelling_offer(&spelling, tensors[i].name);
    return thal_config_fail(config, entry, "name",
                            "padding names %s '%s', which the model does not have; write one of "
                            "its %ss, such as \"%s\"",
                            role, spelling.typed, role,
                            spelling.best ? spelling.best
                            : count       ? tensors[0].name
                                          : "");
}

/* `reshape` keeps the variable dimensions in order, but may move them. */
static uint32_t model_dimension(const thal_config_tensor *tensor, uint32_t dimension)
{
    uint32_t earlier = 0;
    for (uint32_t i = 0; i < dimension; i++)
        earlier += tensor->dims[i] == -1;
    uint32_t at = 0;
    while (at < tensor->model_rank && (tensor->model_dims[at] != -1 || earlier--))
        at++;
    return at;
}

static thal_status read_dimensions(const thal_config *config, thal_pb entry,
                                   thal_config_tensor *tensor)
{
    thal_shape_string dims = thal_shape_text(tensor->dims, tensor->rank);
    if (!thal_pb_has(entry, "dimension")) {
        for (uint32_t i = 0; i < tensor->rank; i++) {
            if (tensor->dims[i] == -1)
                thal_pb_add_int(entry, "dimension", i);
        }
        if (thal_pb_count(entry, "dimension") != 1)
            return thal_config_fail(config, entry, NULL,
                                    "padding needs one variable dimension in '%s', but its dims "
                                    "are %s; %s",
                                    tensor->name, dims.text,
                                    thal_pb_has(entry, "dimension")
                                        ? "say which, as in dimension: 0"
                                        : "remove it from padding, or write -1 for its length");
    }
    for (size_t i = 0; i < thal_pb_count(entry, "dimension"); i++) {
        intmax_t dimension = thal_pb_int_at(entry, "dimension", i);
        bool is_variable =
            dimension >= 0 && dimension < tensor->rank && tensor->dims[dimension] == -1;
        uint32_t at = is_variable ? model_dimension(tensor, (uint32_t)dimension) : THAL_MAX_RANK;
        if (at >= THAL_MIN(tensor->model_rank, THAL_MAX_RANK - 1))
            return thal_config_fail(config, entry, "dimension",
                                    "dimension %jd of '%s' is not variable in its dims, %s; count "
                                    "from 0, and leave out the batch dimension",
                                    dimension, tensor->name, dims.text);
        tensor->padded_dims |= 1U << (at + 1);
    }
    return THAL_OK;
}

static bool can_hold(thal_datatype datatype, double value)
{
    char element[sizeof(double)];
    if (!thal_datatype_is_real(datatype) && !(value == trunc(value) && fabs(value) <= 0x1p53))
        return false;
    thal_element_set(element, datatype, value);
    long double held = thal_element_get(element, datatype);
    return thal_datatype_is_real(datatype) ? !isfinite(value) || isfinite(held) : held == value;
}

static thal_status read_value(thal_config *config, thal_pb entry, thal_config_tensor *input)
{
    bool is_text = input->datatype == THAL_TYPE_BYTES;
    const char *wrong = is_text ? "value" : "string_value";
    if (thal_pb_has(entry, wrong))
        return thal_config_fail(config, entry, wrong, "input '%s' is %s, so pad it with %s",
                                input->name, thal_datatype_config_name(input->datatype),
                                is_text ? "string_value" : "value");
    double value = thal_pb_double(entry, "value");
    if (!is_text && !can_hold(input->datatype, value))
        return thal_config_fail(config, entry, "value",
                                "input '%s' is %s, which cannot hold %g; write a value that it can",
                                input->name, thal_datatype_config_name(input->datatype), value);
    thal_view text = thal_pb_view(entry, "string_value");
    uint32_t text_size = (uint32_t)text.size;
    size_t size = is_text ? sizeof text_size + text_size : thal_datatype_size(input->datatype);
    char *element = THAL_ARENA_NEW(&config->arena, char, size);
    if (!element)
        return thal_fail_memory();
    if (!is_text)
        thal_element_set(element, input->datatype, value);
    else if (text_size)
        memcpy(mempcpy(element, &text_size, sizeof text_size), text.data, text_size);
    input->pad_element = (thal_view){element, size};
    return THAL_OK;
}

static thal_status read_tensors(thal_config *config, thal_pb padding, bool is_input)
{
    const char *role = is_input ? "input" : "output";
    THAL_CONFIG_EACH (entry, padding, role) {
        const char *name = thal_pb_string(entry, "name");
        /* It is const only to those who read a finished config. */
        thal_config_tensor *tensor =
            (thal_config_tensor *)(is_input ? thal_config_input : thal_config_output)(config, name);
        if (!tensor)
            return fail_unknown(config, entry, role, is_input ? config->inputs : config->outputs,
                                is_input ? config->input_count : config->output_count);
        if (tensor->padded_dims)
            return thal_config_fail(config, entry, "name",
                                    "padding lists %s '%s' twice; remove one", role, name);
        THAL_TRY(read_dimensions(config, entry, tensor));
        if (is_input)
            THAL_TRY(read_value(config, entry, tensor));
    }
    return THAL_OK;
}

/* Why this model cannot be padded, with the fix, or NULL. */
static const char *find_obstacle(const thal_config *config, thal_pb padding)
{
    if (!config->max_batch_size)
        return "the model has no batch dimension; write max_batch_size, and leave that dimension "
               "out of dims";
    if (config->decoupled)
        return "the model is decoupled; remove padding, and pad in the model";
    if (config->traits.is_table)
        return "the model takes a table; remove padding";
    if (thal_config_has_ragged_batches(config))
        return "the model also takes ragged batches; keep one of the two";
    if (!thal_pb_has(padding, "input"))
        return "it names no input; add one, as in input { name: \"input_ids\" value: 0 }";
    return NULL;
}

thal_status thal_config_settle_padding(thal_config *config)
{
    thal_pb padding = thal_pb_child(thal_pb_child(config->message, "dynamic_batching"), "padding");
    if (!padding.message)
        return THAL_OK;
    const char *obstacle = find_obstacle(config, padding);
    if (obstacle)
        return thal_config_fail(config, padding, NULL, "padding cannot work, because %s", obstacle);
    THAL_TRY(read_tensors(config, padding, true));
    THAL_TRY(read_tensors(config, padding, false));
    config->is_padded = true;
    return THAL_OK;
}

uint64_t thal_config_max_padded_elements(const thal_config *config, bool uses_gpu)
{
    thal_pb padding = thal_pb_child(thal_pb_child(config->message, "dynamic_batching"), "padding");
    uint64_t given = (uint64_t)thal_pb_int(padding, "max_padded_elements");
    if (given || !config->is_padded)
        return given;
    return uses_gpu ? DEFAULT_GPU_ELEMENTS : DEFAULT_CPU_ELEMENTS;
}
