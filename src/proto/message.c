#include "proto/reflect.h"

#include "base/checked.h"

#include <assert.h>
#include <upb/wire/decode.h>
#include <upb/wire/encode.h>

/* Decoding needs a memory limit, because two bytes on the wire can become dozens in memory. */
enum {
    MOST_DECODED_MIB = 16
};

static void *allocate(upb_alloc *allocator, void *bytes, size_t old_size, size_t size)
{
    thal_pb_store *store = THAL_CONTAINER(allocator, thal_pb_store, allocator);
    if (size > store->allowance) {
        store->allowance = 0;
        return NULL;
    }
    store->allowance -= size;
    return upb_grealloc(bytes, old_size, size);
}

/* The form that later releases of upb ask for. */
static void *allocate_exactly(upb_alloc *allocator, void *block, size_t old_size, size_t size,
                              size_t *out_size)
{
    if (out_size)
        *out_size = size;
    return allocate(allocator, block, old_size, size);
}

void thal_pb_store_init(thal_pb_store *store, const thal_schema *schema)
{
    upb_alloc_func *function = _Generic(store->allocator.func,
        void *(*)(upb_alloc *, void *, size_t, size_t): allocate,
        default: allocate_exactly);
    *store = (thal_pb_store){.allocator = {function}, .allowance = SIZE_MAX, .schema = schema};
    store->arena = upb_Arena_Init(NULL, 0, &store->allocator);
    store->failed = !store->arena;
}

void thal_pb_store_deinit(thal_pb_store *store)
{
    if (store->arena)
        upb_Arena_Free(store->arena);
    *store = (thal_pb_store){0};
}

thal_pb thal_pb_create(thal_pb_store *store, const char *type)
{
    const upb_MessageDef *definition =
        upb_DefPool_FindMessageByName(thal_schema_pool(store->schema), type);
    assert(definition);
    return thal_reflect_create(store, definition);
}

thal_status thal_pb_decode(thal_pb pb, const void *bytes, size_t size, bool alias)
{
    if (!pb.message)
        return thal_fail_memory();
    pb.store->allowance = ((size_t)MOST_DECODED_MIB << 20) + (alias ? 0 : size);
    upb_DecodeStatus result =
        upb_Decode(size ? bytes : "", size, pb.message, upb_MessageDef_MiniTable(pb.type), NULL,
                   alias ? kUpb_DecodeOption_AliasString : 0, pb.store->arena);
    bool too_large = pb.store->allowance == 0;
    pb.store->allowance = SIZE_MAX;
    if (result == kUpb_DecodeStatus_Ok)
        return THAL_OK;
    if (too_large)
        return thal_fail(THAL_INVALID_ARG,
                         "the %s has so many fields that they take more than %d MiB; send fewer",
                         upb_MessageDef_FullName(pb.type), MOST_DECODED_MIB);
    if (result == kUpb_DecodeStatus_OutOfMemory)
        return thal_fail_memory();
    return thal_fail(THAL_INVALID_ARG, "the message is not a valid %s: %s",
                     upb_MessageDef_FullName(pb.type), upb_DecodeStatus_String(result));
}

thal_status thal_pb_encode(thal_pb pb, thal_view *out_bytes)
{
    char *bytes = NULL;
    size_t size = 0;
    *out_bytes = (thal_view){"", 0};
    if (pb.store->failed)
        return thal_fail_memory();
    if (pb.message &&
        upb_Encode(pb.message, upb_MessageDef_MiniTable(pb.type), kUpb_EncodeOption_Deterministic,
                   pb.store->arena, &bytes, &size) != kUpb_EncodeStatus_Ok)
        return thal_fail_memory();
    if (size)
        *out_bytes = (thal_view){bytes, size};
    return THAL_OK;
}

static const upb_FieldDef *singular(thal_pb pb, const char *name)
{
    const upb_FieldDef *field = thal_reflect_field(pb, name);
    assert(!upb_FieldDef_IsRepeated(field));
    return field;
}

