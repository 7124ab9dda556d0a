/* Fields by definition instead of by name, for the files of this folder. */
#ifndef THAL_REFLECT_H
#define THAL_REFLECT_H

#include "proto/message.h"

#include <upb/message/array.h>
#include <upb/message/map.h>
#include <upb/reflection/def.h>
#include <upb/reflection/message.h>

const upb_FieldDef *thal_reflect_field(thal_pb pb, const char *name);

static inline const upb_FieldDef *thal_reflect_key_field(const upb_FieldDef *map)
{
    return upb_MessageDef_FindFieldByNumber(upb_FieldDef_MessageSubDef(map), 1);
}

/* What describes each value of the field: the entry's `value` for a map, else the field itself. */
static inline const upb_FieldDef *thal_reflect_value_field(const upb_FieldDef *field)
{
    return upb_FieldDef_IsMap(field)
               ? upb_MessageDef_FindFieldByNumber(upb_FieldDef_MessageSubDef(field), 2)
               : field;
}

static inline thal_view thal_reflect_view(upb_MessageValue value)
{
    return (thal_view){value.str_val.size ? value.str_val.data : "", value.str_val.size};
}

/* One value of a field whose values are messages. */
thal_pb thal_reflect_child(thal_pb pb, const upb_FieldDef *field, upb_MessageValue value);
thal_pb thal_reflect_create(thal_pb_store *store, const upb_MessageDef *type);

bool thal_reflect_has(thal_pb pb, const upb_FieldDef *field);
size_t thal_reflect_count(thal_pb pb, const upb_FieldDef *field);
upb_MessageValue thal_reflect_get(thal_pb pb, const upb_FieldDef *field);

/* Sets a singular field or appends to a list. The value must already live in the store. */
void thal_reflect_add(thal_pb pb, const upb_FieldDef *field, upb_MessageValue value);
void thal_reflect_put(thal_pb pb, const upb_FieldDef *map, upb_MessageValue key,
                      upb_MessageValue value);

/* A NUL-terminated copy in the store. */
upb_MessageValue thal_reflect_string(thal_pb_store *store, const char *bytes, size_t size);

/* Between int64_t and any integer type, bool or enum. */
int64_t thal_reflect_to_int(const upb_FieldDef *field, upb_MessageValue value);
upb_MessageValue thal_reflect_from_int(const upb_FieldDef *field, int64_t value);

/* Appends a number, a bool or an enum's name. */
void thal_reflect_write_plain(const upb_FieldDef *field, upb_MessageValue value, thal_text *text);

/* Of the two keys, the one that the map's type lacks is 0 or empty. */
typedef struct thal_reflect_entry {
    uint64_t number;
    thal_view key;
    upb_MessageValue value;
} thal_reflect_entry;

/* The `count` entries of a map, which is not empty, by key. From malloc; NULL if that fails. */
thal_reflect_entry *thal_reflect_sorted_entries(thal_pb pb, const upb_FieldDef *field,
                                                size_t count);

/* A NULL field stands for the message itself. Line 0 means none. */
void thal_reflect_set_line(thal_pb pb, const upb_FieldDef *field, uint32_t line);
uint32_t thal_reflect_line(thal_pb pb, const upb_FieldDef *field);

#endif
