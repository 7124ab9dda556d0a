/* Turns a batch's inputs into the rows that the library reads.
 *
 * Columns that come by name hold real values, and categories are looked up here. The matrix holds
 * categories as their codes, always: a request is never read one way or the other by its values. */
#include "forest.h"

#include "base/checked.h"
#include "request/datatype.h"

#include <math.h>
#include <stdlib.h>

/* The cells of one column, within an input that may hold the others too. */
typedef struct cells {
    const fil_forest *forest;
    const thal_tensor *input;
    size_t column;
    bool is_matrix;
} cells;

static bool is_number(thal_datatype datatype)
{
    return datatype <= THAL_TYPE_FP64 && datatype != THAL_TYPE_FP16;
}

static long double exact_at(const thal_tensor *input, size_t index)
{
    const void *data = input->data;
    switch (input->datatype) {
    case THAL_TYPE_FP64:
        return ((const double *)data)[index];
    case THAL_TYPE_FP32:
        return ((const float *)data)[index];
    case THAL_TYPE_INT64: {
        int64_t value = ((const int64_t *)data)[index];
        return value == THAL_MISSING_INT64 ? NAN : (long double)value;
    }
    case THAL_TYPE_UINT64:
        return (long double)((const uint64_t *)data)[index];
    case THAL_TYPE_INT32:
        return ((const int32_t *)data)[index];
    case THAL_TYPE_UINT32:
        return ((const uint32_t *)data)[index];
    case THAL_TYPE_INT16:
        return ((const int16_t *)data)[index];
    case THAL_TYPE_UINT16:
        return ((const uint16_t *)data)[index];
    case THAL_TYPE_INT8:
        return ((const int8_t *)data)[index];
    default:
        return ((const uint8_t *)data)[index];
    }
}

/* The same, without the long double that some machines emulate. */
static double number_at(const thal_tensor *input, size_t index)
{
    if (input->datatype == THAL_TYPE_FP32)
        return ((const float *)input->data)[index];
    return input->datatype == THAL_TYPE_FP64 ? ((const double *)input->data)[index]
                                             : (double)exact_at(input, index);
}

static thal_status THAL_PRINTF(3, 4)
    refuse(const cells *from, const fil_category *value, const char *format, ...)
{
    const char *name = from->forest->columns[from->column].name;
    thal_text text = {0};
    thal_text_printf(&text, "input '%s'", from->input->name);
    if (from->is_matrix && name)
        thal_text_printf(&text, ", column '%s'", name);
    else if (from->is_matrix)
        thal_text_printf(&text, ", column %zu", from->column);
    thal_text_add(&text, ": ");
    fil_category shown = *value;
    shown.size = THAL_MIN(shown.size, 100);
    fil_write_category(&shown, &text);
    va_list arguments;
    va_start(arguments, format);
    thal_text_vprintf(&text, format, arguments);
    va_end(arguments);
    thal_status status = from->forest->host->fail(THAL_INVALID_ARG, "%s", thal_text_string(&text));
    thal_text_deinit(&text);
    return status;
}

static thal_status refuse_rounded(const cells *from, long double value)
{
    const fil_column *column = &from->forest->columns[from->column];
    return refuse(from, &(fil_category){.number = value},
                  " may have lost digits as %s, and the model tells apart the numbers that round "
                  "to it; send the original values as %s",
                  thal_datatype_name(from->input->datatype),
                  thal_datatype_name(column->categories ? column->datatype : THAL_TYPE_FP64));
}

static thal_status check_code(const cells *from, double code)
{
    const fil_forest *self = from->forest;
    const fil_column *column = &self->columns[from->column];
    if (isnan(code) ||
        (code >= 0 && code < (double)column->category_count && code == trunc(code)) ||
        (code == -1 && column->negative_is_missing) ||
        (!self->engine->reads_doubles && (float)code == self->missing))
        return THAL_OK;
    return refuse(from, &(fil_category){.number = code},
                  " is not the code of one of its %zu categories; send each column as an input of "
                  "its own with its real values, as the model's metadata lists them, or else codes "
                  "from 0, with NaN for a missing value",
                  column->category_count);
}

