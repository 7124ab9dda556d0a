/* Follows a dotted path to a scalar. */
#include "base/checked.h"
#include "proto/reflect.h"

static const char *follow(thal_pb pb, const upb_FieldDef *field, upb_MessageValue value,
                          const char *rest)
{
    if (upb_FieldDef_IsSubMessage(field))
        return *rest ? thal_pb_lookup(thal_reflect_child(pb, field, value), rest + 1) : NULL;
    if (*rest)
        return NULL;
    if (upb_FieldDef_IsString(field))
        return thal_reflect_string(pb.store, value.str_val.data, value.str_val.size).str_val.data;
    thal_text text = {0};
    thal_reflect_write_plain(field, value, &text);
    pb.store->failed |= text.failed;
    const char *result = thal_reflect_string(pb.store, text.data, text.size).str_val.data;
    thal_text_deinit(&text);
    return result;
}

/* A key may itself hold dots, so it may end at any of them. */
static const char *follow_key(thal_pb pb, const upb_FieldDef *field, const char *path)
{
    const upb_Map *map = thal_reflect_get(pb, field).map_val;
    const upb_FieldDef *key_field = thal_reflect_key_field(field);
    for (size_t size = strcspn(path, ".");; size += 1 + strcspn(path + size + 1, ".")) {
        upb_MessageValue key = {.str_val = {path, size}};
        if (!upb_FieldDef_IsString(key_field)) {
            uint64_t number;
            if (!thal_parse_u64(path, size, &number))
                return NULL;
            key = thal_reflect_from_int(key_field, (int64_t)number);
        }
        upb_MessageValue value;
        const char *found = upb_Map_Get(map, key, &value)
                                ? follow(pb, thal_reflect_value_field(field), value, path + size)
                                : NULL;
        if (found || !path[size])
            return found;
    }
}

static const char *key_at(thal_pb pb, const upb_FieldDef *field, uint64_t index)
{
    for (thal_pb_entry entry = {0}; thal_pb_next(pb, upb_FieldDef_Name(field), &entry); index--) {
        if (!index)
            return entry.key.data ? thal_pb_keep(pb, entry.key) : NULL;
    }
    return NULL;
}

const char *thal_pb_lookup(thal_pb pb, const char *path)
{
    size_t size = strcspn(path, ".");
    const upb_FieldDef *field = upb_MessageDef_FindFieldByNameWithSize(pb.type, path, size);
    if (!field || !pb.message)
        return NULL;
    path += size;
    if (!upb_FieldDef_IsRepeated(field))
        return follow(pb, field, thal_reflect_get(pb, field), path);

    size_t count = thal_reflect_count(pb, field);
    if (!count || *path++ != '.')
        return NULL;
    uint64_t index;
    if (upb_FieldDef_IsMap(field))
        return *path == '#' && thal_parse_u64(path + 1, strlen(path + 1), &index)
                   ? key_at(pb, field, index)
                   : follow_key(pb, field, path);
    size = strcspn(path, ".");
    if (!thal_parse_u64(path, size, &index) || index >= count)
        return NULL;
    return follow(pb, field, upb_Array_Get(thal_reflect_get(pb, field).array_val, index),
                  path + size);
}
