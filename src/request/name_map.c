#include "request/name_map.h"

#include "base/checked.h"
#include "base/hash.h"

enum {
    FIRST_CAPACITY = 16
};

typedef struct thal_name_map_slot {
    const char *name; /* NULL if the slot is free. */
    void *value;
} slot;

/* The name's slot, or the free one where it belongs. A map is at most half full. */
static slot *find(const thal_name_map *map, thal_view name)
{
    uint64_t hash = thal_hash(THAL_HASH_START, name.data, name.size);
    for (size_t i = (size_t)(hash ^ hash >> 32);; i++) {
        slot *each = &map->slots[i & (map->capacity - 1)];
        if (!each->name || thal_view_is(name, each->name))
            return each;
    }
}

static bool grow(thal_name_map *map, thal_arena *arena)
{
    size_t capacity = THAL_MAX(2 * map->capacity, FIRST_CAPACITY);
    thal_name_map larger = {THAL_ARENA_NEW(arena, slot, capacity), capacity, map->count};
    if (!larger.slots)
        return false;
    for (size_t i = 0; i < map->capacity; i++) {
        if (map->slots[i].name)
            *find(&larger, thal_view_of(map->slots[i].name)) = map->slots[i];
    }
    *map = larger;
    return true;
}

void *thal_name_map_get(const thal_name_map *map, thal_view name)
{
    return map->count ? find(map, name)->value : NULL;
}

bool thal_name_map_put(thal_name_map *map, thal_arena *arena, const char *name, void *value)
{
    if (2 * map->count >= map->capacity && !grow(map, arena))
        return false;
    slot *place = find(map, thal_view_of(name));
    map->count += !place->name;
    *place = (slot){name, value};
    return true;
}
