#include "json/json.h"

#include "base/checked.h"
#include "base/number.h"
#include "base/utf8.h"
#include "json/cursor.h"
#include "json/syntax.h"

#include <stdio.h>

enum {
    LONGEST_QUOTE = 48
};

static thal_status keep_string(thal_arena *arena, const char **string, size_t size)
{
    *string = thal_arena_copy(arena, *string, size);
    return *string ? THAL_OK : thal_fail_memory();
}

/* Moves a value that has just been read into the arena, with all that it holds. The cursor's
 * depth bounds the recursion. */
static thal_status keep(thal_arena *arena, thal_json_cursor *cursor, thal_json *value)
{
    if (value->key)
        THAL_TRY(keep_string(arena, &value->key, value->key_size));
    if (value->kind == THAL_JSON_STRING)
        return keep_string(arena, &value->as.string, value->size);
    if (value->kind != THAL_JSON_ARRAY && value->kind != THAL_JSON_OBJECT)
        return THAL_OK;
    thal_json *items = NULL;
    thal_json item;
    while (thal_json_next(cursor, &item)) {
        items = thal_arena_grow(arena, items, value->size, sizeof item);
        if (!items)
            return thal_fail_memory();
        THAL_TRY(keep(arena, cursor, &item));
        items[value->size++] = item;
    }
    value->as.items = items;
    return THAL_OK;
}

static thal_status parse_padded(const thal_json_limits *limits, thal_arena *arena, const char *text,
                                size_t size, thal_json *root)
{
    thal_json_cursor *cursor;
    THAL_TRY(thal_json_open_within(limits, text, size, &cursor, root));
    return thal_json_close(cursor, keep(arena, cursor, root));
}

static bool starts_array_or_object(const char *text, size_t size)
{
    size_t at = thal_json_bom_size(text, size);
    while (at < size && (unsigned char)text[at] <= ' ')
        at++;
    return at < size && (text[at] == '[' || text[at] == '{');
}

thal_status thal_json_parse(thal_arena *arena, const char *text, size_t size,
                            const thal_json **out_root)
{
    static const thal_json_limits limits = {THAL_JSON_MAX_DEPTH, "flatten it", NULL};
    return thal_json_parse_within(&limits, arena, text, size, out_root);
}

thal_status thal_json_parse_within(const thal_json_limits *limits, thal_arena *arena,
                                   const char *text, size_t size, const thal_json **out_root)
{
    static const char padding[THAL_JSON_PADDING] = {0};
    *out_root = NULL;
    thal_text copy = {0};
    /* A cursor cannot start on a single value, so that is put in an array. */
    bool wrapped = !starts_array_or_object(text, size);
    if (wrapped) {
        THAL_TRY(thal_json_check_syntax(text, size));
        size_t bom_size = thal_json_bom_size(text, size);
        thal_text_add(&copy, "[");
        thal_text_append(&copy, text + bom_size, size - bom_size);
        thal_text_add(&copy, "]");
    } else {
        thal_text_append(&copy, text, size);
    }
    thal_text_append(&copy, padding, sizeof padding);

    thal_json *root = copy.failed ? NULL : THAL_ARENA_NEW(arena, thal_json, 1);
    thal_status status =
        root ? parse_padded(limits, arena, copy.data, copy.size - sizeof padding, root)
             : thal_fail_memory();
    thal_text_deinit(&copy);
    if (!status)
        *out_root = wrapped ? root->as.items : root;
    return status;
}

const thal_json *thal_json_member(const thal_json *object, const char *key)
{
    if (!object || object->kind != THAL_JSON_OBJECT)
        return NULL;
    for (size_t i = 0; i < object->size; i++) {
        if (thal_json_has_key(&object->as.items[i], key))
            return &object->as.items[i];
    }
    return NULL;
}

bool thal_json_to_u64(const thal_json *value, uint64_t *out_value)
{
    if (value->kind != THAL_JSON_UINT && (value->kind != THAL_JSON_INT || value->as.integer < 0))
        return false;
    *out_value = value->as.unsigned_integer;
    return true;
}

bool thal_json_to_double(const thal_json *value, double *out_value)
{
    if (value->kind == THAL_JSON_INT)
        *out_value = (double)value->as.integer;
    else if (value->kind == THAL_JSON_UINT)
        *out_value = (double)value->as.unsigned_integer;
    else if (value->kind == THAL_JSON_DOUBLE)
        *out_value = value->as.real;
    else
        return false;
    return true;
}

static void add_quote(thal_text *text, const char *string, size_t size)
{
    size_t shown = thal_utf8_valid_prefix(string, THAL_MIN(size, LONGEST_QUOTE));
    shown = strnlen(string, shown);
    thal_text_printf(text, "the string \"%.*s%s\"", (int)shown, string, shown < size ? "..." : "");
}

thal_json_description thal_json_describe(const thal_json *value)
{
    thal_text text = {0};
    switch (value->kind) {
    case THAL_JSON_NULL:
        thal_text_add(&text, "null");
        break;
    case THAL_JSON_BOOL:
        thal_text_add(&text, value->as.boolean ? "true" : "false");
        break;
    case THAL_JSON_INT:
        thal_text_add_i64(&text, value->as.integer);
        break;
    case THAL_JSON_UINT:
        thal_text_add_u64(&text, value->as.unsigned_integer);
        break;
    case THAL_JSON_DOUBLE:
        thal_text_add_double(&text, value->as.real);
        break;
    case THAL_JSON_STRING:
        add_quote(&text, value->as.string, value->size);
        break;
    case THAL_JSON_ARRAY:
        thal_text_add(&text, "an array");
        break;
    case THAL_JSON_OBJECT:
        thal_text_add(&text, "an object");
        break;
    }
    thal_json_description description;
    snprintf(description.text, sizeof description.text, "%s", thal_text_string(&text));
    thal_text_deinit(&text);
    return description;
}
