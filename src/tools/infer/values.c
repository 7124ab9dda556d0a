/* Whatever needs converting is written as a flat JSON array and read by the server's own reader, so
 * that ranges are checked and refusals are worded as they are there. */
#include "tools/infer/values.h"

#include "api/kserve/tensor_json.h"
#include "base/checked.h"
#include "base/number.h"
#include "os/file.h"

static thal_status fail_fit(const thal_input_spec *spec, const int64_t *given, uint32_t given_rank,
                            size_t count)
{
    thal_shape_string wanted = thal_shape_text(spec->shape, spec->rank);
    if (given_rank > 1 && !spec->is_forced)
        return thal_fail(THAL_INVALID_ARG,
                         "input '%s' has the shape %s, but the values have %s; rearrange them, or "
                         "pass --shape %s:DIMS to take them in the order given",
                         spec->name, wanted.text, thal_shape_text(given, given_rank).text,
                         spec->name);
    return thal_fail(THAL_INVALID_ARG,
                     "input '%s' has the shape %s, which %zu value%s cannot fill; give as many as "
                     "it holds",
                     spec->name, wanted.text, count, count == 1 ? "" : "s");
}

static bool fit_as_nested(const thal_input_spec *spec, const int64_t *given, uint32_t given_rank,
                          int64_t *shape)
{
    if (spec->rank != given_rank && spec->rank != given_rank + 1)
        return false;
    uint32_t lead = spec->rank - given_rank;
    for (uint32_t i = 0; i < spec->rank; i++)
        shape[i] = i < lead ? 1 : given[i - lead];
    return thal_shape_matches(shape, spec->rank, spec->shape, spec->rank);
}

/* Works out the shape of values that came in the shape `given`: that shape, or a batch of one, or
 * for a flat list the only shape that has room for it. `out_shape` holds THAL_MAX_RANK. */
static thal_status fit_shape(const thal_input_spec *spec, const int64_t *given, uint32_t given_rank,
                             int64_t *out_shape)
{
    size_t count = 0;
    if (fit_as_nested(spec, given, given_rank, out_shape))
        return THAL_OK;
    if (!thal_shape_count(given, given_rank, &count) || (given_rank > 1 && !spec->is_forced))
        return fail_fit(spec, given, given_rank, count);

    uint32_t open_count = 0;
    uint32_t last_open = 0;
    for (uint32_t i = 0; i < spec->rank; i++) {
        out_shape[i] = spec->shape[i] < 0 ? 1 : spec->shape[i];
        open_count += spec->shape[i] < 0;
        last_open = spec->shape[i] < 0 ? i : last_open;
    }
    size_t fixed;
    if (!thal_shape_count(out_shape, spec->rank, &fixed))
        return fail_fit(spec, given, given_rank, count);
    if (count == fixed)
        return THAL_OK;
    if (!open_count || !fixed || count % fixed)
        return fail_fit(spec, given, given_rank, count);
    /* A first dimension that is open beside another is taken for a batch of one. */
    if (open_count > 1U + (spec->shape[0] < 0))
        return thal_fail(THAL_INVALID_ARG,
                         "input '%s' has the shape %s, which %zu values can fill in several ways; "
                         "nest them in brackets, or pass --shape %s:DIMS",
                         spec->name, thal_shape_text(spec->shape, spec->rank).text, count,
                         spec->name);
    out_shape[last_open] = (int64_t)(count / fixed);
    return THAL_OK;
}

static thal_status describe(thal_arena *arena, const thal_input_spec *spec, const int64_t *given,
                            uint32_t given_rank, thal_tensor *input)
{
    int64_t *shape = THAL_ARENA_NEW(arena, int64_t, THAL_MAX_RANK);
    *input = (thal_tensor){
        .name = spec->name, .datatype = spec->datatype, .rank = spec->rank, .shape = shape};
    return shape ? fit_shape(spec, given, given_rank, shape) : thal_fail_memory();
}

/* `text` is an array that lacks its closing bracket. */
static thal_status read_elements(thal_arena *arena, const thal_input_spec *spec, thal_text *text,
                                 thal_tensor *input)
{
    thal_text_add(text, "]");
    thal_budget *budget = THAL_ARENA_NEW(arena, thal_budget, 1);
    char *padding = thal_text_reserve(text, THAL_JSON_PADDING);
    if (!budget || !padding || text->failed)
        return thal_fail_memory();
    memset(padding, 0, THAL_JSON_PADDING);
    budget->limit = PTRDIFF_MAX;
    thal_json_cursor *cursor;
    thal_json root;
    size_t count;
    THAL_TRY(thal_json_open(text->data, text->size, &cursor, &root));
    thal_status refusal = THAL_OK;
    thal_status status =
        spec->is_cell
            ? thal_tensor_read_json_cells(input, cursor, &root, 0, budget, &count, &refusal)
            : thal_tensor_read_json(input, cursor, &root, 0, budget, &count);
    thal_status_free(refusal);
    return thal_json_close(cursor, status);
}

