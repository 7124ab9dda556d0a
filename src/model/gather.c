#include "model/gather.h"

#include "base/checked.h"

typedef struct gathering {
    const thal_config *config;
    thal_batch *batch;
    thal_request *const *requests;
    size_t count;
} gathering;

static int64_t element_count(const thal_tensor *tensor)
{
    size_t count = 0;
    thal_shape_count(tensor->shape, tensor->rank, &count);
    return (int64_t)count;
}

static bool is_aligned(const thal_tensor *tensor)
{
    size_t alignment = thal_datatype_size(tensor->datatype);
    return alignment == 0 || (uintptr_t)tensor->data % alignment == 0;
}

static thal_status join_data(const gathering *job, size_t index, thal_tensor *joined)
{
    const thal_tensor *first = &job->requests[0]->body.inputs[index];
    if (job->count == 1 && is_aligned(first)) {
        joined->data = first->data;
        joined->size = first->size;
        joined->buffer = first->buffer;
        thal_buffer_retain(first->buffer);
        return THAL_OK;
    }
    size_t size = 0;
    for (size_t i = 0; i < job->count; i++) {
        if (!thal_size_add(size, job->requests[i]->body.inputs[index].size, &size))
            return thal_fail_memory();
    }
    char *next = thal_tensor_allocate(joined, size);
    if (!next)
        return thal_fail_memory();
    for (size_t i = 0; i < job->count; i++) {
        const thal_tensor *part = &job->requests[i]->body.inputs[index];
        if (part->size)
            next = mempcpy(next, part->data, part->size);
    }
    return THAL_OK;
}

static thal_status join_input(const gathering *job, size_t index, thal_tensor *joined)
{
    const thal_tensor *first = &job->requests[0]->body.inputs[index];
    *joined = (thal_tensor){.name = first->name,
                            .datatype = first->datatype,
                            .rank = first->rank,
                            .shape = first->shape};
    bool ragged = thal_config_is_ragged(job->config, first->name);
    if (job->config->max_batch_size && (ragged || job->count > 1)) {
        joined->rank = ragged ? 1 : first->rank;
        int64_t *shape =
            thal_arena_copy(&job->batch->arena, first->shape, joined->rank * sizeof *shape);
        if (!shape)
            return thal_fail_memory();
        shape[0] = 0;
        for (size_t i = 0; i < job->count; i++) {
            const thal_tensor *part = &job->requests[i]->body.inputs[index];
            shape[0] += ragged ? element_count(part) : part->shape[0];
        }
        joined->shape = shape;
    }
    return join_data(job, index, joined);
}

static const thal_tensor *source_in(const thal_request *request,
                                    const thal_config_batch_tensor *wanted)
{
    return thal_tensors_find(request->body.inputs, request->body.input_count, wanted->source->name);
}

/* Appends to the INT32 or FP32 tensor that *next points into. */
static void put(char **next, thal_datatype datatype, int64_t value)
{
    int32_t integer = (int32_t)THAL_MIN(value, INT32_MAX);
    float real = (float)value;
    *next = mempcpy(*next, datatype == THAL_TYPE_FP32 ? (void *)&real : &integer, sizeof real);
}

static void fill_batch_input(const gathering *job, const thal_config_batch_tensor *wanted,
                             char *next)
{
    int64_t total = 0;
    if (wanted->kind == THAL_BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO)
        put(&next, wanted->datatype, 0);
    for (size_t i = 0; i < job->count; i++) {
        const thal_tensor *source = source_in(job->requests[i], wanted);
        total += element_count(source);
        switch (wanted->kind) {
        case THAL_BATCH_ELEMENT_COUNT:
            put(&next, wanted->datatype, element_count(source));
            break;
        case THAL_BATCH_ACCUMULATED_ELEMENT_COUNT:
        case THAL_BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO:
            put(&next, wanted->datatype, total);
            break;
        case THAL_BATCH_ITEM_SHAPE:
        case THAL_BATCH_ITEM_SHAPE_FLATTEN:
            for (uint32_t row = 0; row < job->requests[i]->rows; row++) {
                for (uint32_t dim = source->rank - wanted->source->model_rank; dim < source->rank;
                     dim++)
                    put(&next, wanted->datatype, source->shape[dim]);
            }
            break;
        case THAL_BATCH_MAX_ELEMENT_COUNT_AS_SHAPE:
            break;
        }
    }
}

