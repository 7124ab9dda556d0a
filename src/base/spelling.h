/* Finds what a user probably meant. Offer each valid name; `best` stays NULL if none is close. */
#ifndef THAL_SPELLING_H
#define THAL_SPELLING_H

#include <stddef.h>

typedef struct thal_spelling {
    const char *typed;
    const char *best;
    size_t distance;
} thal_spelling;

void thal_spelling_offer(thal_spelling *spelling, const char *candidate);

#endif