static void write_leaf(const thal_json *value, thal_text *text)
{
    thal_text_add(text, text->size > 1 ? "," : "");
    if (value->kind == THAL_JSON_STRING)
        thal_text_add_json_string(text, value->as.string, value->size);
    else if (value->kind == THAL_JSON_INT)
        thal_text_add_i64(text, value->as.integer);
    else if (value->kind == THAL_JSON_UINT)
        thal_text_add_u64(text, value->as.unsigned_integer);
    else if (value->kind == THAL_JSON_DOUBLE)
        thal_text_add_double(text, value->as.real);
    else if (value->kind == THAL_JSON_BOOL)
        thal_text_add(text, value->as.boolean ? "true" : "false");
    else
        thal_text_add(text, value->kind == THAL_JSON_OBJECT ? "{}" : "null");
}

/* False unless the value has that shape all the way down. */
static bool flatten(const thal_json *value, const int64_t *shape, uint32_t rank, thal_text *text)
{
    if (!rank) {
        write_leaf(value, text);
        return value->kind != THAL_JSON_ARRAY;
    }
    bool even = value->kind == THAL_JSON_ARRAY && value->size == (size_t)shape[0];
    for (size_t i = 0; even && i < value->size; i++)
        even = flatten(&value->as.items[i], shape + 1, rank - 1, text);
    return even;
}

thal_status thal_input_from_json(thal_arena *arena, const thal_input_spec *spec,
                                 const thal_json *value, thal_tensor *out_input)
{
    int64_t given[THAL_MAX_RANK] = {0};
    uint32_t rank = 0;
    const thal_json *first = value;
    while (first->kind == THAL_JSON_ARRAY && rank < THAL_MAX_RANK) {
        given[rank++] = (int64_t)first->size;
        if (!first->size)
            break;
        first = first->as.items;
    }

    thal_text text = {0};
    thal_text_add(&text, "[");
    thal_status status =
        flatten(value, given, rank, &text)
            ? describe(arena, spec, given, rank, out_input)
            : thal_fail(THAL_INVALID_ARG,
                        "input '%s': the rows differ in length or depth; make them all alike",
                        spec->name);
    if (!status)
        status = read_elements(arena, spec, &text, out_input);
    thal_text_deinit(&text);
    return status;
}

thal_status thal_input_from_words(thal_arena *arena, const thal_input_spec *spec, const char *words,
                                  thal_tensor *out_input)
{
    const char *json = words[0] == '[' ? words : thal_arena_printf(arena, "[%s]", words);
    if (!json)
        return thal_fail_memory();
    const thal_json *root;
    thal_status broken = thal_json_parse(arena, json, strlen(json), &root);
    bool is_list = !broken && words[0] == '[';
    if (spec->datatype == THAL_TYPE_BYTES && !is_list) {
        thal_status_free(broken);
        return thal_input_from_bytes(arena, spec, words, strlen(words), out_input);
    }
    if (!broken)
        return thal_input_from_json(arena, spec, root, out_input);
    thal_status_free(broken);
    if (thal_path_exists(words))
        return thal_fail(THAL_INVALID_ARG,
                         "input '%s': '%.200s' is no .json, .npy, JPEG or PNG file; convert it to "
                         "one, or write @ before its name if it holds the raw %s elements",
                         spec->name, words, thal_datatype_name(spec->datatype));
    return thal_fail(THAL_INVALID_ARG,
                     "input '%s': '%.200s' is neither a file nor a list of %s values; write them "
                     "as in %s, or name a .json, .npy, JPEG or PNG file",
                     spec->name, words, thal_datatype_name(spec->datatype),
                     spec->datatype == THAL_TYPE_BOOL ? "true,false" : "1,2,3 or [[1,2],[3,4]]");
}

thal_status thal_input_from_array(thal_arena *arena, const thal_input_spec *spec,
                                  const thal_tensor *array, thal_tensor *out_input)
{
    THAL_TRY(describe(arena, spec, array->shape, array->rank, out_input));
    if (array->datatype == spec->datatype) {
        out_input->data = array->data;
        out_input->size = array->size;
        return THAL_OK;
    }
    thal_text text = {0};
    thal_text_add(&text, "[");
    thal_status status = thal_tensor_write_json(array, &text);
    if (!status)
        status = read_elements(arena, spec, &text, out_input);
    thal_text_deinit(&text);
    return status;
}

thal_status thal_input_from_bytes(thal_arena *arena, const thal_input_spec *spec, const char *bytes,
                                  size_t size, thal_tensor *out_input)
{
    size_t width = thal_datatype_size(spec->datatype);
    if (width ? size % width != 0 : size > UINT32_MAX)
        return thal_fail(THAL_INVALID_ARG,
                         "input '%s': %zu bytes do not make whole %s elements; check the file",
                         spec->name, size, thal_datatype_name(spec->datatype));
    int64_t count = width ? (int64_t)(size / width) : 1;
    THAL_TRY(describe(arena, spec, &count, 1, out_input));
    uint32_t length = (uint32_t)size;
    size_t prefix = width ? 0 : sizeof length;
    char *room = thal_tensor_allocate(out_input, prefix + size);
    if (!room)
        return thal_fail_memory();
    memcpy(room, &length, prefix);
    memcpy(room + prefix, bytes, size);
    return THAL_OK;
}
