#include "proto/reflect.h"

#include <assert.h>

const upb_FieldDef *thal_reflect_field(thal_pb pb, const char *name)
{
    const upb_FieldDef *field = upb_MessageDef_FindFieldByName(pb.type, name);
    assert(field);
    return field;
}

thal_pb thal_reflect_child(thal_pb pb, const upb_FieldDef *field, upb_MessageValue value)
{
    const upb_MessageDef *type = upb_FieldDef_MessageSubDef(thal_reflect_value_field(field));
    assert(type);
    return (thal_pb){(upb_Message *)value.msg_val, type, pb.store};
}

thal_pb thal_reflect_create(thal_pb_store *store, const upb_MessageDef *type)
{
    upb_Message *message =
        store->arena ? upb_Message_New(upb_MessageDef_MiniTable(type), store->arena) : NULL;
    store->failed |= !message;
    return (thal_pb){message, type, store};
}

upb_MessageValue thal_reflect_get(thal_pb pb, const upb_FieldDef *field)
{
    /* Every default of proto3 is all zero bits, and a string is the widest member. */
    return pb.message ? upb_Message_GetFieldByDef(pb.message, field)
                      : (upb_MessageValue){.str_val = {NULL, 0}};
}

size_t thal_reflect_count(thal_pb pb, const upb_FieldDef *field)
{
    assert(upb_FieldDef_IsRepeated(field));
    upb_MessageValue value = thal_reflect_get(pb, field);
    if (upb_FieldDef_IsMap(field))
        return value.map_val ? upb_Map_Size(value.map_val) : 0;
    return value.array_val ? upb_Array_Size(value.array_val) : 0;
}

bool thal_reflect_has(thal_pb pb, const upb_FieldDef *field)
{
    if (!pb.message)
        return false;
    if (upb_FieldDef_IsRepeated(field))
        return thal_reflect_count(pb, field) > 0;
    if (upb_FieldDef_HasPresence(field))
        return upb_Message_HasFieldByDef(pb.message, field);
    upb_MessageValue value = thal_reflect_get(pb, field);
    switch (upb_FieldDef_CType(field)) {
    case kUpb_CType_String:
    case kUpb_CType_Bytes:
        return value.str_val.size > 0;
    case kUpb_CType_Float:
        return value.float_val != 0;
    case kUpb_CType_Double:
        return value.double_val != 0;
    default:
        return thal_reflect_to_int(field, value) != 0;
    }
}

/* Only a shortage of memory may leave a writer with an absent message. */
static bool is_writable(thal_pb pb)
{
    assert(pb.message || pb.store->failed);
    return !pb.store->failed;
}

void thal_reflect_add(thal_pb pb, const upb_FieldDef *field, upb_MessageValue value)
{
    if (!is_writable(pb))
        return;
    upb_Arena *arena = pb.store->arena;
    if (upb_FieldDef_IsRepeated(field)) {
        upb_Array *array = upb_Message_Mutable(pb.message, field, arena).array;
        pb.store->failed = !array || !upb_Array_Append(array, value, arena);
    } else {
        pb.store->failed = !upb_Message_SetFieldByDef(pb.message, field, value, arena);
    }
}

void thal_reflect_put(thal_pb pb, const upb_FieldDef *map, upb_MessageValue key,
                      upb_MessageValue value)
{
    assert(upb_FieldDef_IsMap(map));
    if (!is_writable(pb))
        return;
    upb_Map *entries = upb_Message_Mutable(pb.message, map, pb.store->arena).map;
    pb.store->failed = !entries || !upb_Map_Set(entries, key, value, pb.store->arena);
}

upb_MessageValue thal_reflect_string(thal_pb_store *store, const char *bytes, size_t size)
{
    char *copy = store->arena ? upb_Arena_Malloc(store->arena, size + 1) : NULL;
    if (!copy) {
        store->failed = true;
        return (upb_MessageValue){.str_val = {"", 0}};
    }
    if (size)
        memcpy(copy, bytes, size);
    copy[size] = '\0';
    return (upb_MessageValue){.str_val = {copy, size}};
}

int64_t thal_reflect_to_int(const upb_FieldDef *field, upb_MessageValue value)
{
    upb_CType type = upb_FieldDef_CType(field);
    if (type == kUpb_CType_Bool)
        return value.bool_val;
    if (type == kUpb_CType_Int32 || type == kUpb_CType_Enum)
        return value.int32_val;
    if (type == kUpb_CType_UInt32)
        return value.uint32_val;
    assert(type == kUpb_CType_Int64 || type == kUpb_CType_UInt64);
    return value.int64_val;
}

upb_MessageValue thal_reflect_from_int(const upb_FieldDef *field, int64_t value)
{
    upb_CType type = upb_FieldDef_CType(field);
    if (type == kUpb_CType_Bool)
        return (upb_MessageValue){.bool_val = value != 0};
    if (type == kUpb_CType_Int32 || type == kUpb_CType_Enum || type == kUpb_CType_UInt32)
        return (upb_MessageValue){.uint32_val = (uint32_t)value};
    assert(type == kUpb_CType_Int64 || type == kUpb_CType_UInt64);
    return (upb_MessageValue){.int64_val = value};
}

/* The key of store->lines is the two addresses. */
static upb_MessageValue line_key(const void *const addresses[2])
{
    return (upb_MessageValue){.str_val = {(const char *)addresses, 2 * sizeof *addresses}};
}

void thal_reflect_set_line(thal_pb pb, const upb_FieldDef *field, uint32_t line)
{
    thal_pb_store *store = pb.store;
    if (store->failed || (!line && !store->lines))
        return;
    if (!store->lines)
        store->lines = upb_Map_New(store->arena, kUpb_CType_Bytes, kUpb_CType_UInt32);
    const void *addresses[] = {pb.message, field};
    upb_MessageValue value = {.uint32_val = line};
    store->failed =
        !store->lines || !upb_Map_Set(store->lines, line_key(addresses), value, store->arena);
}

uint32_t thal_reflect_line(thal_pb pb, const upb_FieldDef *field)
{
    const void *addresses[] = {pb.message, field};
    upb_MessageValue value;
    bool found = pb.store->lines && upb_Map_Get(pb.store->lines, line_key(addresses), &value);
    return found ? value.uint32_val : 0;
}
