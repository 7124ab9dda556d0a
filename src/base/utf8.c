#include "base/utf8.h"

#include <utf8_range.h>

size_t thal_utf8_valid_prefix(const char *text, size_t size)
{
    return utf8_range_ValidPrefix(text, size);
}

void thal_utf8_repair(char *text, size_t size)
{
    for (size_t at = 0; at < size; at++) {
        at += thal_utf8_valid_prefix(text + at, size - at);
        if (at < size)
            text[at] = '?';
    }
}
