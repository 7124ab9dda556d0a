#include "base/spelling.h"

#include "base/checked.h"

#include <ctype.h>
#include <string.h>

enum {
    LONGEST_NAME = 96
};

/* Levenshtein distance, ignoring case. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    size_t row[LONGEST_NAME + 1];
    for (size_t j = 0; j <= b_length; j++)
        row[j] = j;
    for (size_t i = 1; i <= a_length; i++) {
        size_t diagonal = row[0];
        row[0] = i;
        for (size_t j = 1; j <= b_length; j++) {
            size_t replaced =
                diagonal + (tolower((unsigned char)a[i - 1]) != tolower((unsigned char)b[j - 1]));
            diagonal = row[j];
            row[j] = THAL_MIN(replaced, THAL_MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[b_length];
}

void thal_spelling_offer(thal_spelling *spelling, const char *candidate)
{
    size_t typed_length = strlen(spelling->typed);
    size_t length = strlen(candidate);
    if (typed_length > LONGEST_NAME || length > LONGEST_NAME)
        return;
    size_t distance = edit_distance(spelling->typed, typed_length, candidate, length);
    bool close = distance <= (THAL_MAX(typed_length, length) + 2) / 3;
    if (close && (!spelling->best || distance < spelling->distance)) {
        spelling->best = candidate;
        spelling->distance = distance;
    }
}
