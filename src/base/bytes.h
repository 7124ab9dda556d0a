/* Two operations on bytes that only some C libraries have. */
#ifndef THAL_BYTES_H
#define THAL_BYTES_H

#include <string.h>

/* Copies, and returns the end of the copy. */
static inline void *thal_bytes_put(void *to, const void *from, size_t size)
{
    return (char *)memcpy(to, from, size) + size;
}

/* NULL if there is none. */
static inline const char *thal_bytes_find_last(const char *bytes, char wanted, size_t size)
{
    while (size) {
        if (bytes[--size] == wanted)
            return bytes + size;
    }
    return NULL;
}

#endif
