/* Messages as JSON. upb reads it; the writer is ours because Triton's differs from protobuf's. */
#include "base/checked.h"
#include "base/number.h"
#include "proto/reflect.h"
#include "json/syntax.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <upb/json/decode.h>

/* Triton turns protobuf's quoted 64-bit integers back into numbers, but misses these. */
static bool is_quoted_integer(const upb_FieldDef *field)
{
    static const char *const names[] = {
        "inference.ModelSequenceBatching.InitialState.dims",
        "inference.ModelOptimizationPolicy.Cuda.GraphSpec.Shape.dim",
        "inference.ModelInstanceGroup.SecondaryDevice.device_id",
    };
    for (size_t i = 0; i < THAL_COUNT(names); i++) {
        if (strcmp(upb_FieldDef_FullName(field), names[i]) == 0)
            return true;
    }
    return false;
}

static bool needs_quotes(const upb_FieldDef *field, upb_MessageValue value)
{
    switch (upb_FieldDef_CType(field)) {
    case kUpb_CType_Enum:
        return upb_EnumDef_FindValueByNumber(upb_FieldDef_EnumSubDef(field), value.int32_val);
    case kUpb_CType_Float:
        return !isfinite(value.float_val);
    case kUpb_CType_Double:
        return !isfinite(value.double_val);
    case kUpb_CType_Int64:
        return is_quoted_integer(field);
    default:
        return false;
    }
}

void thal_reflect_write_plain(const upb_FieldDef *field, upb_MessageValue value, thal_text *text)
{
    upb_CType type = upb_FieldDef_CType(field);
    const upb_EnumValueDef *named =
        type == kUpb_CType_Enum
            ? upb_EnumDef_FindValueByNumber(upb_FieldDef_EnumSubDef(field), value.int32_val)
            : NULL;
    if (named)
        thal_text_add(text, upb_EnumValueDef_Name(named));
    else if (type == kUpb_CType_Bool)
        thal_text_add(text, value.bool_val ? "true" : "false");
    else if (type == kUpb_CType_Float)
        thal_text_add_float(text, value.float_val);
    else if (type == kUpb_CType_Double)
        thal_text_add_double(text, value.double_val);
    else if (type == kUpb_CType_UInt64)
        thal_text_add_u64(text, value.uint64_val);
    else
        thal_text_add_i64(text, thal_reflect_to_int(field, value));
}

static void write_value(thal_pb pb, const upb_FieldDef *field, upb_MessageValue value,
                        thal_text *text)
{
    /* Only tensor data and uploads are `bytes`, and neither is ever printed. */
    assert(upb_FieldDef_CType(field) != kUpb_CType_Bytes);
    if (upb_FieldDef_IsSubMessage(field)) {
        thal_pb_write_json(thal_reflect_child(pb, field, value), text);
    } else if (upb_FieldDef_IsString(field)) {
        thal_view view = thal_reflect_view(value);
        thal_text_add_json_string(text, view.data, view.size);
    } else {
        const char *quote = needs_quotes(field, value) ? "\"" : "";
        thal_text_add(text, quote);
        thal_reflect_write_plain(field, value, text);
        thal_text_add(text, quote);
    }
}

static int compare_entries(const void *left, const void *right)
{
    const thal_reflect_entry *a = left;
    const thal_reflect_entry *b = right;
    if (a->number != b->number)
        return a->number < b->number ? -1 : 1;
    int order = memcmp(a->key.data, b->key.data, THAL_MIN(a->key.size, b->key.size));
    return order ? order : (a->key.size > b->key.size) - (a->key.size < b->key.size);
}