static const upb_FieldDef *list(thal_pb pb, const char *name)
{
    const upb_FieldDef *field = thal_reflect_field(pb, name);
    assert(upb_FieldDef_IsRepeated(field) && !upb_FieldDef_IsMap(field));
    return field;
}

static upb_MessageValue item(thal_pb pb, const upb_FieldDef *field, size_t index)
{
    assert(index < thal_reflect_count(pb, field));
    return upb_Array_Get(thal_reflect_get(pb, field).array_val, index);
}

static bool is_float(const upb_FieldDef *field)
{
    upb_CType type = upb_FieldDef_CType(field);
    assert(type == kUpb_CType_Float || type == kUpb_CType_Double);
    return type == kUpb_CType_Float;
}

static double to_double(const upb_FieldDef *field, upb_MessageValue value)
{
    return is_float(field) ? value.float_val : value.double_val;
}

static thal_view to_view(const upb_FieldDef *field, upb_MessageValue value)
{
    assert(upb_FieldDef_IsString(field));
    return thal_reflect_view(value);
}

const char *thal_pb_keep(thal_pb pb, thal_view view)
{
    return view.size ? thal_reflect_string(pb.store, view.data, view.size).str_val.data : "";
}

static void add_bytes(thal_pb pb, const upb_FieldDef *field, const char *value, size_t size)
{
    assert(upb_FieldDef_IsString(field));
    thal_reflect_add(pb, field, thal_reflect_string(pb.store, value, size));
}

static void add_string(thal_pb pb, const upb_FieldDef *field, const char *value)
{
    add_bytes(pb, field, value, strlen(value));
}

static thal_pb add_child(thal_pb pb, const upb_FieldDef *field)
{
    assert(upb_FieldDef_IsSubMessage(field));
    thal_pb child = thal_reflect_create(pb.store, upb_FieldDef_MessageSubDef(field));
    thal_reflect_add(pb, field, (upb_MessageValue){.msg_val = child.message});
    return child;
}

bool thal_pb_has(thal_pb pb, const char *field)
{
    return thal_reflect_has(pb, thal_reflect_field(pb, field));
}

int64_t thal_pb_int(thal_pb pb, const char *field)
{
    const upb_FieldDef *definition = singular(pb, field);
    return thal_reflect_to_int(definition, thal_reflect_get(pb, definition));
}

double thal_pb_double(thal_pb pb, const char *field)
{
    const upb_FieldDef *definition = singular(pb, field);
    return to_double(definition, thal_reflect_get(pb, definition));
}

thal_view thal_pb_view(thal_pb pb, const char *field)
{
    const upb_FieldDef *definition = singular(pb, field);
    return to_view(definition, thal_reflect_get(pb, definition));
}

const char *thal_pb_string(thal_pb pb, const char *field)
{
    return thal_pb_keep(pb, thal_pb_view(pb, field));
}

thal_pb thal_pb_child(thal_pb pb, const char *field)
{
    const upb_FieldDef *definition = singular(pb, field);
    return thal_reflect_child(pb, definition, thal_reflect_get(pb, definition));
}

void thal_pb_clear(thal_pb pb, const char *field)
{
    const upb_FieldDef *definition = thal_reflect_field(pb, field);
    if (pb.message)
        upb_Message_ClearFieldByDef(pb.message, definition);
}

void thal_pb_set_int(thal_pb pb, const char *field, int64_t value)
{
    const upb_FieldDef *definition = singular(pb, field);
    thal_reflect_add(pb, definition, thal_reflect_from_int(definition, value));
}

void thal_pb_set_string(thal_pb pb, const char *field, const char *value)
{
    add_string(pb, singular(pb, field), value);
}

void thal_pb_set_bytes(thal_pb pb, const char *field, const char *bytes, size_t size)
{
    add_bytes(pb, singular(pb, field), bytes, size);
}

thal_pb thal_pb_mutable(thal_pb pb, const char *field)
{
    thal_pb child = thal_pb_child(pb, field);
    return child.message ? child : add_child(pb, singular(pb, field));
}

