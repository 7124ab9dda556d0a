#include "proto/text_lexer.h"

#include "base/lookalike.h"
#include "base/utf8.h"

#include <upb/lex/unicode.h>

static bool starts_with(const char *at, const char *end, const char *prefix)
{
    size_t size = strlen(prefix);
    return (size_t)(end - at) >= size && memcmp(at, prefix, size) == 0;
}

static bool is_one_of(char c, const char *set)
{
    return c && strchr(set, c);
}

static bool is_letter(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_continuation(char c)
{
    return ((unsigned char)c & 0xC0) == 0x80;
}

unsigned thal_lexer_digit(char c)
{
    if (is_digit(c))
        return (unsigned)(c - '0');
    return is_one_of(c, "abcdefABCDEF") ? (unsigned)((c | 0x20) - 'a' + 10) : 16;
}

thal_status thal_lexer_fail(const thal_lexer *lexer, thal_token token, const char *format, ...)
{
    size_t column = 1;
    for (const char *at = token.text.data; at > lexer->start && at[-1] != '\n'; at--)
        column += !is_continuation(at[-1]);
    va_list arguments;
    va_start(arguments, format);
    thal_status status = thal_fail_v(THAL_INVALID_ARG, format, arguments);
    va_end(arguments);
    return thal_status_prefix(status, "%s:%u:%zu", lexer->file, token.line, column);
}

static thal_status fail_character(const thal_lexer *lexer)
{
    const char *at = lexer->token.text.data;
    if (starts_with(at, lexer->end, "//") || starts_with(at, lexer->end, "/*"))
        return thal_lexer_fail(lexer, lexer->token,
                               "'%.2s' does not start a comment here; start each comment line "
                               "with '#'",
                               at);
    if (starts_with(at, lexer->end, "${"))
        return thal_lexer_fail(lexer, lexer->token,
                               "'${' starts a placeholder of a template that was not filled in; "
                               "write the value in its place");
    thal_lookalike lookalike = thal_lookalike_at(at, (size_t)(lexer->end - at));
    if (lookalike.size)
        return thal_lexer_fail(lexer, lexer->token, "%s", lookalike.advice);
    size_t size = 1;
    while (size < 4 && at + size < lexer->end && is_continuation(at[size]))
        size++;
    const unsigned char *bytes = (const unsigned char *)at;
    if (bytes[0] < ' ' || bytes[0] == 0x7F || thal_utf8_valid_prefix(at, size) != size)
        return thal_lexer_fail(lexer, lexer->token,
                               "the byte 0x%02X is not text; save the file as plain UTF-8",
                               bytes[0]);
    return thal_lexer_fail(lexer, lexer->token,
                           "'%.*s' is not allowed here; put text in quotes, or after '#' to make "
                           "it a comment",
                           (int)size, at);
}

static const char *skip_blanks(const char *at, const char *end, uint32_t *line)
{
    for (bool comment = false; at < end; at++) {
        if (*at == '\n') {
            ++*line;
            comment = false;
        } else if (*at == '#') {
            comment = true;
        } else if (!comment && !is_one_of(*at, " \t\r\v\f")) {
            break;
        }
    }
    return at;
}

static const char *skip_number(const char *at, const char *end)
{
    for (at++; at < end; at++) {
        bool exponent_sign = is_one_of(*at, "+-") && is_one_of(at[-1], "eE");
        if (!is_letter(*at) && !is_digit(*at) && *at != '.' && !exponent_sign)
            break;
    }
    return at;
}

static thal_status scan_string(thal_lexer *lexer)
{
    const char *start = lexer->token.text.data;
    const char *curly = NULL;
    for (const char *at = start + 1; at < lexer->end && *at != '\n'; at++) {
        if (*at == *start) {
            lexer->token.text.size = (size_t)(at + 1 - start);
            return THAL_OK;
        }
        if (starts_with(at, lexer->end, "\u201D") || starts_with(at, lexer->end, "\u2019"))
            curly = at;
        if (*at == '\\' && at + 1 < lexer->end && at[1] != '\n')
            at++;
    }
    if (!curly)
        return thal_lexer_fail(lexer, lexer->token,
                               "this string is not closed; end it with %c on the same line",
                               *start);
    lexer->token.text.data = curly;
    return fail_character(lexer);
}

thal_status thal_lexer_next(thal_lexer *lexer)
{
    thal_token *token = &lexer->token;
    const char *end = lexer->end;
    const char *at = skip_blanks(token->text.data + token->text.size, end, &token->line);
    const char *stop = at;
    token->text = (thal_view){at, 0};
    if (at == end) {
        token->kind = THAL_TOKEN_END;
    } else if (is_letter(*at)) {
        token->kind = THAL_TOKEN_WORD;
        while (stop < end && (is_letter(*stop) || is_digit(*stop)))
            stop++;
    } else if (is_digit(*at) || (*at == '.' && at + 1 < end && is_digit(at[1]))) {
        token->kind = THAL_TOKEN_NUMBER;
        stop = skip_number(at, end);
    } else if (is_one_of(*at, "\"'")) {
        token->kind = THAL_TOKEN_STRING;
        return scan_string(lexer);
    } else if (is_one_of(*at, "{}<>[]:,;-=()")) {
        token->kind = THAL_TOKEN_SYMBOL;
        stop++;
    } else {
        return fail_character(lexer);
    }
    token->text.size = (size_t)(stop - at);
    return THAL_OK;
}

thal_status thal_lexer_init(thal_lexer *lexer, const char *file, const char *text, size_t size)
{
    const char *end = text + size;
    if (starts_with(text, end, "\uFEFF"))
        text += strlen("\uFEFF");
    *lexer = (thal_lexer){file, text, end, {.text = {text, 0}, .line = 1}};
    if (starts_with(text, end, "\xFF\xFE") || starts_with(text, end, "\xFE\xFF") ||
        (end - text >= 2 && !text[0] != !text[1]))
        return thal_lexer_fail(lexer, lexer->token,
                               "the file is encoded as UTF-16; save it as UTF-8, or convert it "
                               "with iconv -f UTF-16 -t UTF-8");
    return thal_lexer_next(lexer);
}

/* Reads between `fewest` and `most` digits. A string's closing quote always stops it. */
static bool read_digits(const char **at, unsigned base, int fewest, int most, uint32_t *out_value)
{
    int count = 0;
    for (*out_value = 0; count < most && thal_lexer_digit(**at) < base; count++)
        *out_value = *out_value * base + thal_lexer_digit(*(*at)++);
    return count >= fewest;
}

static bool read_code_point(const char **at, int digits, thal_text *out_bytes)
{
    uint32_t point;
    if (!read_digits(at, 16, digits, digits, &point))
        return false;
    if (upb_Unicode_IsHigh(point) && (*at)[0] == '\\' && (*at)[1] == 'u') {
        uint32_t low;
        *at += 2;
        if (!read_digits(at, 16, 4, 4, &low) || !upb_Unicode_IsLow(low))
            return false;
        point = upb_Unicode_FromPair(point, low);
    }
    char bytes[4];
    int size = upb_Unicode_ToUTF8(point, bytes);
    thal_text_append(out_bytes, bytes, (size_t)size);
    return size > 0;
}

/* *at is just past a backslash. */
static bool read_escape(const char **at, thal_text *out_bytes)
{
    static const char letters[] = "abfnrtv\\?'\"";
    static const char meanings[] = "\a\b\f\n\r\t\v\\?'\"";
    uint32_t value;
    if (!read_digits(at, 8, 1, 3, &value)) {
        char letter = *(*at)++;
        if (letter == 'u' || letter == 'U')
            return read_code_point(at, letter == 'u' ? 4 : 8, out_bytes);
        if (is_one_of(letter, letters))
            value = (unsigned char)meanings[strchr(letters, letter) - letters];
        else if (!is_one_of(letter, "xX") || !read_digits(at, 16, 1, 2, &value))
            return false;
    }
    unsigned char byte = (unsigned char)value;
    thal_text_append(out_bytes, &byte, 1);
    return true;
}

thal_status thal_lexer_unescape(const thal_lexer *lexer, thal_text *out_bytes)
{
    thal_token token = lexer->token;
    const char *close = token.text.data + token.text.size - 1;
    for (const char *at = token.text.data + 1; at < close;) {
        token.text.data = at++;
        if (*token.text.data != '\\')
            thal_text_append(out_bytes, token.text.data, 1);
        else if (!read_escape(&at, out_bytes))
            return thal_lexer_fail(lexer, token,
                                   "'%.*s' is not a valid escape; write a backslash as '\\\\'",
                                   (int)(at - token.text.data), token.text.data);
    }
    return out_bytes->failed ? thal_fail_memory() : THAL_OK;
}
