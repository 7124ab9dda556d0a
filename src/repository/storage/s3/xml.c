#include "repository/storage/s3/s3.h"

#include "base/checked.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    MAX_TEXT_BYTES = 16 << 10
};

static const char *find(const char *start, const char *end, const char *text)
{
    return memmem(start, (size_t)(end - start), text, strlen(text));
}

bool thal_s3_xml_next(thal_s3_xml *rest, const char *name, thal_s3_xml *out_content)
{
    char opening[40], closing[40];
    snprintf(opening, sizeof opening, "<%s", name);
    snprintf(closing, sizeof closing, "</%s>", name);
    const char *at = rest->start;
    do { /* <Key is also how <KeyCount> begins. */
        if (!(at = find(at, rest->end, opening)))
            return false;
        at += strlen(opening);
    } while (at < rest->end && !strchr("/> \t\r\n", *at));
    if (!(at = find(at, rest->end, ">")))
        return false;
    bool is_empty = at++ [-1] == '/';
    const char *end = is_empty ? at : find(at, rest->end, closing);
    if (!end)
        return false;
    *out_content = (thal_s3_xml){at, end};
    rest->start = is_empty ? end : end + strlen(closing);
    return true;
}

/* The code point that "&name;" stands for, or 0. */
static unsigned long entity_value(const char *name)
{
    static const char *const names[] = {"amp", "lt", "gt", "quot", "apos"};
    for (size_t i = 0; i < THAL_COUNT(names); i++) {
        if (strcmp(name, names[i]) == 0)
            return (unsigned char)"&<>\"'"[i];
    }
    if (name[0] != '#')
        return 0;
    char *end;
    unsigned long value =
        name[1] == 'x' ? strtoul(name + 2, &end, 16) : strtoul(name + 1, &end, 10);
    return *end || value > 0x10FFFF ? 0 : value;
}

static char *put_utf8(char *to, unsigned long point)
{
    static const unsigned char first[] = {0x00, 0xC0, 0xE0, 0xF0};
    unsigned more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    *to++ = (char)(first[more] | point >> 6 * more);
    while (more--)
        *to++ = (char)(0x80 | (point >> 6 * more & 0x3F));
    return to;
}

/* In place: no entity is shorter than what it stands for. */
static bool decode(char *text)
{
    char *to = text;
    while (*text) {
        if (*text != '&') {
            *to++ = *text++;
            continue;
        }
        text++;
        const char *name = strsep(&text, ";");
        unsigned long point = text ? entity_value(name) : 0;
        if (!point)
            return false;
        to = put_utf8(to, point);
    }
    *to = '\0';
    return true;
}

char *thal_s3_xml_text(thal_arena *arena, thal_s3_xml parent, const char *name)
{
    thal_s3_xml content;
    if (!thal_s3_xml_next(&parent, name, &content))
        return thal_arena_string(arena, "");
    size_t size = (size_t)(content.end - content.start);
    char *text = size <= MAX_TEXT_BYTES ? thal_arena_copy(arena, content.start, size) : NULL;
    return text && strcspn(text, "<") == size && decode(text) ? text : NULL;
}
