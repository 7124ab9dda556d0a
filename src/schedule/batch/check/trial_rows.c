#include "schedule/batch/check/trial_rows.h"

#include "base/checked.h"
#include "request/element.h"
#include "schedule/batch/rows.h"
#include "schedule/policy.h"

enum {
    LARGEST_ROW = 8 << 20, /* Examples are copied on an event loop. */
    ROWS_EXAMINED = 16,
};

/* How one variation draws floats. Rows of unlike scales expose what is computed over a whole
 * batch, such as a quantization scale; rows of one scale expose small effects of a row's place. */
static const struct {
    bool is_signed;
    double scales[THAL_TRIAL_ROWS];
} float_styles[] = {
    {true, {1, 50, 0.02, 7}},
    {false, {0.1, 10, 1, 255}},
    {true, {1, 1, 1, 1}},
    {true, {0.001, 1000, 1, 100}},
};

void thal_row_set_clear(thal_row_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        thal_request_release(set->rows[i]);
    set->count = 0;
}

static size_t row_size(const thal_request *row)
{
    return thal_tensors_size(row->body.inputs, row->body.input_count);
}

size_t thal_row_set_row_size(const thal_row_set *set)
{
    size_t size = 0;
    for (size_t i = 0; i < set->count; i++)
        size = THAL_MAX(size, row_size(set->rows[i]));
    return size;
}

static thal_status add_blank_input(thal_request *row, const thal_config_tensor *declared)
{
    if (!thal_datatype_is_real(declared->datatype))
        return thal_fail(THAL_UNSUPPORTED, "only they tell which values input '%s' takes",
                         declared->name);
    size_t size;
    if (!thal_shape_count(declared->model_dims, declared->model_rank, &size))
        return thal_fail(THAL_UNSUPPORTED, "only they tell which sizes input '%s' takes",
                         declared->name);
    if (!thal_size_mul(size, thal_datatype_size(declared->datatype), &size) ||
        size > LARGEST_ROW - row_size(row))
        return thal_fail(THAL_UNSUPPORTED, "rows of more than %d MiB are not tried",
                         LARGEST_ROW >> 20);
    thal_tensor *input;
    THAL_TRY(thal_request_add_input(row, declared->name, strlen(declared->name), &input));
    int64_t *shape = THAL_ARENA_NEW(&row->arena, int64_t, declared->model_rank + 1);
    void *data = shape ? thal_tensor_allocate(input, size) : NULL;
    if (!data)
        return thal_fail_memory();
    memset(data, 0, size);
    for (uint32_t i = 0; i <= declared->model_rank; i++)
        shape[i] = i ? declared->model_dims[i - 1] : 1;
    input->datatype = declared->datatype;
    input->rank = declared->model_rank + 1;
    input->shape = shape;
    return THAL_OK;
}

thal_status thal_row_set_add_blank(thal_row_set *set, const thal_config *config)
{
    thal_request *row = thal_request_create();
    if (!row)
        return thal_fail_memory();
    row->rows = 1;
    row->body.model_name = config->name;
    thal_status status = THAL_OK;
    for (size_t i = 0; i < config->input_count && !status; i++) {
        if (!config->inputs[i].optional)
            status = add_blank_input(row, &config->inputs[i]);
    }
    if (!status && !row->body.input_count)
        status = thal_fail(THAL_UNSUPPORTED, "only they tell which inputs it takes");
    if (status)
        thal_request_release(row);
    else
        set->rows[set->count++] = row;
    return status;
}

/* A request of `rows` rows that shares the inputs of `from`, and nothing else. */
static thal_status create_like(const thal_request *from, size_t rows, thal_request **out_request)
{
    thal_request_body body = {.model_name = from->body.model_name,
                              .model_version = THAL_LATEST_VERSION,
                              .inputs = from->body.inputs,
                              .input_count = from->body.input_count};
    THAL_TRY(thal_request_create_from(&body, NULL, out_request));
    thal_request_set_rows(*out_request, rows);
    return THAL_OK;
}

/* Gives the tensor a buffer of its own, with the same bytes. NULL when memory is short. */
static char *own_data(thal_tensor *tensor)
{
    thal_tensor shared = *tensor;
    tensor->buffer = NULL;
    char *data = thal_tensor_allocate(tensor, shared.size);
    if (data && shared.size)
        memcpy(data, shared.data, shared.size);
    thal_buffer_release(shared.buffer);
    return data;
}

static bool has_row(const thal_row_set *set, const thal_request *row)
{
    for (size_t i = 0; i < set->count; i++) {
        size_t same = 0;
        while (same < row->body.input_count &&
               thal_rows_are_equal(&row->body.inputs[same], &set->rows[i]->body.inputs[same]))
            same++;
        if (same == row->body.input_count)
            return true;
    }
    return false;
}

/* `offsets` holds the place of the next row in each input. */
static thal_status collect_next(thal_row_set *set, const thal_request *request, size_t *offsets)
{
    thal_request *row;
    THAL_TRY(create_like(request, 1, &row));
    thal_request_take_rows(row, request, offsets);
    bool keeps = row_size(row) <= LARGEST_ROW && !has_row(set, row);
    /* The client's buffer counts against the byte budget, so it is not kept. */
    for (size_t i = 0; i < row->body.input_count && keeps; i++)
        keeps = own_data(&row->body.inputs[i]) != NULL;
    if (keeps)
        set->rows[set->count++] = row;
    else
        thal_request_release(row);
    return THAL_OK;
}

