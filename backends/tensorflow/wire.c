#include "wire.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

enum {
    VARINT = 0,
    FIXED64 = 1,
    DELIMITED = 2,
    FIXED32 = 5,
};

typedef struct field {
    uint64_t number;
    uint64_t integer;
    tf_bytes bytes; /* Absent unless the field is delimited. */
} field;

tf_bytes tf_bytes_of(const char *text)
{
    return (tf_bytes){text, strlen(text)};
}

int tf_bytes_compare(tf_bytes a, tf_bytes b)
{
    size_t common = a.size < b.size ? a.size : b.size;
    int order = common ? memcmp(a.data, b.data, common) : 0;
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

bool tf_bytes_are(tf_bytes bytes, const char *text)
{
    return tf_bytes_compare(bytes, tf_bytes_of(text)) == 0;
}

static bool skip(tf_bytes *rest, uint64_t size)
{
    if (size > rest->size)
        return false;
    rest->data += size;
    rest->size -= size;
    return true;
}

static bool read_varint(tf_bytes *rest, uint64_t *out_value)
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

static bool read_field(tf_bytes *rest, field *out)
{
    uint64_t tag;
    uint64_t size;
    if (!read_varint(rest, &tag) || tag >> 3 == 0)
        return false;
    *out = (field){.number = tag >> 3};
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
        out->bytes = (tf_bytes){rest->data, size};
        return skip(rest, size);
    default:
        return false;
    }
}

bool tf_wire_is_whole(tf_bytes message)
{
    for (field each; message.size;) {
        if (!read_field(&message, &each))
            return false;
    }
    return true;
}

bool tf_wire_next(tf_bytes *rest, uint32_t number, tf_bytes *out_value)
{
    for (field each; read_field(rest, &each);) {
        if (each.number == number && each.bytes.data) {
            *out_value = each.bytes;
            return true;
        }
    }
    return false;
}

tf_bytes tf_wire_bytes(tf_bytes message, uint32_t number)
{
    tf_bytes last = {0};
    TF_WIRE_EACH (each, message, number)
        last = each;
    return last;
}

uint64_t tf_wire_integer(tf_bytes message, uint32_t number)
{
    uint64_t last = 0;
    for (field each; read_field(&message, &each);) {
        if (each.number == number)
            last = each.integer;
    }
    return last;
}

size_t tf_wire_count(tf_bytes message, uint32_t number)
{
    size_t count = 0;
    TF_WIRE_EACH (each, message, number)
        count++;
    return count;
}

tf_bytes tf_wire_lookup(tf_bytes message, uint32_t number, const char *key)
{
    TF_WIRE_EACH (entry, message, number) {
        if (tf_bytes_are(tf_wire_bytes(entry, TF_MAP_KEY), key))
            return tf_wire_bytes(entry, TF_MAP_VALUE);
    }
    return (tf_bytes){0};
}

static void put(tf_writer *writer, const void *data, size_t size)
{
    assert(size <= sizeof writer->data - writer->size);
    memcpy(writer->data + writer->size, data, size);
    writer->size += size;
}

static void put_varint(tf_writer *writer, uint64_t value)
{
    do {
        uint8_t byte = (uint8_t)((value & 0x7f) | (value > 0x7f ? 0x80 : 0));
        put(writer, &byte, 1);
        value >>= 7;
    } while (value);
}

void tf_wire_put_integer(tf_writer *writer, uint32_t number, uint64_t value)
{
    put_varint(writer, number << 3 | VARINT);
    put_varint(writer, value);
}

void tf_wire_put_double(tf_writer *writer, uint32_t number, double value)
{
    put_varint(writer, number << 3 | FIXED64);
    put(writer, &value, sizeof value);
}

void tf_wire_put_bytes(tf_writer *writer, uint32_t number, const char *data, size_t size)
{
    put_varint(writer, number << 3 | DELIMITED);
    put_varint(writer, size);
    put(writer, data, size);
}

void tf_names_add(tf_names *names, tf_bytes name)
{
    size_t used = strlen(names->text);
    size_t room = sizeof names->text - used;
    if ((size_t)snprintf(names->text + used, room, "%s'%.*s'", used ? ", " : "", TF_SHOW(name)) >=
        room)
        memcpy(names->text + sizeof names->text - sizeof "...", "...", sizeof "...");
}
