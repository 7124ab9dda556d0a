#include "base/text.h"

#include "base/checked.h"
#include "base/utf8.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    FIRST_CAPACITY = 512
};

void thal_text_deinit(thal_text *text)
{
    free(text->data);
    *text = (thal_text){0};
}

char *thal_text_reserve_slow(thal_text *text, size_t size)
{
    size_t needed;
    if (!text->failed && thal_size_add(text->size, size, &needed) && needed < PTRDIFF_MAX / 2) {
        size_t capacity = THAL_MAX(THAL_MAX(needed + 1, text->capacity * 2), FIRST_CAPACITY);
        char *data = realloc(text->data, capacity);
        if (data) {
            text->data = data;
            text->capacity = capacity;
            return data + text->size;
        }
    }
    text->failed = true;
    text->capacity = text->size; /* Keeps later appends off the fast path. */
    return NULL;
}

void thal_text_add_u64(thal_text *text, uint64_t value)
{
    char digits[20];
    size_t start = sizeof digits;
    do {
        digits[--start] = (char)('0' + value % 10);
        value /= 10;
    } while (value);
    thal_text_append(text, digits + start, sizeof digits - start);
}

void thal_text_add_i64(thal_text *text, int64_t value)
{
    if (value < 0)
        thal_text_add(text, "-");
    thal_text_add_u64(text, value < 0 ? -(uint64_t)value : (uint64_t)value);
}

void thal_text_vprintf(thal_text *text, const char *format, va_list arguments)
{
    va_list again;
    va_copy(again, arguments);
    int length = vsnprintf(NULL, 0, format, again);
    va_end(again);
    /* Reserving always leaves a spare byte, which takes the NUL. */
    char *end = length > 0 ? thal_text_reserve(text, (size_t)length) : NULL;
    if (end) {
        vsnprintf(end, (size_t)length + 1, format, arguments);
        text->size += (size_t)length;
    }
}

void thal_text_printf(thal_text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    thal_text_vprintf(text, format, arguments);
    va_end(arguments);
}

static void add_escaped(thal_text *text, const char *bytes, size_t size)
{
    size_t plain = 0;
    for (size_t i = 0; i < size; i++) {
        unsigned char byte = (unsigned char)bytes[i];
        if (byte >= ' ' && byte != '"' && byte != '\\')
            continue;
        thal_text_append(text, bytes + plain, i - plain);
        plain = i + 1;
        static const char short_forms[] = "\"\\\b\f\n\r\t";
        const char *form = memchr(short_forms, byte, sizeof short_forms - 1);
        if (form) {
            char escape[] = {'\\', "\"\\bfnrt"[form - short_forms]};
            thal_text_append(text, escape, sizeof escape);
        } else {
            static const char hex[] = "0123456789abcdef";
            char escape[] = {'\\', 'u', '0', '0', hex[byte >> 4], hex[byte & 15]};
            thal_text_append(text, escape, sizeof escape);
        }
    }
    thal_text_append(text, bytes + plain, size - plain);
}

void thal_text_add_json_string(thal_text *text, const char *bytes, size_t size)
{
    thal_text_add(text, "\"");
    for (size_t at = 0; at < size; at++) {
        size_t valid = thal_utf8_valid_prefix(bytes + at, size - at);
        add_escaped(text, bytes + at, valid);
        at += valid;
        if (at < size)
            thal_text_add(text, "\\ufffd");
    }
    thal_text_add(text, "\"");
}

const char *thal_text_string(thal_text *text)
{
    char *end = thal_text_reserve(text, 0);
    if (!end)
        return "";
    *end = '\0';
    return text->data;
}

size_t thal_percent_decode(char *bytes, size_t size, bool *out_is_valid)
{
    size_t kept = 0;
    *out_is_valid = true;
    for (size_t i = 0; i < size; i++) {
        bool has_digits = bytes[i] == '%' && i + 2 < size &&
                          isxdigit((unsigned char)bytes[i + 1]) &&
                          isxdigit((unsigned char)bytes[i + 2]);
        long value = has_digits ? strtol((char[]){bytes[i + 1], bytes[i + 2], '\0'}, NULL, 16) : 0;
        *out_is_valid &= value || bytes[i] != '%';
        bytes[kept++] = (char)(value ? value : bytes[i]);
        i += value ? 2 : 0;
    }
    return kept;
}