void thal_row_set_collect(thal_row_set *set, const thal_config *config, const thal_request *request)
{
    if (!request->body.input_count ||
        !thal_policy_can_join(config, set->count ? set->rows[0] : request, request))
        return;
    thal_arena arena = {0};
    size_t *offsets = THAL_ARENA_NEW(&arena, size_t, request->body.input_count);
    thal_status status = offsets ? THAL_OK : thal_fail_memory();
    size_t rows = THAL_MIN(request->rows, ROWS_EXAMINED);
    for (size_t i = 0; i < rows && set->count < THAL_TRIAL_ROWS && !status; i++)
        status = collect_next(set, request, offsets);
    thal_status_free(status);
    thal_arena_deinit(&arena);
}

/* A linear congruential generator, whose high bits are the good ones. From 0 up to 1. */
static double draw(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (double)(*state >> 11) / (double)((uint64_t)1 << 53);
}

typedef struct range {
    double low;
    double high;
} range;

/* The range of an input's values in the examples. It includes 0, and stops where a double would
 * lose digits. */
static range integer_range(const thal_row_set *examples, size_t input, bool adds_one)
{
    const double limit = 0x1p52;
    range found = {0, adds_one};
    for (size_t row = 0; row < examples->count; row++) {
        const thal_tensor *tensor = &examples->rows[row]->body.inputs[input];
        size_t width = thal_datatype_size(tensor->datatype);
        for (size_t at = 0; at < tensor->size; at += width) {
            double value =
                (double)thal_element_get((const char *)tensor->data + at, tensor->datatype);
            found.low = THAL_MAX(THAL_MIN(found.low, value), -limit);
            found.high = THAL_MIN(THAL_MAX(found.high, value), limit);
        }
    }
    return found;
}

static thal_status vary_input(const thal_row_set *examples, unsigned variation, bool adds_one,
                              size_t input, thal_row_set *set)
{
    thal_datatype datatype = examples->rows[0]->body.inputs[input].datatype;
    size_t width = thal_datatype_size(datatype);
    bool is_real = thal_datatype_is_real(datatype);
    range integers = is_real ? (range){0} : integer_range(examples, input, adds_one);
    uint64_t state = ((uint64_t)variation << 32 | input) * 0x9E3779B97F4A7C15U;
    size_t style = (variation - 1) % THAL_COUNT(float_styles);
    for (size_t row = 0; row < set->count; row++) {
        thal_tensor *tensor = &set->rows[row]->body.inputs[input];
        char *data = own_data(tensor);
        if (!data)
            return thal_fail_memory();
        for (size_t at = 0; at < tensor->size; at += width) {
            double unit = draw(&state);
            if (is_real) {
                unit = float_styles[style].is_signed ? 2 * unit - 1 : unit;
                thal_element_set(data + at, datatype, unit * float_styles[style].scales[row]);
            } else {
                int64_t value =
                    (int64_t)integers.low + (int64_t)(unit * (integers.high - integers.low + 1));
                memcpy(data + at, &value, width); /* Tensors are little-endian. */
            }
        }
        /* Padding of unlike lengths exposes a model that trims a batch to its longest row. */
        size_t padding = variation % 2 ? tensor->size / width * row / THAL_TRIAL_ROWS * width : 0;
        memset(data + tensor->size - padding, 0, padding);
    }
    return THAL_OK;
}

thal_status thal_row_set_vary(const thal_row_set *examples, unsigned variation, bool adds_one,
                              size_t count, thal_row_set *out_set)
{
    for (size_t i = 0; i < count; i++, out_set->count++)
        THAL_TRY(create_like(examples->rows[i % examples->count], 1, &out_set->rows[i]));
    const thal_request_body *first = &examples->rows[0]->body;
    for (size_t i = 0; i < first->input_count && variation; i++) {
        if (first->inputs[i].datatype != THAL_TYPE_BYTES)
            THAL_TRY(vary_input(examples, variation, adds_one, i, out_set));
    }
    return THAL_OK;
}

static thal_status join_input(const thal_row_set *set, const uint8_t *order, size_t count,
                              size_t input, thal_tensor *joined)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        if (!thal_size_add(size, set->rows[order[i]]->body.inputs[input].size, &size))
            return thal_fail_memory();
    }
    char *next = thal_tensor_allocate(joined, size);
    if (!next)
        return thal_fail_memory();
    for (size_t i = 0; i < count; i++) {
        const thal_tensor *part = &set->rows[order[i]]->body.inputs[input];
        if (part->size)
            next = mempcpy(next, part->data, part->size);
    }
    return THAL_OK;
}

thal_status thal_row_set_join(const thal_row_set *set, const uint8_t *order, size_t count,
                              thal_request **out_request)
{
    thal_request *request;
    THAL_TRY(create_like(set->rows[0], count, &request));
    thal_status status = THAL_OK;
    for (size_t i = 0; i < request->body.input_count && !status; i++)
        status = join_input(set, order, count, i, &request->body.inputs[i]);
    if (status)
        thal_request_release(request);
    *out_request = status ? NULL : request;
    return status;
}
