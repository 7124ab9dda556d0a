#include "protobuf.h"

bool proto_is_whole(thal_view message)
{
    thal_wire_reader reader = {.rest = message};
    while (thal_wire_next(&reader))
        continue;
    return !reader.malformed;
}

bool proto_next(thal_view *rest, uint32_t number, thal_view *out_value)
{
    for (thal_wire_reader reader = {.rest = *rest}; thal_wire_next(&reader);) {
        if (reader.tag == THAL_WIRE_BYTES(number)) {
            *rest = reader.rest;
            *out_value = reader.bytes;
            return true;
        }
    }
    return false;
}

int proto_bytes_compare(thal_view a, thal_view b)
{
    size_t common = a.size < b.size ? a.size : b.size;
    int order = common ? memcmp(a.data, b.data, common) : 0;
    return order ? order : (a.size > b.size) - (a.size < b.size);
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
    for (thal_wire_reader reader = {.rest = message}; thal_wire_next(&reader);) {
        if (reader.tag == THAL_WIRE_VARINT(number))
            last = reader.value;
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
