#include "schedule/sequence/state.h"

#include <stdlib.h>

enum {
    FIRST_BUCKET_COUNT = 16
};

/* Clients choose the ids, so the hash is seeded and every input bit affects every output bit. */
static uint64_t mix(uint64_t value)
{
    value = (value ^ (value >> 32)) * UINT64_C(0x9E3779B97F4A7C15);
    value = (value ^ (value >> 29)) * UINT64_C(0x9E3779B97F4A7C15);
    return value ^ (value >> 32);
}

static thal_sequence **bucket_of(const thal_sequence_table *table, uint64_t id, const char *name)
{
    uint64_t hash = mix(table->seed ^ id);
    for (; name && *name; name++)
        hash = mix(hash ^ (unsigned char)*name);
    return &table->buckets[hash & (table->bucket_count - 1)];
}

static void chain(thal_sequence_table *table, thal_sequence *sequence)
{
    thal_sequence **bucket = bucket_of(table, sequence->id, sequence->name);
    sequence->next_in_bucket = *bucket;
    *bucket = sequence;
}

/* When memory is short, the chains just get longer. */
static void grow(thal_sequence_table *table)
{
    thal_sequence_table old = *table;
    thal_sequence **buckets = calloc(2 * old.bucket_count, sizeof(thal_sequence *));
    if (!buckets)
        return;
    table->buckets = buckets;
    table->bucket_count *= 2;
    for (size_t i = 0; i < old.bucket_count; i++) {
        for (thal_sequence *each = old.buckets[i], *next; each; each = next) {
            next = each->next_in_bucket;
            chain(table, each);
        }
    }
    free(old.buckets);
}

thal_status thal_sequence_table_init(thal_sequence_table *table, uint64_t seed)
{
    *table = (thal_sequence_table){.buckets = calloc(FIRST_BUCKET_COUNT, sizeof(thal_sequence *)),
                                   .bucket_count = FIRST_BUCKET_COUNT,
                                   .seed = mix(seed)};
    return table->buckets ? THAL_OK : thal_fail_memory();
}

void thal_sequence_table_deinit(thal_sequence_table *table)
{
    free(table->buckets);
}

thal_sequence *thal_sequence_table_find(const thal_sequence_table *table,
                                        const thal_request_body *body)
{
    const char *name = body->sequence_name;
    thal_sequence *each = *bucket_of(table, body->sequence_id, name);
    for (; each; each = each->next_in_bucket) {
        bool is_named_alike =
            name && each->name ? strcmp(name, each->name) == 0 : name == each->name;
        if (each->id == body->sequence_id && is_named_alike)
            break;
    }
    return each;
}

void thal_sequence_table_add(thal_sequence_table *table, thal_sequence *sequence)
{
    if (++table->count > table->bucket_count)
        grow(table);
    chain(table, sequence);
}

void thal_sequence_table_remove(thal_sequence_table *table, thal_sequence *sequence)
{
    thal_sequence **place = bucket_of(table, sequence->id, sequence->name);
    while (*place != sequence)
        place = &(*place)->next_in_bucket;
    *place = sequence->next_in_bucket;
    table->count--;
}
