/* This imitates libstdc++'s unordered_map, which inserts a name in front of the others in its
 * bucket, or in front of all if that bucket is empty. */
#include "config/name_order.h"

#include "base/checked.h"

#include <string.h>

/* The table's sizes as it grows. Names past the last size get some fixed order. */
static const size_t bucket_counts[] = {13, 29, 59, 127, 257, 541, 1109, 2357};

static uint64_t little_endian(const char *bytes, size_t size)
{
    uint64_t value = 0;
    while (size--)
        value = value << 8 | (uint8_t)bytes[size];
    return value;
}

static uint64_t fold(uint64_t value)
{
    return value ^ value >> 47;
}

/* MurmurHash64A, with libstdc++'s seed. */
static uint64_t hash_name(const char *name)
{
    const uint64_t factor = 0xc6a4a7935bd1e995;
    size_t size = strlen(name);
    uint64_t hash = 0xc70f6907 ^ size * factor;
    for (; size >= 8; name += 8, size -= 8)
        hash = (hash ^ fold(little_endian(name, 8) * factor) * factor) * factor;
    if (size)
        hash = (hash ^ little_endian(name, size)) * factor;
    return fold(fold(hash) * factor);
}

/* Moves items[count] to its place among those before it. */
static void enter(thal_named *items, size_t count, size_t bucket_count)
{
    thal_named item = items[count];
    size_t place = 0;
    while (items[place].hash % bucket_count != item.hash % bucket_count)
        place++;
    if (place == count)
        place = 0;
    memmove(items + place + 1, items + place, (count - place) * sizeof *items);
    items[place] = item;
}

void thal_name_order(thal_named *items, size_t count)
{
    size_t growth = 0;
    for (size_t entered = 0; entered < count; entered++) {
        if (entered == bucket_counts[growth] && growth + 1 < THAL_COUNT(bucket_counts)) {
            growth++;
            for (size_t i = 0; i < entered; i++)
                enter(items, i, bucket_counts[growth]);
        }
        items[entered].hash = hash_name(items[entered].name);
        enter(items, entered, bucket_counts[growth]);
    }
}
