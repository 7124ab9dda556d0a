/* A hash table from names to pointers, in an arena. A zeroed map is empty. It is for the names in
 * configs and repositories: its hash is no defence against names that a client chooses. */
#ifndef THAL_REQUEST_NAME_MAP_H
#define THAL_REQUEST_NAME_MAP_H

#include "base/arena.h"
#include "base/view.h"

typedef struct thal_name_map {
    struct thal_name_map_slot *slots;
    size_t capacity; /* 0, or a power of two. */
    size_t count;
} thal_name_map;

/* NULL if the map does not have the name. */
void *thal_name_map_get(const thal_name_map *map, thal_view name);

/* Adds or replaces. `name` is borrowed, and `value` is not NULL. False when memory is short. */
bool thal_name_map_put(thal_name_map *map, thal_arena *arena, const char *name, void *value);

#endif
