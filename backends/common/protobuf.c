#include "protobuf.h"

#include <string.h>

enum {
    VARINT = 0,
    FIXED64 = 1,
    DELIMITED = 2,
    FIXED32 = 5,
};

int proto_bytes_compare(thal_view a, thal_view b)
{
    size_t common = a.size < b.size ? a.size : b.size;
    int order = common ? memcmp(a.data, b.data, common) : 0;
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

static bool skip(thal_view *rest, uint64_t size)
{
    if (size > rest->size)
        return false;
    rest->data += size;
    rest->size -= size;
    return true;
}

static bool read_varint(thal_view *rest, uint64_t *out_value)
{
    *out_value = 0;
    for (unsigned shift = 0; shift < 64 && rest->size; shift += 7) {
        uint8_t byte = (uint8_t)*rest->data;
        skip(rest, 1);
        *out_value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

static bool read_field(thal_view *rest, proto_field *out)
{
    uint64_t tag;
    uint64_t size;
    if (!read_varint(rest, &tag) || tag >> 3 == 0)
        return false;
    *out = (proto_field){.number = tag >> 3};
    switch (tag & 7) {
    case VARINT:
        return read_varint(rest, &out->integer);
    case FIXED64:
        return skip(rest, sizeof(uint64_t));
    case FIXED32:
        return skip(rest, sizeof(uint32_t));
    case DELIMITED:
        if (!read_varint(rest, &size))
            return false;
        out->bytes = (thal_view){rest->data, size};
        return skip(rest, size);
    default:
        return false;
    }
}

bool proto_take(thal_view *rest, proto_field *out_field)
{
    thal_view before = *rest;
    if (!rest->data || !read_field(rest, out_field))
        return false;
    out_field->encoding = (thal_view){before.data, before.size - rest->size};
    return true;
}

bool proto_is_whole(thal_view message)
{
    for (proto_field each; message.size;) {
        if (!proto_take(&message, &each))
            return false;
    }
    return true;
}

bool proto_next(thal_view *rest, uint32_t number, thal_view *out_value)
{
    for (proto_field each; proto_take(rest, &each);) {
        if (each.number == number && each.bytes.data) {
            *out_value = each.bytes;
            return true;
        }
    }
    return false;
}

thal_view proto_find(thal_view message, uint32_t number)
{
    thal_view last = {0};
    PROTO_EACH (each, message, number)
        last = each;
    return last;
}

uint64_t proto_integer(thal_view message, uint32_t number)
{
    uint64_t last = 0;
    for (proto_field each; proto_take(&message, &each);) {
        if (each.number == number)
            last = each.integer;
    }
    return last;
}

size_t proto_count(thal_view message, uint32_t number)
{
    size_t count = 0;
    PROTO_EACH (each, message, number)
        count++;
    return count;
}

thal_view proto_lookup(thal_view message, uint32_t number, const char *key)
{
    PROTO_EACH (entry, message, number) {
        if (thal_view_is(proto_find(entry, PROTO_MAP_KEY), key))
            return proto_find(entry, PROTO_MAP_VALUE);
    }
    return (thal_view){0};
}

static void put_varint(thal_text *writer, uint64_t value)
{
    do {
        uint8_t byte = (uint8_t)((value & 0x7f) | (value > 0x7f ? 0x80 : 0));
        thal_text_append(writer, &byte, 1);
        value >>= 7;
    } while (value);
}

void proto_put_integer(thal_text *writer, uint32_t number, uint64_t value)
{
    put_varint(writer, number << 3 | VARINT);
    put_varint(writer, value);
}

void proto_put_double(thal_text *writer, uint32_t number, double value)
{
    put_varint(writer, number << 3 | FIXED64);
    thal_text_append(writer, &value, sizeof value);
}

void proto_put_bytes(thal_text *writer, uint32_t number, const char *data, size_t size)
{
    put_varint(writer, number << 3 | DELIMITED);
    put_varint(writer, size);
    thal_text_append(writer, data, size);
}

void proto_put_message(thal_text *writer, uint32_t number, thal_text *message)
{
    proto_put_bytes(writer, number, message->data, message->size);
    writer->failed |= message->failed;
    thal_text_deinit(message);
    *message = (thal_text){0};
}
