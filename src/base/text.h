/* Bytes that grow at the end. A zeroed text is empty. When memory runs short `failed` is set and
 * later appends do nothing, so a writer checks once, when it is done. */
#ifndef THAL_TEXT_H
#define THAL_TEXT_H

#include "thalassa/types.h"

#include <stdarg.h>
#include <string.h>

typedef struct thal_text {
    char *data; /* From malloc. Not NUL-terminated until thal_text_string is called. */
    size_t size;
    size_t capacity;
    bool failed;
} thal_text;

void thal_text_deinit(thal_text *text);

char *thal_text_reserve_slow(thal_text *text, size_t size);

/* Room for `size` more bytes, or NULL. The caller adds what it wrote to text->size. */
static inline char *thal_text_reserve(thal_text *text, size_t size)
{
    if (size < text->capacity - text->size)
        return text->data + text->size;
    return thal_text_reserve_slow(text, size);
}

static inline void thal_text_append(thal_text *text, const void *bytes, size_t size)
{
    char *end = size ? thal_text_reserve(text, size) : NULL;
    if (end) {
        memcpy(end, bytes, size);
        text->size += size;
    }
}

static inline void thal_text_add(thal_text *text, const char *string)
{
    thal_text_append(text, string, strlen(string));
}

void thal_text_add_u64(thal_text *text, uint64_t value);
void thal_text_add_i64(thal_text *text, int64_t value);
void thal_text_printf(thal_text *text, const char *format, ...) THAL_PRINTF(2, 3);
void thal_text_vprintf(thal_text *text, const char *format, va_list arguments) THAL_PRINTF(2, 0);

/* Adds `bytes` as a quoted JSON string. Bytes that are not UTF-8 become U+FFFD. */
void thal_text_add_json_string(thal_text *text, const char *bytes, size_t size);

/* The text as a C string, valid until it next changes; "" if it has failed. */
const char *thal_text_string(thal_text *text);

/* Replaces each %XX in place, and returns the new size. *out_is_valid says whether every percent
 * sign began an escape other than %00; the others stay as they are. */
size_t thal_percent_decode(char *bytes, size_t size, bool *out_is_valid);

#endif
