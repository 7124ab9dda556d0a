/* Many small allocations that are freed together. Not thread-safe. A zeroed arena is empty. */
#ifndef THAL_ARENA_H
#define THAL_ARENA_H

#include "thalassa/types.h"

typedef struct thal_arena {
    char *next;
    char *end;
    struct thal_arena_block *blocks;
    size_t size; /* Bytes taken from the heap so far. */
} thal_arena;

/* Starts with `storage`, which is borrowed, before touching the heap. */
void thal_arena_init(thal_arena *arena, void *storage, size_t size);
void thal_arena_deinit(thal_arena *arena);

/* Zeroed and aligned for any type. All of these return NULL on overflow or when memory is short. */
void *thal_arena_alloc(thal_arena *arena, size_t count, size_t size);
#define THAL_ARENA_NEW(arena, type, count) ((type *)thal_arena_alloc(arena, count, sizeof(type)))

/* Copies `size` bytes and adds a NUL. */
void *thal_arena_copy(thal_arena *arena, const void *bytes, size_t size);
char *thal_arena_string(thal_arena *arena, const char *string);
char *thal_arena_printf(thal_arena *arena, const char *format, ...) THAL_PRINTF(2, 3);

/* Returns an array with room for item `count`: `items`, or a larger copy. `items` must have come
 * from this function as it counted up from 0, because its capacity is implied by `count`. */
void *thal_arena_grow(thal_arena *arena, void *items, size_t count, size_t size);

#endif
