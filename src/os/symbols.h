/* Looks up the functions of a library that was opened at run time. */
#ifndef THAL_OS_SYMBOLS_H
#define THAL_OS_SYMBOLS_H

#include <dlfcn.h>
#include <stddef.h>

typedef struct thal_symbol {
    const char *name;
    void **pointer; /* Where its address goes. */
} thal_symbol;

/* One entry of an array, with its comma, so that a list of functions can expand into it. */
#define THAL_SYMBOL(name, function_pointer) {name, (void **)&(function_pointer)},

/* Returns NULL, or the name of the first symbol that the library lacks. */
static inline const char *thal_symbols_bind(void *library, const thal_symbol *symbols, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        *symbols[i].pointer = dlsym(library, symbols[i].name);
        if (!*symbols[i].pointer)
            return symbols[i].name;
    }
    return NULL;
}

#define THAL_SYMBOLS_BIND(library, array)                                                          \
    thal_symbols_bind(library, array, sizeof(array) / sizeof *(array))

#endif