thal_reflect_entry *thal_reflect_sorted_entries(thal_pb pb, const upb_FieldDef *field, size_t count)
{
    thal_reflect_entry *entries = calloc(count, sizeof *entries);
    if (!entries)
        return NULL;
    const upb_FieldDef *key_field = thal_reflect_key_field(field);
    bool named = upb_FieldDef_IsString(key_field);
    const upb_Map *map = thal_reflect_get(pb, field).map_val;
    size_t iterator = kUpb_Map_Begin;
    upb_MessageValue key;
    for (size_t i = 0; i < count && upb_Map_Next(map, &key, &entries[i].value, &iterator); i++) {
        entries[i].number = named ? 0 : (uint64_t)thal_reflect_to_int(key_field, key);
        entries[i].key = named ? thal_reflect_view(key) : (thal_view){"", 0};
    }
    qsort(entries, count, sizeof *entries, compare_entries);
    return entries;
}

static void write_entries(thal_pb pb, const upb_FieldDef *field, size_t count, thal_text *text)
{
    thal_reflect_entry *entries = thal_reflect_sorted_entries(pb, field, count);
    if (!entries) {
        text->failed = true;
        return;
    }
    bool named = upb_FieldDef_IsString(thal_reflect_key_field(field));
    for (size_t i = 0; i < count; i++) {
        thal_text_add(text, i ? "," : "");
        if (named)
            thal_text_add_json_string(text, entries[i].key.data, entries[i].key.size);
        else
            thal_text_printf(text, "\"%ju\"", (uintmax_t)entries[i].number);
        thal_text_add(text, ":");
        write_value(pb, thal_reflect_value_field(field), entries[i].value, text);
    }
    free(entries);
}

static void write_field(thal_pb pb, const upb_FieldDef *field, thal_text *text)
{
    upb_MessageValue value = thal_reflect_get(pb, field);
    if (!upb_FieldDef_IsRepeated(field)) {
        write_value(pb, field, value, text);
        return;
    }
    size_t count = thal_reflect_count(pb, field);
    if (upb_FieldDef_IsMap(field)) {
        thal_text_add(text, "{");
        if (count)
            write_entries(pb, field, count, text);
        thal_text_add(text, "}");
        return;
    }
    thal_text_add(text, "[");
    for (size_t i = 0; i < count; i++) {
        thal_text_add(text, i ? "," : "");
        write_value(pb, field, upb_Array_Get(value.array_val, i), text);
    }
    thal_text_add(text, "]");
}

void thal_pb_write_json(thal_pb pb, thal_text *out_text)
{
    const char *separator = "\"";
    thal_text_add(out_text, "{");
    for (int i = 0; i < upb_MessageDef_FieldCount(pb.type); i++) {
        const upb_FieldDef *field = upb_MessageDef_Field(pb.type, i);
        if (upb_FieldDef_HasPresence(field) && !thal_reflect_has(pb, field))
            continue;
        thal_text_add(out_text, separator);
        thal_text_add(out_text, upb_FieldDef_Name(field));
        thal_text_add(out_text, "\":");
        write_field(pb, field, out_text);
        separator = ",\"";
    }
    thal_text_add(out_text, "}");
}

static thal_status read_json(thal_pb pb, const char *json, size_t size, int options)
{
    if (!pb.message)
        return thal_fail_memory();
    upb_Status error;
    upb_Status_Clear(&error);
    if (upb_JsonDecode(json, size, pb.message, pb.type, thal_schema_pool(pb.store->schema), options,
                       pb.store->arena, &error))
        /* upb lets through strings that are not Unicode, which no gRPC client could read back. */
        return size ? thal_json_check_syntax(json, size) : THAL_OK;
    return thal_fail(THAL_INVALID_ARG, "the JSON is not a valid %s: %s",
                     upb_MessageDef_Name(pb.type), upb_Status_ErrorMessage(&error));
}

thal_status thal_pb_read_json(thal_pb pb, const char *json, size_t size)
{
    return read_json(pb, json, size, 0);
}

thal_status thal_pb_read_known_json(thal_pb pb, const char *json, size_t size)
{
    return read_json(pb, json, size, upb_JsonDecode_IgnoreUnknown);
}
