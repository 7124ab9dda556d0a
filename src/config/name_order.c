/* This imitates libstdc++'s unordered_map, which inserts a name in front of the others in its
 * bucket, or in front of all if that bucket is empty. */
#include "config/name_order.h"

#include "base/checked.h"

#include <string.h>

#define END UINT32_MAX

enum {
    MOST_BUCKETS = 2357,
};

/* The table's sizes as it grows. Names past the last size get some fixed order. */
static const size_t bucket_counts[] = {13, 29, 59, 127, 257, 541, 1109, MOST_BUCKETS};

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

/* The items form one list, in which those of a bucket are neighbours. */
typedef struct table {
    thal_named *items;
    uint32_t first;
    size_t bucket_count;
    uint32_t *buckets[MOST_BUCKETS]; /* The link that leads to a bucket's first item, or NULL. */
} table;

static void clear(table *self, size_t bucket_count)
{
    self->first = END;
    self->bucket_count = bucket_count;
    for (size_t i = 0; i < bucket_count; i++)
        self->buckets[i] = NULL;
}

static void enter(table *self, uint32_t number)
{
    thal_named *item = &self->items[number];
    uint32_t **bucket = &self->buckets[item->hash % self->bucket_count];
    if (!*bucket) {
        if (self->first != END)
            self->buckets[self->items[self->first].hash % self->bucket_count] = &item->next;
        *bucket = &self->first;
    }
    item->next = **bucket;
    **bucket = number;
}

static void grow(table *self, size_t bucket_count)
{
    uint32_t number = self->first;
    clear(self, bucket_count);
    for (uint32_t next; number != END; number = next) {
        next = self->items[number].next;
        enter(self, number);
    }
}

void thal_name_order(thal_named *items, size_t count)
{
    table self;
    self.items = items;
    clear(&self, bucket_counts[0]);
    size_t growth = 0;
    for (uint32_t entered = 0; entered < count; entered++) {
        if (entered == bucket_counts[growth] && growth + 1 < THAL_COUNT(bucket_counts))
            grow(&self, bucket_counts[++growth]);
        items[entered].hash = hash_name(items[entered].name);
        enter(&self, entered);
    }
    for (uint32_t number = self.first, place = 0; number != END; number = items[number].next)
        items[number].place = place++;
    for (size_t i = 0; i < count; i++) {
        while (items[i].place != i) {
            thal_named moved = items[items[i].place];
            items[items[i].place] = items[i];
            items[i] = moved;
        }
    }
}
