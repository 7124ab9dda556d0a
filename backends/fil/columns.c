/* A model's columns and their categories, and the inputs that follow from them. */
#include "forest.h"

#include "base/checked.h"
#include "base/number.h"
#include "common/settings.h"
#include "request/datatype.h"

#include <math.h>
#include <stdlib.h>

enum {
    MOST_VALUES_PER_ROW = 1 << 28,
    /* A wider table of plain numbers is better sent as one tensor. */
    MOST_NAMED_NUMBERS = 1024,
};

thal_status fil_create_columns(fil_forest *self)
{
    if (!self->feature_count || !self->score_count ||
        self->feature_count >= MOST_VALUES_PER_ROW / self->score_count)
        return self->host->fail(THAL_INVALID_ARG,
                                "'%s' declares an impossible number of features or classes; train "
                                "the model and save it again",
                                self->host->model_info(self->model)->path);
    self->columns = THAL_ARENA_NEW(&self->arena, fil_column, self->feature_count);
    return self->columns ? THAL_OK : fil_fail_memory(self);
}

int fil_compare_categories(const void *left, const void *right)
{
    const fil_category *a = left;
    const fil_category *b = right;
    if (!a->text)
        return (a->number > b->number) - (a->number < b->number);
    int order = memcmp(a->text, b->text, THAL_MIN(a->size, b->size));
    return order ? order : (a->size > b->size) - (a->size < b->size);
}

const fil_category *fil_seek_category(const fil_column *column, const fil_category *sought)
{
    size_t low = 0;
    for (size_t high = column->category_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (fil_compare_categories(&column->categories[middle], sought) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return &column->categories[low];
}

void fil_write_category(const fil_category *category, thal_text *json)
{
    if (category->text)
        thal_text_add_json_string(json, category->text, category->size);
    else if (fabsl(category->number) < 0x1p64L && category->number == truncl(category->number))
        thal_text_printf(json, "%.0Lf", category->number);
    else
        thal_text_add_double(json, (double)category->number);
}

static long double number_of(const thal_json *value)
{
    if (value->kind == THAL_JSON_INT)
        return (long double)value->as.integer;
    if (value->kind == THAL_JSON_UINT)
        return (long double)value->as.unsigned_integer;
    if (value->kind == THAL_JSON_BOOL)
        return value->as.boolean;
    return value->kind == THAL_JSON_DOUBLE ? value->as.real : 0;
}

/* FP64 has NaN for a missing value, so it serves for integers too, if it holds them all. */
static thal_datatype datatype_of(const thal_json *values, size_t count)
{
    thal_datatype datatype = THAL_TYPE_FP64;
    for (size_t i = 0; i < count; i++) {
        if (values[i].kind == THAL_JSON_STRING)
            return THAL_TYPE_BYTES;
        if (values[i].kind == THAL_JSON_UINT)
            datatype = THAL_TYPE_UINT64;
        else if (values[i].kind == THAL_JSON_INT && fabsl(number_of(&values[i])) >= 0x1p53L &&
                 datatype == THAL_TYPE_FP64)
            datatype = THAL_TYPE_INT64;
    }
    return datatype;
}

/* A number among strings is sent as its text. */
static bool copy_text(thal_arena *arena, const thal_json *value, fil_category *category)
{
    thal_text text = {0};
    if (value->kind == THAL_JSON_STRING)
        thal_text_append(&text, value->as.string, value->size);
    else
        fil_write_category(category, &text);
    category->size = text.size;
    category->text = thal_arena_copy(arena, thal_text_string(&text), text.failed ? 0 : text.size);
    bool copied = category->text && !text.failed;
    thal_text_deinit(&text);
    return copied;
}

thal_status fil_set_categories(fil_forest *self, fil_column *column, const thal_json *values,
                               size_t count)
{
    column->datatype = datatype_of(values, count);
    column->categories = THAL_ARENA_NEW(&self->arena, fil_category, count + 1);
    if (!column->categories)
        return fil_fail_memory(self);
    column->category_count = count;
    for (size_t i = 0; i < count; i++) {
        fil_category *category = &column->categories[i];
        *category = (fil_category){.number = number_of(&values[i]), .code = i};
        if (column->datatype == THAL_TYPE_BYTES && !copy_text(&self->arena, &values[i], category))
            return fil_fail_memory(self);
    }
    qsort(column->categories, count, sizeof *column->categories, fil_compare_categories);
    return THAL_OK;
}

static bool takes_columns(const fil_forest *self)
{
    const char *listed = thal_setting_of_item(self->host, self->model, "input", 0, "name");
    if (!self->has_names || listed)
        return self->has_names && strcmp(listed, FIL_MATRIX) != 0;
    bool has_categories = false;
    for (size_t i = 0; i < self->feature_count; i++)
        has_categories |= self->columns[i].categories != NULL;
    return has_categories || self->feature_count <= MOST_NAMED_NUMBERS;
}

/* The config may choose among the datatypes that rows.c converts. */
static void adopt_datatype(const fil_forest *self, size_t index, thal_tensor_spec *spec)
{
    const char *given = thal_setting_of_item(self->host, self->model, "input", index, "data_type");
    for (thal_datatype each = THAL_TYPE_BOOL; each <= THAL_TYPE_FP64 && given; each++) {
        if (spec->datatype != THAL_TYPE_BYTES && each != THAL_TYPE_FP16 &&
            strcmp(given, thal_datatype_config_name(each)) == 0)
            spec->datatype = each;
    }
}

thal_status fil_describe_inputs(fil_forest *self)
{
    bool by_name = takes_columns(self);
    size_t count = by_name ? self->feature_count : 1;
    thal_tensor_spec *specs = THAL_ARENA_NEW(&self->arena, thal_tensor_spec, count);
    if (!specs)
        return fil_fail_memory(self);
    self->input_shape[0] = -1;
    self->input_shape[1] = by_name ? 1 : (int64_t)self->feature_count;
    thal_datatype number = by_name || self->engine->reads_doubles ? THAL_TYPE_FP64 : THAL_TYPE_FP32;
    for (size_t i = 0; i < count; i++) {
        const fil_column *column = &self->columns[i];
        specs[i] = (thal_tensor_spec){by_name ? column->name : FIL_MATRIX,
                                      by_name && column->categories ? column->datatype : number, 2,
                                      self->input_shape, false};
    }
    const char *listed;
    for (size_t i = 0; (listed = thal_setting_of_item(self->host, self->model, "input", i, "name"));
         i++) {
        for (size_t j = 0; j < count; j++) {
            if (strcmp(specs[j].name, listed) == 0)
                adopt_datatype(self, i, &specs[j]);
        }
    }
    self->signature.inputs = specs;
    self->signature.input_count = count;
    return THAL_OK;
}
