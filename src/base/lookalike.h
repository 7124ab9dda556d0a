/* What word processors, web pages and CJK input methods put in place of ASCII. */
#ifndef THAL_LOOKALIKE_H
#define THAL_LOOKALIKE_H

#include <stddef.h>

typedef struct thal_lookalike {
    size_t size;      /* Of the character, in bytes. 0 if it is no look-alike. */
    char meant;       /* 0 if it stands for nothing. */
    char advice[104]; /* Names the character and its replacement. */
} thal_lookalike;

/* Looks at the character that `text` starts with. */
thal_lookalike thal_lookalike_at(const char *text, size_t size);

/* The first look-alike anywhere in `text`. */
thal_lookalike thal_lookalike_find(const char *text, size_t size);

#endif
