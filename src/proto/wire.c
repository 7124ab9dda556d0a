#include "proto/wire.h"

#include "base/utf8.h"

enum {
    LONGEST_VARINT = 10,
};

static bool take_field(thal_wire_reader *reader)
{
    thal_view *rest = &reader->rest;
    uint64_t tag;
    if (!thal_wire_take_varint(rest, &tag) || tag > UINT32_MAX || tag >> 3 == 0)
        return false;
    reader->tag = (uint32_t)tag;
    const char *start = rest->data;
    uint64_t size;
    switch (tag & 7) {
    case THAL_WIRE_VARINT(0):
        if (!thal_wire_take_varint(rest, &reader->value))
            return false;
        reader->bytes = (thal_view){start, (size_t)(rest->data - start)};
        return true;
    case THAL_WIRE_FIXED64(0):
        size = 8;
        break;
    case THAL_WIRE_FIXED32(0):
        size = 4;
        break;
    case THAL_WIRE_BYTES(0):
        if (!thal_wire_take_varint(rest, &size))
            return false;
        break;
    default: /* Groups, which proto3 does not have. */
        return false;
    }
    if (size > rest->size)
        return false;
    reader->bytes = (thal_view){rest->data, size};
    rest->data += size;
    rest->size -= size;
    return true;
}

bool thal_wire_next(thal_wire_reader *reader)
{
    if (reader->malformed || !reader->rest.size)
        return false;
    reader->malformed = !take_field(reader);
    return !reader->malformed;
}

thal_view thal_wire_find(thal_view message, uint32_t number)
{
    thal_view found = {"", 0};
    for (thal_wire_reader reader = {.rest = message}; thal_wire_next(&reader);) {
        if (reader.tag == THAL_WIRE_BYTES(number))
            found = reader.bytes;
    }
    return found;
}

size_t thal_wire_varint_size(uint64_t value)
{
    size_t size = 1;
    while (value >>= 7)
        size++;
    return size;
}

static size_t put_varint(char *bytes, uint64_t value)
{
    size_t size = 0;
    for (; value >= 0x80; value >>= 7)
        bytes[size++] = (char)(value | 0x80);
    bytes[size++] = (char)value;
    return size;
}

void thal_wire_add_varint(thal_text *text, uint64_t value)
{
    char *end = thal_text_reserve(text, LONGEST_VARINT);
    if (end)
        text->size += put_varint(end, value);
}

void thal_wire_add_integer(thal_text *text, uint32_t number, uint64_t value)
{
    thal_wire_add_varint(text, THAL_WIRE_VARINT(number));
    thal_wire_add_varint(text, value);
}

void thal_wire_add_bytes(thal_text *text, uint32_t number, const void *bytes, size_t size)
{
    thal_wire_add_varint(text, THAL_WIRE_BYTES(number));
    thal_wire_add_varint(text, size);
    thal_text_append(text, bytes, size);
}

void thal_wire_add_string(thal_text *text, uint32_t number, const char *string)
{
    if (*string)
        thal_wire_add_bytes(text, number, string, strlen(string));
}

void thal_wire_add_utf8(thal_text *text, uint32_t number, const char *string)
{
    size_t size = strlen(string);
    thal_wire_add_bytes(text, number, string, size);
    if (!text->failed)
        thal_utf8_repair(text->data + text->size - size, size);
}

size_t thal_wire_begin(thal_text *text, uint32_t number)
{
    /* One byte is kept for the length, which is usually enough. */
    thal_wire_add_bytes(text, number, NULL, 0);
    return text->size;
}

void thal_wire_end(thal_text *text, size_t start, size_t extra)
{
    size_t size = text->size - start;
    size_t shift = thal_wire_varint_size(size + extra) - 1;
    if (!thal_text_reserve(text, shift))
        return;
    if (shift)
        memmove(text->data + start + shift, text->data + start, size);
    put_varint(text->data + start - 1, size + extra);
    text->size += shift;
}