/* Returns the rank. */
static uint32_t shape_batch_input(const gathering *job, const thal_config_batch_tensor *wanted,
                                  int64_t shape[2])
{
    int64_t rows = 0;
    int64_t largest = 0;
    for (size_t i = 0; i < job->count; i++) {
        int64_t elements = element_count(source_in(job->requests[i], wanted));
        largest = THAL_MAX(largest, elements);
        rows += job->requests[i]->rows;
    }
    switch (wanted->kind) {
    case THAL_BATCH_ITEM_SHAPE:
        shape[0] = rows;
        shape[1] = wanted->source->model_rank;
        return 2;
    case THAL_BATCH_ITEM_SHAPE_FLATTEN:
        shape[0] = rows * wanted->source->model_rank;
        return 1;
    case THAL_BATCH_MAX_ELEMENT_COUNT_AS_SHAPE:
        shape[0] = largest;
        return 1;
    default:
        shape[0] =
            (int64_t)job->count + (wanted->kind == THAL_BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO);
        return 1;
    }
}

static thal_status make_batch_input(const gathering *job, const thal_config_batch_tensor *wanted,
                                    thal_tensor *made)
{
    int64_t *shape = THAL_ARENA_NEW(&job->batch->arena, int64_t, 2);
    if (!shape)
        return thal_fail_memory();
    *made = (thal_tensor){.name = wanted->name,
                          .datatype = wanted->datatype,
                          .rank = shape_batch_input(job, wanted, shape),
                          .shape = shape};
    size_t size;
    char *data = thal_size_mul((size_t)element_count(made), sizeof(int32_t), &size)
                     ? thal_tensor_allocate(made, size)
                     : NULL;
    if (!data)
        return thal_fail_memory();
    memset(data, 0, size);
    fill_batch_input(job, wanted, data);
    return THAL_OK;
}

static bool is_wanted(const gathering *job, const char *name)
{
    for (size_t i = 0; i < job->count; i++) {
        if (thal_request_wants(job->requests[i], name))
            return true;
    }
    return false;
}

thal_status thal_gather(const thal_config *config, thal_batch *batch, thal_request *const *requests,
                        size_t count, thal_run *out_run)
{
    const gathering job = {config, batch, requests, count};
    size_t given = requests[0]->body.input_count;
    batch->inputs = THAL_ARENA_NEW(&batch->arena, thal_tensor, given + config->batch_input_count);
    const thal_request_body *first = &requests[0]->body;
    const char **names =
        THAL_ARENA_NEW(&batch->arena, const char *, config->output_count + first->output_count);
    if (!batch->inputs || !names)
        return thal_fail_memory();
    batch->input_count = given + config->batch_input_count;
    for (size_t i = 0; i < given; i++)
        THAL_TRY(join_input(&job, i, &batch->inputs[i]));
    for (size_t i = 0; i < config->batch_input_count; i++)
        THAL_TRY(make_batch_input(&job, &config->batch_inputs[i], &batch->inputs[given + i]));

    *out_run = (thal_run){.inputs = batch->inputs,
                          .input_count = batch->input_count,
                          .output_names = names,
                          .sequence_state = requests[0]->sequence_state};
    for (size_t i = 0; i < config->output_count; i++) {
        if (is_wanted(&job, config->outputs[i].name))
            names[out_run->output_count++] = config->outputs[i].name;
    }
    /* A sequence's states, which every request of the batch asks for. */
    for (size_t i = 0; i < first->output_count; i++) {
        if (!thal_config_output(config, first->outputs[i].name))
            names[out_run->output_count++] = first->outputs[i].name;
    }
    return THAL_OK;
}
