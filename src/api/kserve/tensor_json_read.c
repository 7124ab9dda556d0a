/* Runs of plain numbers are read in bulk. Whatever ends a run (a bracket, a string, NaN, a
 * mistake) is then read as a single value. */
#include "api/kserve/tensor_json.h"

#include "base/checked.h"
#include "request/half.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>

enum {
    RUN_LENGTH = 256
};

typedef struct reader {
    thal_tensor *input; /* Its `size` counts the bytes written so far. */
    thal_json_cursor *cursor;
    thal_budget *budget;
    size_t element_size;
    size_t capacity;
    size_t count;
    thal_status *refusal; /* NULL unless a table's cells are read. */
} reader;

typedef struct integer_range {
    int64_t lowest;
    uint64_t highest;
} integer_range;

static integer_range range_of(const reader *r)
{
    thal_datatype datatype = r->input->datatype;
    assert(r->element_size > 0);
    uint64_t all_ones = UINT64_MAX >> (64 - 8 * r->element_size);
    if (datatype >= THAL_TYPE_INT8 && datatype <= THAL_TYPE_INT64)
        return (integer_range){-(int64_t)(all_ones / 2) - 1, all_ones / 2};
    return (integer_range){0, all_ones};
}

static thal_status refuse(const reader *r, const thal_json *value, const char *expected,
                          const char *fix)
{
    return thal_fail(THAL_INVALID_ARG, "input '%s': element %zu is %s, but %s takes %s%s",
                     r->input->name, r->count, thal_json_describe(value).text,
                     thal_datatype_name(r->input->datatype), expected, fix);
}

static const char *number_fix(const thal_json *value)
{
    if (value->kind == THAL_JSON_STRING)
        return "; write numbers without quotes";
    return value->kind == THAL_JSON_OBJECT ? "; put the values in a plain array" : "";
}

static thal_status refuse_integer(const reader *r, const thal_json *value)
{
    integer_range range = range_of(r);
    const char *fix = number_fix(value);
    if (value->kind == THAL_JSON_DOUBLE && value->as.real > -0x1p63 && value->as.real < 0x1p64)
        fix = ", written without a point or an exponent";
    return thal_fail(THAL_INVALID_ARG,
                     "input '%s': element %zu is %s, but %s takes integers from %" PRId64
                     " to %" PRIu64 "%s",
                     r->input->name, r->count, thal_json_describe(value).text,
                     thal_datatype_name(r->input->datatype), range.lowest, range.highest, fix);
}

static thal_status set_capacity(reader *r, size_t capacity)
{
    thal_tensor *input = r->input;
    THAL_TRY(input->buffer ? thal_buffer_resize(&input->buffer, capacity)
                           : thal_buffer_create_charged(r->budget, capacity, &input->buffer));
    input->data = input->buffer->bytes;
    r->capacity = capacity;
    return THAL_OK;
}

/* Makes room for `size` more bytes, above 0. The 4 GiB limit on JSON keeps the sums in range. */
static thal_status extend(reader *r, size_t size, char **out_room)
{
    size_t used = r->input->size;
    if (size > r->capacity - used)
        THAL_TRY(set_capacity(r, THAL_MAX(used + size, r->capacity + r->capacity / 2)));
    *out_room = r->input->buffer->bytes + used;
    r->input->size += size;
    return THAL_OK;
}

static thal_status add_elements(reader *r, const void *elements, size_t count)
{
    char *room;
    if (count == 0)
        return THAL_OK;
    THAL_TRY(extend(r, count * r->element_size, &room));
    memcpy(room, elements, count * r->element_size);
    r->count += count;
    return THAL_OK;
}

static thal_status add_reals(reader *r, const double *values, size_t count)
{
    thal_datatype datatype = r->input->datatype;
    if (datatype == THAL_TYPE_FP64)
        return add_elements(r, values, count);
    union {
        float singles[RUN_LENGTH];
        uint16_t halves[RUN_LENGTH];
    } narrow;
    for (size_t i = 0; i < count; i++) {
        if (datatype == THAL_TYPE_FP32)
            narrow.singles[i] = (float)values[i];
        else if (datatype == THAL_TYPE_FP16)
            narrow.halves[i] = thal_fp16_from_double(values[i]);
        else
            narrow.halves[i] = thal_bf16_from_double(values[i]);
    }
    return add_elements(r, &narrow, count);
}

static thal_status add_integers(reader *r, const int64_t *values, size_t count)
{
    integer_range range = range_of(r);
    char packed[RUN_LENGTH * sizeof *values];
    for (size_t i = 0; i < count; i++) {
        if (values[i] < range.lowest || (values[i] > 0 && (uint64_t)values[i] > range.highest)) {
            r->count += i;
            return refuse_integer(r, &(thal_json){.kind = THAL_JSON_INT, .as.integer = values[i]});
        }
        /* Little-endian, so the next element overwrites the bytes that this one does not need. */
        memcpy(packed + i * r->element_size, &values[i], sizeof values[i]);
    }
    return add_elements(r, packed, count);
}

static thal_status add_string(reader *r, const thal_json *value)
{
    if (value->kind != THAL_JSON_STRING)
        return refuse(r, value, "strings", "; put the value in double quotes");
    uint32_t length = (uint32_t)value->size;
    char *room;
    THAL_TRY(extend(r, sizeof length + length, &room));
    memcpy(room, &length, sizeof length);
    memcpy(room + sizeof length, value->as.string, length);
    r->count++;
    return THAL_OK;
}