size_t thal_pb_count(thal_pb pb, const char *field)
{
    return thal_reflect_count(pb, thal_reflect_field(pb, field));
}

int64_t thal_pb_int_at(thal_pb pb, const char *field, size_t index)
{
    const upb_FieldDef *definition = list(pb, field);
    return thal_reflect_to_int(definition, item(pb, definition, index));
}

double thal_pb_double_at(thal_pb pb, const char *field, size_t index)
{
    const upb_FieldDef *definition = list(pb, field);
    return to_double(definition, item(pb, definition, index));
}

thal_view thal_pb_view_at(thal_pb pb, const char *field, size_t index)
{
    const upb_FieldDef *definition = list(pb, field);
    return to_view(definition, item(pb, definition, index));
}

const char *thal_pb_string_at(thal_pb pb, const char *field, size_t index)
{
    return thal_pb_keep(pb, thal_pb_view_at(pb, field, index));
}

thal_pb thal_pb_child_at(thal_pb pb, const char *field, size_t index)
{
    const upb_FieldDef *definition = list(pb, field);
    return thal_reflect_child(pb, definition, item(pb, definition, index));
}

void thal_pb_add_int(thal_pb pb, const char *field, int64_t value)
{
    const upb_FieldDef *definition = list(pb, field);
    thal_reflect_add(pb, definition, thal_reflect_from_int(definition, value));
}

void thal_pb_add_string(thal_pb pb, const char *field, const char *value)
{
    add_string(pb, list(pb, field), value);
}

thal_pb thal_pb_add_child(thal_pb pb, const char *field)
{
    return add_child(pb, list(pb, field));
}

bool thal_pb_next(thal_pb pb, const char *field, thal_pb_entry *entry)
{
    const upb_FieldDef *definition = thal_reflect_field(pb, field);
    assert(upb_FieldDef_IsMap(definition));
    const upb_Map *map = thal_reflect_get(pb, definition).map_val;
    size_t iterator = entry->position + kUpb_Map_Begin;
    upb_MessageValue key;
    upb_MessageValue value;
    if (!map || !upb_Map_Next(map, &key, &value, &iterator))
        return false;

    *entry =
        (thal_pb_entry){.position = iterator - kUpb_Map_Begin, .key = {"", 0}, .value = {"", 0}};
    const upb_FieldDef *key_field = thal_reflect_key_field(definition);
    if (upb_FieldDef_IsString(key_field))
        entry->key = thal_reflect_view(key);
    else
        entry->int_key = thal_reflect_to_int(key_field, key);
    const upb_FieldDef *value_field = thal_reflect_value_field(definition);
    if (upb_FieldDef_IsSubMessage(value_field))
        entry->child = thal_reflect_child(pb, definition, value);
    else
        entry->value = to_view(value_field, value);
    return true;
}

thal_pb thal_pb_find(thal_pb pb, const char *field, const char *key)
{
    const upb_FieldDef *definition = thal_reflect_field(pb, field);
    assert(upb_FieldDef_IsMap(definition));
    assert(upb_FieldDef_IsString(thal_reflect_key_field(definition)));
    const upb_Map *map = thal_reflect_get(pb, definition).map_val;
    upb_MessageValue value;
    if (!map || !upb_Map_Get(map, (upb_MessageValue){.str_val = {key, strlen(key)}}, &value))
        value.msg_val = NULL;
    return thal_reflect_child(pb, definition, value);
}

thal_pb thal_pb_put(thal_pb pb, const char *field, const char *key)
{
    thal_pb child = thal_pb_find(pb, field, key);
    if (child.message)
        return child;
    child = thal_reflect_create(pb.store, child.type);
    thal_reflect_put(pb, thal_reflect_field(pb, field),
                     (upb_MessageValue){.str_val = {key, strlen(key)}},
                     (upb_MessageValue){.msg_val = child.message});
    return child;
}

uint32_t thal_pb_line(thal_pb pb, const char *field)
{
    uint32_t line = field ? thal_reflect_line(pb, thal_reflect_field(pb, field)) : 0;
    return line ? line : thal_reflect_line(pb, NULL);
}
