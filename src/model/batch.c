#include "model/batch.h"

#include "base/checked.h"

#include <assert.h>
#include <stdlib.h>

thal_status thal_batch_init(thal_batch *batch)
{
    *batch = (thal_batch){0};
    return thal_batch_reserve(batch, 1) ? THAL_OK : thal_fail_memory();
}

void thal_batch_deinit(thal_batch *batch)
{
    thal_batch_clear(batch);
    free(batch->requests);
}

size_t thal_batch_reserve(thal_batch *batch, size_t count)
{
    if (count > batch->capacity) {
        thal_request **requests = reallocarray(batch->requests, count, sizeof(thal_request *));
        if (requests) {
            batch->requests = requests;
            batch->capacity = count;
        }
    }
    return THAL_MIN(count, batch->capacity);
}

void thal_batch_add(thal_batch *batch, thal_request *request)
{
    assert(batch->count < batch->capacity);
    batch->requests[batch->count++] = request;
    batch->rows += request->rows;
    batch->is_trial = request->is_trial;
}

size_t thal_batch_input_size(const thal_batch *batch)
{
    size_t size = 0;
    for (size_t i = 0; i < batch->count; i++) {
        const thal_request_body *body = &batch->requests[i]->body;
        size += thal_tensors_size(body->inputs, body->input_count);
    }
    return size;
}

/* Shared memory may be a GPU's, and printing classes costs far more than the bytes that they rank.
 * The last step of an ensemble does both for all of the ensemble's outputs, however large. */
static bool is_slow_to_answer(const thal_request *request)
{
    for (size_t i = 0; i < request->body.output_count; i++) {
        if (request->body.outputs[i].class_count)
            return true;
    }
    return request->placement_count > 0;
}

bool thal_batch_is_slow_to_answer(const thal_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        for (const thal_request *each = batch->requests[i]; each; each = each->parent) {
            if (is_slow_to_answer(each))
                return true;
        }
    }
    return false;
}

thal_status thal_batch_add_output(thal_batch *batch, const thal_tensor *tensor)
{
    thal_status broken = thal_tensor_check(tensor, "output");
    if (broken) {
        thal_status status = thal_fail(THAL_INTERNAL, "the model's answer is broken: %s",
                                       thal_status_message(broken));
        thal_status_free(broken);
        return status;
    }
    thal_batch_output *outputs =
        thal_arena_grow(&batch->arena, batch->outputs, batch->output_count, sizeof *outputs);
    if (!outputs)
        return thal_fail_memory();
    batch->outputs = outputs;
    THAL_TRY(thal_tensor_share(&batch->arena, tensor, &outputs[batch->output_count].tensor));
    batch->output_count++;
    return THAL_OK;
}

void thal_batch_drop_tensors(thal_batch *batch)
{
    thal_tensors_release(batch->inputs, batch->input_count);
    for (size_t i = 0; i < batch->output_count; i++)
        thal_buffer_release(batch->outputs[i].tensor.buffer);
    thal_arena_deinit(&batch->arena);
    batch->inputs = NULL;
    batch->outputs = NULL;
    batch->input_count = batch->output_count = 0;
}

void thal_batch_clear(thal_batch *batch)
{
    thal_batch_drop_tensors(batch);
    batch->count = 0;
    batch->rows = 0;
    batch->is_prefetched = batch->is_answered = false;
}
