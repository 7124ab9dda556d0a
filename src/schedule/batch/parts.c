#include "schedule/batch/parts.h"

#include "base/checked.h"
#include "schedule/batch/rows.h"

/* Lives in the whole request's arena. One part runs at a time, so it needs no lock. */
typedef struct parts {
    thal_request *whole;
    thal_own_runner *runner;
    uint32_t part_rows;
    uint32_t done_rows;
    size_t *offsets;         /* Of the next row, in each input. */
    thal_request *part;      /* A reference to the part that is running. */
    thal_response *response; /* Its response, until its end. */
    thal_response *joined;   /* The outputs so far, each in a buffer of its own. */
    size_t *capacities;      /* Of those buffers. */
} parts;

static thal_response_callback on_response;

static thal_status create_part(parts *self)
{
    thal_request *whole = self->whole;
    thal_request *part;
    THAL_TRY(thal_own_copy(whole, &part));
    thal_request_set_rows(part, THAL_MIN(self->part_rows, whole->rows - self->done_rows));
    thal_request_take_rows(part, whole, self->offsets);
    part->on_response = on_response;
    part->context = self;
    thal_request_retain(part);
    self->part = part;
    return THAL_OK;
}

/* Whether each output has the part's rows, and they are like those so far. */
static bool can_append(const parts *self, const thal_response_body *body, uint32_t rows)
{
    const thal_response_body *joined = self->joined ? &self->joined->body : body;
    for (size_t i = 0; i < body->output_count && body->output_count == joined->output_count; i++) {
        const thal_tensor *output = &body->outputs[i];
        if (!output->rank || output->shape[0] != rows ||
            strcmp(output->name, joined->outputs[i].name) != 0 ||
            !thal_rows_are_alike(output, &joined->outputs[i]))
            return false;
    }
    return body->output_count == joined->output_count;
}

/* Takes the first part's names and shapes, and none of its data. */
static thal_status begin_joined(parts *self, const thal_response_body *body)
{
    self->joined = thal_response_create_from(body);
    if (!self->joined)
        return thal_fail_memory();
    thal_response_body *joined = &self->joined->body;
    thal_tensors_release(joined->outputs, joined->output_count);
    for (size_t i = 0; i < joined->output_count; i++) {
        joined->outputs[i].size = 0;
        *(int64_t *)joined->outputs[i].shape = self->whole->rows;
    }
    self->capacities = THAL_ARENA_NEW(&self->joined->arena, size_t, joined->output_count + 1);
    return self->capacities ? THAL_OK : thal_fail_memory();
}

/* Grows an output's buffer to at least `size` bytes: to its final size, or by half for BYTES. */
static thal_status reserve(parts *self, size_t index, size_t size)
{
    if (size <= self->capacities[index])
        return THAL_OK;
    thal_tensor *joined = &self->joined->body.outputs[index];
    size_t capacity;
    if (joined->datatype == THAL_TYPE_BYTES
            ? !thal_size_add(size, size / 2, &capacity)
            : !thal_size_mul(size / self->done_rows, self->whole->rows, &capacity))
        return thal_fail_memory();
    if (self->whole->budget)
        THAL_TRY(thal_budget_check_answer(self->whole->budget, capacity, 0));
    if (!joined->buffer)
        joined->buffer = thal_buffer_create(capacity);
    else if (!thal_buffer_reallocate(&joined->buffer, capacity))
        return thal_fail_memory();
    if (!joined->buffer)
        return thal_fail_memory();
    joined->data = joined->buffer->bytes;
    self->capacities[index] = capacity;
    return THAL_OK;
}

static thal_status append(parts *self, const thal_response_body *body, uint32_t rows)
{
    if (!self->joined)
        THAL_TRY(begin_joined(self, body));
    self->done_rows += rows;
    for (size_t i = 0; i < body->output_count; i++) {
        const thal_tensor *output = &body->outputs[i];
        thal_tensor *joined = &self->joined->body.outputs[i];
        size_t size;
        if (!thal_size_add(joined->size, output->size, &size))
            return thal_fail_memory();
        THAL_TRY(reserve(self, i, size));
        if (output->size)
            memcpy(joined->buffer->bytes + joined->size, output->data, output->size);
        joined->size = size;
    }
    return THAL_OK;
}

/* The parts' outputs do not fit together, so the model must see all the rows at once. */
static void start_over_whole(parts *self)
{
    self->part_rows = self->whole->rows;
    self->done_rows = 0;
    memset(self->offsets, 0, self->whole->body.input_count * sizeof *self->offsets);
}

static void finish(parts *self, thal_response *response)
{
    if (response != self->joined)
        thal_response_destroy(self->joined);
    thal_request_respond(self->whole, response, true);
}

static void on_response(void *context, thal_response *response, bool final)
{
    parts *self = context;
    response = thal_own_response(&self->response, response, final);
    if (!final)
        return;
    thal_request *whole = self->whole;
    uint32_t rows = self->part->rows;
    thal_timing_extend(&whole->timing, &self->part->timing);
    thal_request_release(self->part);
    if (!response || response->body.error || rows == whole->rows) {
        finish(self, response);
        return;
    }
    thal_status status = THAL_OK;
    if (can_append(self, &response->body, rows))
        status = append(self, &response->body, rows);
    else
        start_over_whole(self);
    thal_response_destroy(response);
    if (!status && self->done_rows == whole->rows) {
        finish(self, self->joined);
        return;
    }
    if (!status && thal_request_is_cancelled(whole))
        status = thal_fail(THAL_CANCELLED, "the request was cancelled while model '%s' ran it",
                           whole->body.model_name);
    if (!status)
        status = create_part(self);
    if (status)
        finish(self, thal_response_create_error(status));
    else
        self->runner->run(self->runner, self->part);
}

thal_request *thal_parts_begin(thal_request *whole, uint32_t part_rows, thal_own_runner *runner)
{
    parts *self = THAL_ARENA_NEW(&whole->arena, parts, 1);
    size_t *offsets = THAL_ARENA_NEW(&whole->arena, size_t, whole->body.input_count);
    if (!self || !offsets)
        return whole;
    *self = (parts){.whole = whole, .runner = runner, .part_rows = part_rows, .offsets = offsets};
    thal_status status = create_part(self);
    thal_status_free(status);
    return status ? whole : self->part;
}