static thal_status add_value(reader *r, const thal_json *value)
{
    thal_datatype datatype = r->input->datatype;
    double real;
    if (datatype == THAL_TYPE_BYTES)
        return add_string(r, value);
    if (datatype == THAL_TYPE_BOOL)
        return value->kind == THAL_JSON_BOOL ? add_elements(r, &value->as.boolean, 1)
                                             : refuse(r, value, "true or false", "");
    if (thal_datatype_is_real(datatype) && thal_json_to_double(value, &real))
        return add_reals(r, &real, 1);
    if (thal_datatype_is_real(datatype))
        return refuse(r, value, "numbers",
                      value->kind == THAL_JSON_NULL ? "; write NaN for a missing value"
                                                    : number_fix(value));
    if (value->kind == THAL_JSON_INT)
        return add_integers(r, &value->as.integer, 1);
    if (value->kind == THAL_JSON_UINT && datatype == THAL_TYPE_UINT64)
        return add_elements(r, &value->as.unsigned_integer, 1);
    return refuse_integer(r, value);
}

/* The plain value that a table's cell stands for. False if it is plain already, or is no cell. */
static bool interpret_cell(thal_datatype datatype, const thal_json *cell, thal_json *out_value)
{
    bool is_null = cell->kind == THAL_JSON_NULL;
    bool is_real = cell->kind == THAL_JSON_DOUBLE;
    *out_value = (thal_json){.kind = THAL_JSON_INT};
    if (datatype == THAL_TYPE_BYTES) {
        *out_value = (thal_json){.kind = THAL_JSON_STRING,
                                 .size = strlen(THAL_MISSING_BYTES),
                                 .as.string = THAL_MISSING_BYTES};
        return is_null;
    }
    if (cell->kind == THAL_JSON_BOOL) {
        out_value->as.integer = cell->as.boolean;
        return datatype != THAL_TYPE_BOOL;
    }
    if (thal_datatype_is_real(datatype)) {
        *out_value = (thal_json){.kind = THAL_JSON_DOUBLE, .as.real = NAN};
        return is_null;
    }
    if (datatype != THAL_TYPE_INT64)
        return false;
    if (is_null || (is_real && isnan(cell->as.real))) {
        out_value->as.integer = THAL_MISSING_INT64;
        return true;
    }
    if (!is_real || fabs(cell->as.real) >= 0x1p53 || cell->as.real != trunc(cell->as.real))
        return false;
    out_value->as.integer = (int64_t)cell->as.real;
    return true;
}

static thal_status add_cell(reader *r, const thal_json *cell)
{
    thal_json value;
    if (!r->refusal || !interpret_cell(r->input->datatype, cell, &value))
        return add_value(r, cell);
    if (!*r->refusal)
        *r->refusal = add_value(r, cell);
    return add_value(r, &value);
}

static thal_status add_run(reader *r)
{
    thal_datatype datatype = r->input->datatype;
    if (datatype == THAL_TYPE_BYTES || datatype == THAL_TYPE_BOOL)
        return THAL_OK;
    union {
        float floats[RUN_LENGTH];
        double doubles[RUN_LENGTH];
        int64_t integers[RUN_LENGTH];
    } run;
    for (size_t count = RUN_LENGTH; count == RUN_LENGTH;) {
        if (datatype == THAL_TYPE_FP32) {
            count = thal_json_read_floats(r->cursor, run.floats, RUN_LENGTH);
            THAL_TRY(add_elements(r, run.floats, count));
        } else if (thal_datatype_is_real(datatype)) {
            count = thal_json_read_doubles(r->cursor, run.doubles, RUN_LENGTH);
            THAL_TRY(add_reals(r, run.doubles, count));
        } else {
            count = thal_json_read_integers(r->cursor, run.integers, RUN_LENGTH);
            THAL_TRY(add_integers(r, run.integers, count));
        }
    }
    return THAL_OK;
}

static thal_status add_array(reader *r)
{
    for (size_t depth = 1; depth > 0;) {
        thal_json value;
        THAL_TRY(add_run(r));
        if (!thal_json_next(r->cursor, &value))
            depth--;
        else if (value.kind != THAL_JSON_ARRAY)
            THAL_TRY(add_cell(r, &value));
        else
            depth++;
    }
    return THAL_OK;
}

thal_status thal_tensor_read_json(thal_tensor *input, thal_json_cursor *cursor,
                                  const thal_json *value, size_t expected_count,
                                  thal_budget *budget, size_t *out_count)
{
    return thal_tensor_read_json_cells(input, cursor, value, expected_count, budget, out_count,
                                       NULL);
}

thal_status thal_tensor_read_json_cells(thal_tensor *input, thal_json_cursor *cursor,
                                        const thal_json *value, size_t expected_count,
                                        thal_budget *budget, size_t *out_count,
                                        thal_status *refusal)
{
    reader r = {
        .input = input,
        .cursor = cursor,
        .budget = budget,
        .element_size = thal_datatype_size(input->datatype),
        .refusal = refusal,
    };
    /* An element takes a digit and a comma at least, whatever the shape claims. */
    size_t likely_count = THAL_MIN(expected_count, thal_json_remaining(cursor) / 2);
    if (likely_count && r.element_size)
        THAL_TRY(set_capacity(&r, likely_count * r.element_size));
    THAL_TRY(value->kind == THAL_JSON_ARRAY ? add_array(&r) : add_cell(&r, value));
    *out_count = r.count;
    return r.capacity > input->size ? set_capacity(&r, input->size) : THAL_OK;
}
