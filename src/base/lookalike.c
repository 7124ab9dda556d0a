#include "base/lookalike.h"

#include "base/checked.h"
#include "base/utf8.h"

#include <stdio.h>

typedef struct family {
    unsigned first;
    unsigned last;
    char meant;
    const char *name;
} family;

static const family families[] = {
    {0x00A0, 0x00A0, ' ', "a no-break space"},
    {0x2002, 0x200A, ' ', "a typeset space"},
    {0x200B, 0x200D, 0, "a zero-width space"},
    {0x200E, 0x200F, 0, "an invisible direction mark"},
    {0x2010, 0x2015, '-', "a dash"},
    {0x2018, 0x201F, '"', "a curly quote"},
    {0x202A, 0x202E, 0, "an invisible direction mark"},
    {0x202F, 0x202F, ' ', "a no-break space"},
    {0x2060, 0x2060, 0, "a zero-width space"},
    {0x2212, 0x2212, '-', "a typeset minus"},
    {0x3000, 0x3000, ' ', "a full-width space"},
    {0x3001, 0x3001, ',', "a full-width comma"},
    {0x3002, 0x3002, '.', "a full-width full stop"},
    {0x300C, 0x300D, '"', "a corner bracket"},
    {0x3010, 0x3010, '[', "a full-width bracket"},
    {0x3011, 0x3011, ']', "a full-width bracket"},
    {0xFEFF, 0xFEFF, 0, "a byte order mark"},
};

static family find_family(unsigned point)
{
    if (point >= 0xFF01 && point <= 0xFF5E) /* These repeat ASCII from '!' to '~'. */
        return (family){point, point, (char)(point - 0xFF01 + '!'), "a full-width character"};
    for (size_t i = 0; i < THAL_COUNT(families); i++) {
        if (point >= families[i].first && point <= families[i].last)
            return families[i];
    }
    return (family){0};
}

thal_lookalike thal_lookalike_at(const char *text, size_t size)
{
    thal_lookalike found = {0};
    const unsigned char *bytes = (const unsigned char *)text;
    size_t length = size && bytes[0] >> 5 == 0x6 ? 2 : size && bytes[0] >> 4 == 0xE ? 3 : 0;
    if (!length || length > size || thal_utf8_valid_prefix(text, length) != length)
        return found;
    unsigned point = bytes[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++)
        point = point << 6 | (bytes[i] & 0x3FU);
    family kind = find_family(point);
    if (!kind.name)
        return found;

    char ascii[] = "the ASCII '?'";
    ascii[sizeof ascii - 3] = kind.meant;
    const char *fix = !kind.meant         ? "nothing"
                      : kind.meant == ' ' ? "an ordinary space"
                      : kind.meant == '"' ? "a straight quote (\")"
                                          : ascii;
    snprintf(found.advice, sizeof found.advice, "'%.*s' is %s; replace it with %s", (int)length,
             text, kind.name, fix);
    found.size = length;
    found.meant = kind.meant;
    return found;
}

thal_lookalike thal_lookalike_find(const char *text, size_t size)
{
    thal_lookalike found = {0};
    for (size_t at = 0; at < size && !found.size; at++)
        found = thal_lookalike_at(text + at, size - at);
    return found;
}
