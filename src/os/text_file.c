#include "os/text_file.h"

#include "os/file.h"

#include <string.h>

/* The C library's. In a conda prefix <iconv.h> is GNU libiconv's, which we would have to ship. */
void *iconv_open(const char *to, const char *from);
size_t iconv(void *converter, char **in, size_t *in_left, char **out, size_t *out_left);
int iconv_close(void *converter);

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

/* iconv takes the byte order from the mark, and drops it. */
static thal_status convert_utf16(thal_arena *arena, const char *path, char **text, size_t *size)
{
    size_t room = *size / 2 * 3;
    char *utf8 = THAL_ARENA_NEW(arena, char, room + 1);
    if (!utf8)
        return thal_fail_memory();
    void *converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return thal_fail(THAL_UNSUPPORTED,
                         "'%s' is UTF-16, which this system's iconv cannot read; save it as UTF-8",
                         path);
    char *end = utf8;
    size_t result = iconv(converter, text, size, &end, &room);
    iconv_close(converter);
    *text = utf8;
    *size = (size_t)(end - utf8);
    return result == (size_t)-1 ? fail_encoding(path) : THAL_OK;
}

thal_status thal_text_file_read(thal_arena *arena, const char *path, size_t limit, char **out_text,
                                size_t *out_size)
{
    char *text;
    size_t size;
    THAL_TRY(thal_file_read(arena, path, limit, &text, &size));
    if (strncmp(text, "\xFF\xFE", 2) == 0 || strncmp(text, "\xFE\xFF", 2) == 0)
        THAL_TRY(convert_utf16(arena, path, &text, &size));
    if (strlen(text) != size)
        return fail_encoding(path);
    if (strncmp(text, "\uFEFF", strlen("\uFEFF")) == 0)
        text += strlen("\uFEFF");
    *out_size = unify_line_ends(text);
    *out_text = text;
    return THAL_OK;
}
