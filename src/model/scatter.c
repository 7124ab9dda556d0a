#include "model/scatter.h"

#include "base/checked.h"

/* The part of an output that belongs to one request. */
typedef struct share {
    int64_t shape[THAL_MAX_RANK + 1];
    uint32_t rank;
    size_t element_count;
} share;

static const thal_config_batch_tensor *find_batch_output(const thal_config *config,
                                                         const char *name)
{
    for (size_t i = 0; i < config->batch_output_count; i++) {
        if (strcmp(config->batch_outputs[i].name, name) == 0)
            return &config->batch_outputs[i];
    }
    return NULL;
}

/* The declared shape, with each variable dimension taken from the source input. */
static bool shape_like_input(const thal_config *config, const thal_config_batch_tensor *rule,
                             const thal_request *request, share *part)
{
    const thal_config_tensor *declared = thal_config_output(config, rule->name);
    const thal_tensor *source =
        thal_tensors_find(request->body.inputs, request->body.input_count, rule->source->name);
    uint32_t lead = config->max_batch_size ? 1 : 0;
    if (!declared || lead + declared->model_rank > THAL_MAX_RANK)
        return false;
    part->rank = lead + declared->model_rank;
    for (uint32_t i = 0; i < part->rank; i++) {
        part->shape[i] = i < lead ? -1 : declared->model_dims[i - lead];
        if (part->shape[i] == -1 && i < source->rank)
            part->shape[i] = source->shape[i];
    }
    return true;
}

static bool find_share(const thal_config *config, const thal_tensor *output,
                       const thal_request *request, bool alone, share *part)
{
    const thal_config_batch_tensor *rule = find_batch_output(config, output->name);
    if (rule) {
        if (!shape_like_input(config, rule, request, part))
            return false;
    } else if (output->rank == 0) {
        /* The protocol has no scalars: a config declares one as dimensions of 1. */
        const thal_config_tensor *declared = thal_config_output(config, output->name);
        part->rank = declared ? THAL_MIN(declared->model_rank, THAL_MAX_RANK) : 1;
        for (uint32_t i = 0; i < part->rank; i++)
            part->shape[i] = 1;
    } else {
        part->rank = output->rank;
        memcpy(part->shape, output->shape, output->rank * sizeof *output->shape);
        if (!alone)
            part->shape[0] = request->rows;
    }
    return thal_shape_count(part->shape, part->rank, &part->element_count);
}

static thal_status check_ragged(const thal_config *config, const thal_tensor *output,
                                thal_request *const *requests, size_t count)
{
    size_t given = 0;
    size_t needed = 0;
    bool fits = thal_shape_count(output->shape, output->rank, &given);
    for (size_t i = 0; i < count && fits; i++) {
        share part;
        fits = find_share(config, output, requests[i], count == 1, &part) &&
               thal_size_add(needed, part.element_count, &needed);
    }
    if (fits && needed == given)
        return THAL_OK;
    return thal_fail(THAL_INTERNAL,
                     "output '%s' has %zu elements, but the shapes of its batch_output's "
                     "source_input call for %zu; check the output's dims in the config",
                     output->name, given, needed);
}

thal_status thal_scatter_check(const thal_config *config, const thal_batch *batch,
                               thal_request *const *requests, size_t count)
{
    int64_t rows = 0;
    for (size_t i = 0; i < count; i++)
        rows += requests[i]->rows;
    for (size_t i = 0; i < batch->output_count; i++) {
        const thal_tensor *output = &batch->outputs[i].tensor;
        if (find_batch_output(config, output->name))
            THAL_TRY(check_ragged(config, output, requests, count));
        else if (count > 1 && (output->rank == 0 || output->shape[0] != rows))
            return thal_fail(THAL_INTERNAL,
                             "output '%s' has shape %s for a batch of %d rows, so it cannot be "
                             "split; if the model does not batch, set max_batch_size: 0",
                             output->name, thal_shape_text(output->shape, output->rank).text,
                             (int)rows);
    }
    return THAL_OK;
}

/* Cuts the next `part` off the output. The result borrows from both. */
static thal_tensor cut(thal_batch_output *output, const share *part)
{
    thal_view bytes = thal_tensor_take(&output->tensor, &output->offset, part->element_count);
    thal_tensor slice = output->tensor;
    slice.rank = part->rank;
    slice.shape = part->shape;
    slice.size = bytes.size;
    slice.data = bytes.size ? bytes.data : NULL;
    return slice;
}

thal_response *thal_scatter_next(const thal_config *config, thal_batch *batch,
                                 const thal_request *request, bool alone)
{
    thal_response *response = thal_response_create(batch->output_count);
    for (size_t i = 0; i < batch->output_count; i++) {
        /* Cut even what this request does not get, so that the next one starts in its place. */
        share part = {.rank = 0};
        find_share(config, &batch->outputs[i].tensor, request, alone, &part);
        thal_tensor slice = cut(&batch->outputs[i], &part);
        if (!response || response->body.error || !thal_request_wants(request, slice.name))
            continue;
        thal_response_body *body = &response->body;
        thal_status status =
            thal_tensor_share(&response->arena, &slice, &body->outputs[body->output_count]);
        if (status)
            thal_response_set_error(response, status);
        else
            body->output_count++;
    }
    thal_status status = response ? thal_response_order_outputs(response, request) : THAL_OK;
    if (status)
        thal_response_set_error(response, status);
    return response;
}
