/* Models that score tables. If the config has the parameter `flexible_inputs`, the backend converts
 * datatypes itself, and takes the columns either by name or as one matrix. It adds that parameter
 * unless the user has given the inputs' types. */
#include "config/internal.h"

#define MATRIX_NAME "input__0"

static thal_status add_matrix(thal_config *config)
{
    thal_config_tensor *matrix = THAL_ARENA_NEW(&config->arena, thal_config_tensor, 1);
    int64_t *dims = THAL_ARENA_NEW(&config->arena, int64_t, 2);
    if (!matrix || !dims)
        return thal_fail_memory();
    dims[0] = -1;
    dims[1] = (int64_t)config->input_count;
    uint32_t implied = config->max_batch_size ? 1 : 0;
    *matrix = (thal_config_tensor){.name = MATRIX_NAME,
                                   .datatype = THAL_TYPE_FP64,
                                   .dims = dims + implied,
                                   .rank = 2 - implied,
                                   .model_dims = dims + implied,
                                   .model_rank = 2 - implied,
                                   .any_datatype = true};
    config->matrix = matrix;
    return THAL_OK;
}

thal_status thal_config_settle_table(thal_config *config)
{
    thal_pb flexible = thal_pb_find(config->message, "parameters", "flexible_inputs");
    if (!config->traits.is_table || !flexible.message ||
        !thal_view_is(thal_pb_view(flexible, "string_value"), "true"))
        return THAL_OK;
    /* The array is const only to those who read a finished config. */
    thal_config_tensor *inputs = (thal_config_tensor *)config->inputs;
    for (size_t i = 0; i < config->input_count; i++)
        inputs[i].any_datatype = true;
    return thal_config_input(config, MATRIX_NAME) ? THAL_OK : add_matrix(config);
}