/* For a cell that the library reads as it is: a plain number, or a code. */
static thal_status check_number(const cells *from, double value)
{
    const fil_forest *self = from->forest;
    const fil_column *column = &self->columns[from->column];
    if (column->categories)
        return check_code(from, value);
    if (from->input->datatype != THAL_TYPE_FP32 || !self->is_flexible)
        return THAL_OK;
    bool is_lost = column->needs_every_digit && fabs(value) >= FIL_FP32_INTEGER_LIMIT;
    return is_lost || fil_splits_find(&self->splits, from->column, &(float){(float)value}, 1) == 0
               ? refuse_rounded(from, value)
               : THAL_OK;
}

static bool rounds_to(const fil_category *category, thal_datatype datatype, long double value)
{
    if (category->number == value)
        return false;
    return datatype == THAL_TYPE_FP32
               ? (float)category->number == value
               : datatype == THAL_TYPE_FP64 && (double)category->number == value;
}

/* As in their Python packages, a new category is missing to LightGBM, and an error to XGBoost. */
static thal_status encode(const cells *from, const fil_category *value, double *out_code)
{
    const fil_column *column = &from->forest->columns[from->column];
    const fil_category *end = column->categories + column->category_count;
    const fil_category *found = fil_seek_category(column, value);
    bool is_known = found < end && fil_compare_categories(found, value) == 0;
    const fil_category *above = found + is_known;
    thal_datatype datatype = from->input->datatype;
    if ((found > column->categories && rounds_to(found - 1, datatype, value->number)) ||
        (above < end && rounds_to(above, datatype, value->number)))
        return refuse_rounded(from, value->number);
    *out_code = is_known ? (double)found->code : NAN;
    if (is_known || from->forest->engine == &fil_lightgbm)
        return THAL_OK;
    return refuse(from, value,
                  " is not a category that the model was fitted on, and XGBoost takes no new one; "
                  "send a known one, or null for a missing value");
}

/* `offset` is where the next element of a BYTES input starts. */
static thal_status read_cell(const cells *from, size_t row, size_t *offset, double *out_value)
{
    const fil_forest *self = from->forest;
    if (from->is_matrix || !self->columns[from->column].categories) {
        *out_value = number_at(from->input,
                               from->is_matrix ? row * self->feature_count + from->column : row);
        return check_number(from, *out_value);
    }
    fil_category value = {0};
    *out_value = NAN;
    if (from->input->datatype != THAL_TYPE_BYTES) {
        value.number = exact_at(from->input, row);
        return isnan(value.number) ? THAL_OK : encode(from, &value, out_value);
    }
    uint32_t size;
    memcpy(&size, (const char *)from->input->data + *offset, sizeof size);
    value.text = (const char *)from->input->data + *offset + sizeof size;
    value.size = size;
    *offset += sizeof size + size;
    bool is_missing = value.size == 1 && value.text[0] == THAL_MISSING_BYTES[0];
    return is_missing ? THAL_OK : encode(from, &value, out_value);
}

static thal_status check_input(const cells *from, size_t rows)
{
    const fil_forest *self = from->forest;
    const fil_column *column = &self->columns[from->column];
    const thal_tensor *input = from->input;
    size_t width = from->is_matrix ? self->feature_count : 1;
    if (input->rank != 2 || rows > INT32_MAX || (size_t)input->shape[0] != rows ||
        (size_t)input->shape[1] != width)
        return self->host->fail(THAL_INVALID_ARG,
                                "send input '%s' with the shape [ROWS,%zu], where ROWS is below "
                                "2^31 and is the same for every input",
                                input->name, width);
    bool takes_strings = !from->is_matrix && column->datatype == THAL_TYPE_BYTES;
    if (takes_strings ? input->datatype == THAL_TYPE_BYTES : is_number(input->datatype))
        return THAL_OK;
    return self->host->fail(THAL_INVALID_ARG, "input '%s' is %s, but the model takes %s",
                            input->name, thal_datatype_name(input->datatype),
                            takes_strings ? "its categories as strings; send them as BYTES"
                                          : "numbers there; send them as FP64");
}

