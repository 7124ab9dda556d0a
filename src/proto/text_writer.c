/* Messages in protobuf's text format. No type of ours holds itself, which bounds the recursion. */
#include "base/utf8.h"
#include "proto/reflect.h"

#include <stdlib.h>

static void write_fields(thal_pb pb, int depth, thal_text *text);

static void indent(int depth, thal_text *text)
{
    thal_text_printf(text, "%*s", 2 * depth, "");
}

static void write_string(thal_view view, thal_text *text)
{
    static const char special[] = "\"\\\n\r\t";
    bool is_utf8 = thal_utf8_valid_prefix(view.data, view.size) == view.size;
    thal_text_add(text, "\"");
    for (size_t i = 0; i < view.size; i++) {
        unsigned char byte = (unsigned char)view.data[i];
        const char *escape = byte ? strchr(special, byte) : NULL;
        if (escape)
            thal_text_printf(text, "\\%c", "\"\\nrt"[escape - special]);
        else if (byte < ' ' || byte == 0x7f || (byte > 0x7f && !is_utf8))
            thal_text_printf(text, "\\%03o", byte);
        else
            thal_text_append(text, &byte, 1);
    }
    thal_text_add(text, "\"");
}

static void write_braces(thal_pb pb, int depth, thal_text *text)
{
    thal_text_add(text, "{\n");
    size_t start = text->size;
    write_fields(pb, depth + 1, text);
    if (text->size == start && !text->failed)
        text->size--;
    else
        indent(depth, text);
    thal_text_add(text, "}");
}

static void write_value(thal_pb pb, const upb_FieldDef *field, upb_MessageValue value, int depth,
                        thal_text *text)
{
    if (upb_FieldDef_IsSubMessage(field))
        write_braces(thal_reflect_child(pb, field, value), depth, text);
    else if (upb_FieldDef_IsString(field))
        write_string(thal_reflect_view(value), text);
    else
        thal_reflect_write_plain(field, value, text);
}

static void write_name(const upb_FieldDef *field, int depth, thal_text *text)
{
    indent(depth, text);
    thal_text_add(text, upb_FieldDef_Name(field));
    thal_text_add(text, upb_FieldDef_IsSubMessage(field) ? " " : ": ");
}

static void write_single(thal_pb pb, const upb_FieldDef *field, upb_MessageValue value, int depth,
                         thal_text *text)
{
    write_name(field, depth, text);
    write_value(pb, field, value, depth, text);
    thal_text_add(text, "\n");
}

/* Scalars share a line; messages each get a block. */
static void write_list(thal_pb pb, const upb_FieldDef *field, int depth, thal_text *text)
{
    bool blocks = upb_FieldDef_IsSubMessage(field);
    const upb_Array *array = thal_reflect_get(pb, field).array_val;
    write_name(field, depth, text);
    thal_text_add(text, "[");
    for (size_t i = 0; i < upb_Array_Size(array); i++) {
        thal_text_printf(text, "%s%c", i ? "," : "", blocks ? '\n' : ' ');
        indent(blocks ? depth + 1 : 0, text);
        write_value(pb, field, upb_Array_Get(array, i), depth + 1, text);
    }
    thal_text_add(text, blocks ? "\n" : " ");
    indent(blocks ? depth : 0, text);
    thal_text_add(text, "]\n");
}

static void write_map(thal_pb pb, const upb_FieldDef *field, int depth, thal_text *text)
{
    size_t count = thal_reflect_count(pb, field);
    thal_reflect_entry *entries = thal_reflect_sorted_entries(pb, field, count);
    if (!entries) {
        text->failed = true;
        return;
    }
    const upb_FieldDef *key_field = thal_reflect_key_field(field);
    for (size_t i = 0; i < count; i++) {
        upb_MessageValue key = {.str_val = {entries[i].key.data, entries[i].key.size}};
        if (!upb_FieldDef_IsString(key_field))
            key = thal_reflect_from_int(key_field, (int64_t)entries[i].number);
        write_name(field, depth, text);
        thal_text_add(text, "{\n");
        write_single(pb, key_field, key, depth + 1, text);
        write_single(pb, thal_reflect_value_field(field), entries[i].value, depth + 1, text);
        indent(depth, text);
        thal_text_add(text, "}\n");
    }
    free(entries);
}

static void write_fields(thal_pb pb, int depth, thal_text *text)
{
    for (int i = 0; i < upb_MessageDef_FieldCount(pb.type); i++) {
        const upb_FieldDef *field = upb_MessageDef_Field(pb.type, i);
        if (!thal_reflect_has(pb, field))
            continue;
        if (upb_FieldDef_IsMap(field))
            write_map(pb, field, depth, text);
        else if (upb_FieldDef_IsRepeated(field))
            write_list(pb, field, depth, text);
        else
            write_single(pb, field, thal_reflect_get(pb, field), depth, text);
    }
}

void thal_pb_write_text(thal_pb pb, thal_text *out_text)
{
    write_fields(pb, 0, out_text);
}
