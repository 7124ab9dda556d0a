/* Deep copies that keep line numbers. No type of the schema contains itself, which bounds the
 * recursion. */
#include "proto/reflect.h"

#include <assert.h>

static upb_MessageValue copy_value(thal_pb to, thal_pb from, const upb_FieldDef *field,
                                   upb_MessageValue value)
{
    if (upb_FieldDef_IsString(field))
        return thal_reflect_string(to.store, value.str_val.data, value.str_val.size);
    if (!upb_FieldDef_IsSubMessage(field))
        return value;
    thal_pb child = thal_reflect_create(to.store, upb_FieldDef_MessageSubDef(field));
    thal_pb_copy(child, thal_reflect_child(from, field, value));
    return (upb_MessageValue){.msg_val = child.message};
}

static void copy_field(thal_pb to, thal_pb from, const upb_FieldDef *field)
{
    if (!to.message)
        return;
    upb_Message_ClearFieldByDef(to.message, field);
    uint32_t line = thal_reflect_line(from, field);
    if (line != thal_reflect_line(to, field))
        thal_reflect_set_line(to, field, line);
    if (!thal_reflect_has(from, field))
        return;

    upb_MessageValue whole = thal_reflect_get(from, field);
    if (upb_FieldDef_IsMap(field)) {
        upb_MessageValue key;
        upb_MessageValue value;
        for (size_t i = kUpb_Map_Begin; upb_Map_Next(whole.map_val, &key, &value, &i);)
            thal_reflect_put(to, field, key,
                             copy_value(to, from, thal_reflect_value_field(field), value));
    } else if (upb_FieldDef_IsRepeated(field)) {
        for (size_t i = 0; i < upb_Array_Size(whole.array_val); i++)
            thal_reflect_add(to, field,
                             copy_value(to, from, field, upb_Array_Get(whole.array_val, i)));
    } else {
        thal_reflect_add(to, field, copy_value(to, from, field, whole));
    }
}

void thal_pb_copy(thal_pb to, thal_pb from)
{
    assert(to.type == from.type);
    thal_reflect_set_line(to, NULL, thal_reflect_line(from, NULL));
    for (int i = 0; i < upb_MessageDef_FieldCount(to.type); i++)
        copy_field(to, from, upb_MessageDef_Field(to.type, i));
}

bool thal_pb_copy_field(thal_pb to, thal_pb from, const char *field)
{
    assert(to.type == from.type);
    const upb_FieldDef *definition = upb_MessageDef_FindByJsonName(to.type, field);
    if (definition)
        copy_field(to, from, definition);
    return definition != NULL;
}
