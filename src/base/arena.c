#include "base/arena.h"

#include "base/checked.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    ALIGNMENT = alignof(max_align_t),
    SMALLEST_BLOCK = 960,
    LARGEST_BLOCK = 64 << 10,
    FIRST_CAPACITY = 2,
};

struct thal_arena_block {
    struct thal_arena_block *next;
    max_align_t bytes[];
};

void thal_arena_init(thal_arena *arena, void *storage, size_t size)
{
    size_t skip = THAL_MIN(size, -(uintptr_t)storage % ALIGNMENT);
    *arena = (thal_arena){.next = (char *)storage + skip, .end = (char *)storage + size};
}

void thal_arena_deinit(thal_arena *arena)
{
    for (struct thal_arena_block *block = arena->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    *arena = (thal_arena){0};
}

static void *add_block(thal_arena *arena, size_t capacity)
{
    struct thal_arena_block *block = malloc(sizeof *block + capacity);
    if (!block)
        return NULL;
    block->next = arena->blocks;
    arena->blocks = block;
    arena->size += capacity;
    return block->bytes;
}

static void *take(thal_arena *arena, size_t size)
{
    if (size > PTRDIFF_MAX / 2)
        return NULL;
#ifdef THAL_EXACT_ARENAS /* For fuzzing: ASan sees an overrun only at the end of a heap block. */
    return add_block(arena, size);
#endif
    size = (THAL_MAX(size, 1) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (size > (uintptr_t)arena->end - (uintptr_t)arena->next) {
        size_t usual = THAL_MIN(THAL_MAX(arena->size, SMALLEST_BLOCK), LARGEST_BLOCK);
        size_t capacity = THAL_MAX(size, usual);
        char *block = add_block(arena, capacity);
        if (!block || size >= usual)
            return block;
        arena->next = block;
        arena->end = arena->next + capacity;
    }
    void *bytes = arena->next;
    arena->next += size;
    return bytes;
}

void *thal_arena_alloc(thal_arena *arena, size_t count, size_t size)
{
    void *bytes = thal_size_mul(count, size, &size) ? take(arena, size) : NULL;
    return bytes ? memset(bytes, 0, size) : NULL;
}

void *thal_arena_copy(thal_arena *arena, const void *bytes, size_t size)
{
    char *copy = size < SIZE_MAX ? take(arena, size + 1) : NULL;
    if (!copy)
        return NULL;
    if (size)
        memcpy(copy, bytes, size);
    copy[size] = '\0';
    return copy;
}

char *thal_arena_string(thal_arena *arena, const char *string)
{
    return thal_arena_copy(arena, string, strlen(string));
}

char *thal_arena_printf(thal_arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = length < 0 ? NULL : take(arena, (size_t)length + 1);
    if (text) {
        va_start(arguments, format);
        vsnprintf(text, (size_t)length + 1, format, arguments);
        va_end(arguments);
    }
    return text;
}

void *thal_arena_grow(thal_arena *arena, void *items, size_t count, size_t size)
{
    bool full = count == 0 || (count >= FIRST_CAPACITY && (count & (count - 1)) == 0);
    if (!full)
        return items;
    void *larger = thal_arena_alloc(arena, THAL_MAX(count * 2, FIRST_CAPACITY), size);
    if (larger && count)
        memcpy(larger, items, count * size);
    return larger;
}
