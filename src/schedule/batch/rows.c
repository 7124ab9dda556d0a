#include "schedule/batch/rows.h"

thal_view thal_rows_next(const thal_tensor *tensor, size_t *offset, size_t count)
{
    size_t row_elements = 0;
    thal_shape_count(tensor->shape + 1, tensor->rank - 1, &row_elements);
    return thal_tensor_take(tensor, offset, count * row_elements);
}

bool thal_rows_are_alike(const thal_tensor *a, const thal_tensor *b)
{
    return a->datatype == b->datatype &&
           thal_shape_equal(a->shape + 1, a->rank - 1, b->shape + 1, b->rank - 1);
}

bool thal_rows_are_equal(const thal_tensor *a, const thal_tensor *b)
{
    return a->size == b->size && (!a->size || memcmp(a->data, b->data, a->size) == 0);
}

void thal_request_set_rows(thal_request *request, size_t rows)
{
    request->rows = (uint32_t)rows;
    /* Sharing a tensor copies its shape into the request's own arena. */
    for (size_t i = 0; i < request->body.input_count; i++)
        *(int64_t *)request->body.inputs[i].shape = (int64_t)rows;
}

void thal_request_take_rows(thal_request *part, const thal_request *whole, size_t *offsets)
{
    for (size_t i = 0; i < part->body.input_count; i++) {
        thal_view rows = thal_rows_next(&whole->body.inputs[i], &offsets[i], part->rows);
        part->body.inputs[i].data = rows.data;
        part->body.inputs[i].size = rows.size;
    }
}
