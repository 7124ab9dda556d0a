/* Gradient-boosted trees, under the name and the parameters of Triton's FIL backend. */
#include "forest.h"

#include <stdlib.h>
#include <string.h>

static void unload(void *model_state)
{
    fil_forest *self = model_state;
    if (self->booster)
        self->engine->unload(self);
    fil_splits_deinit(&self->splits);
    thal_arena_deinit(&self->arena);
    free(self);
}

static thal_status open_forest(fil_forest *self)
{
    THAL_TRY(fil_read_mode(self));
    THAL_TRY(fil_load_file(self));
    return fil_configure(self);
}

static thal_status load(const thal_host *host, thal_model *model, void **out_model_state)
{
    fil_forest *self = calloc(1, sizeof *self);
    if (!self)
        return host->fail(THAL_UNAVAILABLE, "the server is out of memory");
    self->host = host;
    self->model = model;
    thal_status status = open_forest(self);
    if (status)
        unload(self);
    else
        *out_model_state = self;
    return status;
}

static const thal_signature *describe(void *model_state)
{
    return &((fil_forest *)model_state)->signature;
}

static float class_of(const fil_forest *self, const float *scores)
{
    if (self->score_count == 1)
        return scores[0] > self->threshold ? 1 : 0;
    size_t best = 0;
    for (size_t i = 1; i < self->score_count; i++)
        best = scores[i] > scores[best] ? i : best;
    return (float)best;
}

/* In place. `values` has room for whichever is longer, the scores or the answers. */
static void turn_into_answers(const fil_forest *self, float *values, size_t rows)
{
    if (self->answer == FIL_ANSWER_CLASS) {
        for (size_t row = 0; row < rows; row++)
            values[row] = class_of(self, values + row * self->score_count);
    } else if (self->answer == FIL_ANSWER_LABELS) {
        for (size_t i = 0; i < rows * self->score_count; i++)
            values[i] = values[i] > self->threshold ? 1 : 0;
    } else if (self->answer == FIL_ANSWER_BOTH_PROBABILITIES) {
        for (size_t row = rows; row--;) {
            float probability = values[row];
            values[2 * row] = 1 - probability;
            values[2 * row + 1] = probability;
        }
    }
}

static thal_status give_output(const fil_forest *self, thal_batch *batch, fil_rows input,
                               fil_quantity quantity)
{
    const thal_tensor_spec *spec = &self->signature.outputs[quantity == FIL_SCORES ? 0 : 1];
    size_t rows = input.count;
    size_t predicted = fil_values_per_row(self, quantity);
    size_t width = quantity == FIL_SCORES ? (size_t)spec->shape[1] : predicted;
    int64_t shape[3];
    memcpy(shape, spec->shape, (size_t)spec->rank * sizeof *shape);
    shape[0] = (int64_t)rows;

    /* Rows are below 2^31 and values a row below 2^28, so neither size overflows. */
    void *values;
    thal_tensor output = {.name = spec->name,
                          .datatype = THAL_TYPE_FP32,
                          .rank = (uint32_t)spec->rank,
                          .shape = shape,
                          .size = rows * width * sizeof(float)};
    size_t room = rows * (width > predicted ? width : predicted) * sizeof(float);
    output.buffer = self->host->buffer_create(room, &values);
    if (!output.buffer)
        return fil_fail_memory(self);
    output.data = values;
    thal_status status = fil_predict(self, quantity, input, values);
    if (!status && quantity == FIL_SCORES)
        turn_into_answers(self, values, rows);
    if (!status)
        status = self->host->batch_output(batch, &output);
    self->host->buffer_release(output.buffer);
    return status;
}

static thal_status run(void *instance_state, thal_batch *batch, const thal_run *tensors)
{
    const fil_forest *self = instance_state;
    fil_rows rows;
    void *copy;
    thal_status status = fil_read_rows(self, tensors, &rows, &copy);
    for (size_t i = 0; i < tensors->output_count && !status; i++) {
        bool is_shap = strcmp(tensors->output_names[i], "treeshap_output") == 0;
        status = give_output(self, batch, rows, is_shap ? FIL_CONTRIBUTIONS : FIL_SCORES);
    }
    free(copy);
    return status;
}

const thal_backend *thal_backend_entry(void)
{
    static const thal_backend backend = {
        .version = THAL_BACKEND_VERSION,
        .size = sizeof backend,
        .flags = THAL_BACKEND_REPEATABLE,
        .load = load,
        .unload = unload,
        .describe = describe,
        .run = run,
    };
    return &backend;
}
