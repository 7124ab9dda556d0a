#include "service/classify.h"

#include "base/checked.h"
#include "request/element.h"

#include <math.h>
#include <stdlib.h>

enum {
    MAX_CLASSES = 1000000
};

/* A long double holds every 64-bit integer exactly, so one comparison serves all the types. */
typedef struct candidate {
    long double score;
    size_t index;
} candidate;

static thal_status check_type(const char *name, thal_datatype datatype)
{
    if (datatype != THAL_TYPE_BYTES && datatype != THAL_TYPE_BOOL)
        return THAL_OK;
    return thal_fail(THAL_INVALID_ARG,
                     "output '%s' is %s, but classification needs numbers; ask for it without "
                     "the `classification` parameter",
                     name, thal_datatype_name(datatype));
}

thal_status thal_classify_check(const thal_config *config, const thal_request *request)
{
    for (size_t i = 0; i < request->body.output_count; i++) {
        const thal_wanted_output *wanted = &request->body.outputs[i];
        if (wanted->class_count)
            THAL_TRY(check_type(wanted->name, thal_config_output(config, wanted->name)->datatype));
    }
    return THAL_OK;
}

static int compare_candidates(const void *a, const void *b)
{
    const candidate *x = a;
    const candidate *y = b;
    if (!isnan(x->score) != !isnan(y->score))
        return isnan(x->score) ? 1 : -1;
    if (x->score > y->score || x->score < y->score)
        return x->score > y->score ? -1 : 1;
    return (x->index > y->index) - (x->index < y->index);
}

/* Leaves the row's best `count` in order at the front of `best`, which has room for twice that.
 * When it is full, it is sorted and cut to `count`, and worse scores are skipped from then on. */
static void select_best(const thal_tensor *tensor, size_t start, size_t row_size, size_t count,
                        candidate *best)
{
    size_t width = thal_datatype_size(tensor->datatype);
    size_t held = 0;
    bool has_cutoff = false;
    for (size_t i = 0; i < row_size; i++) {
        const char *element = (const char *)tensor->data + (start + i) * width;
        candidate next = {thal_element_get(element, tensor->datatype), i};
        if (has_cutoff && compare_candidates(&next, &best[count - 1]) > 0)
            continue;
        best[held++] = next;
        if (held == 2 * count) {
            qsort(best, held, sizeof *best, compare_candidates);
            held = count;
            has_cutoff = true;
        }
    }
    qsort(best, held, sizeof *best, compare_candidates);
}

static void add_class(thal_text *text, const thal_config_tensor *declared, bool is_real,
                      const candidate *class)
{
    uint32_t length = 0;
    size_t start = text->size;
    thal_text_append(text, &length, sizeof length);
    thal_text_printf(text, "%.*Lf:%zu", is_real ? 6 : 0, class->score, class->index);
    if (class->index < declared->label_count && declared->labels[class->index][0])
        thal_text_printf(text, ":%s", declared->labels[class->index]);
    if (!text->failed) {
        length = (uint32_t)(text->size - start - sizeof length);
        memcpy(text->data + start, &length, sizeof length);
    }
}

static thal_status write_classes(const thal_config_tensor *declared, size_t rows, size_t row_size,
                                 size_t count, thal_tensor *tensor)
{
    candidate *best = calloc(2 * count + 1, sizeof *best);
    thal_text text = {.failed = !best};
    bool is_real = tensor->datatype >= THAL_TYPE_FP16;
    for (size_t row = 0; row < rows && count && !text.failed; row++) {
        select_best(tensor, row * row_size, row_size, count, best);
        for (size_t i = 0; i < count; i++)
            add_class(&text, declared, is_real, &best[i]);
    }
    void *data = text.failed ? NULL : thal_tensor_allocate(tensor, text.size);
    if (data && text.size)
        memcpy(data, text.data, text.size);
    thal_text_deinit(&text);
    free(best);
    return data ? THAL_OK : thal_fail_memory();
}

thal_status thal_classify(const thal_config_tensor *declared, bool batched, uint32_t class_count,
                          thal_arena *arena, thal_tensor *tensor)
{
    THAL_TRY(check_type(tensor->name, tensor->datatype));
    uint32_t lead = batched && tensor->rank ? 1 : 0;
    size_t rows = lead ? (size_t)tensor->shape[0] : 1;
    size_t row_size = 0;
    thal_shape_count(tensor->shape + lead, tensor->rank - lead, &row_size);
    if (row_size > MAX_CLASSES)
        return thal_fail(THAL_INVALID_ARG,
                         "output '%s' has %zu scores a row, but classification takes at most %d",
                         tensor->name, row_size, MAX_CLASSES);
    size_t count = THAL_MIN(class_count, row_size);
    int64_t *shape = THAL_ARENA_NEW(arena, int64_t, 2);
    if (!shape)
        return thal_fail_memory();
    THAL_TRY(write_classes(declared, rows, row_size, count, tensor));
    shape[0] = (int64_t)rows;
    shape[lead] = (int64_t)count;
    tensor->datatype = THAL_TYPE_BYTES;
    tensor->rank = lead + 1;
    tensor->shape = shape;
    return THAL_OK;
}
