#include "os/text_file.h"

#include "os/file.h"

#include <string.h>
#include <upb/lex/unicode.h>

static uint32_t unit_at(const char *bytes, bool is_big_endian)
{
    return (uint32_t)(unsigned char)bytes[!is_big_endian] << 8 |
           (unsigned char)bytes[is_big_endian];
}

/* Not iconv, whose UTF-16 module is missing from small images. `utf8` has room for 3 bytes a
 * unit. Returns how many it filled, or 0 if the text is broken. */
static size_t from_utf16(const char *bytes, size_t size, char *utf8)
{
    bool is_big_endian = bytes[0] == '\xFE';
    size_t filled = 0;
    for (size_t at = 0; at + 2 <= size; at += 2) {
        uint32_t point = unit_at(bytes + at, is_big_endian);
        uint32_t next = at + 4 <= size ? unit_at(bytes + at + 2, is_big_endian) : 0;
        if (upb_Unicode_IsHigh(point) && upb_Unicode_IsLow(next)) {
            point = upb_Unicode_FromPair(point, next);
            at += 2;
        } else if (upb_Unicode_IsHigh(point) || upb_Unicode_IsLow(point)) {
            return 0;
        }
        filled += (size_t)upb_Unicode_ToUTF8(point, utf8 + filled);
    }
    return size % 2 ? 0 : filled;
}

static size_t unify_line_ends(char *text)
{
    size_t kept = 0;
    for (const char *at = text; *at; at++) {
        if (*at != '\r')
            text[kept++] = *at;
        else if (at[1] != '\n')
            text[kept++] = '\n';
    }
    text[kept] = '\0';
    return kept;
}

static thal_status fail_encoding(const char *path)
{
    return thal_fail(THAL_INVALID_ARG,
                     "'%s' is not text, or is UTF-16 that is damaged or has no byte order mark; "
                     "save it as UTF-8",
                     path);
}

thal_status thal_text_file_read(thal_arena *arena, const char *path, size_t limit, char **out_text,
                                size_t *out_size)
{
    char *text;
    size_t size;
    THAL_TRY(thal_file_read(arena, path, limit, &text, &size));
    if (strncmp(text, "\xFF\xFE", 2) == 0 || strncmp(text, "\xFE\xFF", 2) == 0) {
        char *utf8 = THAL_ARENA_NEW(arena, char, size / 2 * 3 + 1);
        if (!utf8)
            return thal_fail_memory();
        size = from_utf16(text, size, utf8);
        if (!size)
            return fail_encoding(path);
        text = utf8;
    }
    if (strlen(text) != size)
        return fail_encoding(path);
    if (strncmp(text, "\uFEFF", strlen("\uFEFF")) == 0)
        text += strlen("\uFEFF");
    *out_size = unify_line_ends(text);
    *out_text = text;
    return THAL_OK;
}