static thal_status copy_column(const cells *from, fil_rows rows, void *copy)
{
    size_t offset = 0;
    for (size_t row = 0; row < rows.count; row++) {
        double value;
        THAL_TRY(read_cell(from, row, &offset, &value));
        size_t index = row * from->forest->feature_count + from->column;
        if (rows.value_size == sizeof(double))
            ((double *)copy)[index] = value;
        else
            ((float *)copy)[index] = (float)value;
    }
    return THAL_OK;
}

/* For a matrix that the library reads in place: check_number, on the cells that can fail it. */
static thal_status check_matrix(const fil_forest *self, const thal_tensor *input, size_t rows)
{
    size_t width = self->feature_count;
    for (size_t i = 0; i < width && !self->follows_triton; i++) {
        const fil_column *column = &self->columns[i];
        for (size_t row = 0; row < rows && (column->categories || column->needs_every_digit); row++)
            THAL_TRY(
                check_number(&(cells){self, input, i, true}, number_at(input, row * width + i)));
    }
    for (size_t row = 0; row < rows && input->datatype == THAL_TYPE_FP32 && self->splits.filter;
         row++) {
        const float *values = (const float *)input->data + row * width;
        size_t i = fil_splits_find(&self->splits, 0, values, width);
        if (i < width)
            THAL_TRY(check_number(&(cells){self, input, i, true}, values[i]));
    }
    return THAL_OK;
}

/* The inputs are in the config's order, which is usually the model's. */
static cells find_cells(const fil_forest *self, const thal_run *run, size_t column, bool is_matrix)
{
    if (is_matrix)
        return (cells){self, run->inputs, column, true};
    const char *name = self->columns[column].name;
    size_t index = column;
    for (size_t i = 0; i < run->input_count && strcmp(run->inputs[index].name, name) != 0; i++)
        index = i;
    return (cells){self, &run->inputs[index], column, false};
}

thal_status fil_read_rows(const fil_forest *self, const thal_run *run, fil_rows *out_rows,
                          void **out_copy)
{
    *out_copy = NULL;
    const thal_tensor *first = run->inputs;
    bool is_matrix = run->input_count == 1 && strcmp(first->name, FIL_MATRIX) == 0;
    if (!is_matrix && (!self->has_names || run->input_count != self->feature_count))
        return self->host->fail(THAL_INVALID_ARG,
                                "send every input that the model's metadata lists");
    size_t rows = first->rank ? (size_t)first->shape[0] : 0;
    for (size_t i = 0; i < run->input_count; i++) {
        const cells from = find_cells(self, run, i, is_matrix);
        THAL_TRY(check_input(&from, rows));
    }

    bool reads_doubles = self->engine->reads_doubles;
    if (is_matrix && (first->datatype == THAL_TYPE_FP32 ||
                      (first->datatype == THAL_TYPE_FP64 && reads_doubles))) {
        *out_rows = (fil_rows){first->data, rows, thal_datatype_size(first->datatype)};
        return check_matrix(self, first, rows);
    }
    /* Every cell took at least a byte of the request, which bounds this. */
    size_t value_size = reads_doubles ? sizeof(double) : sizeof(float);
    *out_copy = calloc(rows * self->feature_count + 1, value_size);
    if (!*out_copy)
        return fil_fail_memory(self);
    *out_rows = (fil_rows){*out_copy, rows, value_size};
    for (size_t i = 0; i < self->feature_count; i++) {
        const cells from = find_cells(self, run, i, is_matrix);
        THAL_TRY(copy_column(&from, *out_rows, *out_copy));
    }
    return THAL_OK;
}
