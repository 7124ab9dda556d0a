#include "json/syntax.h"

#include "base/checked.h"
#include "base/lookalike.h"
#include "base/utf8.h"
#include "json/cursor.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Each scan_* moves past one piece of JSON and returns NULL, or stops at a fault and names it. */
typedef struct scanner {
    const char *at;
    const char *end;
    const char *string; /* The opening quote of the last string. */
} scanner;

enum {
    END = -1,
    EXCERPT_SIZE = 24,
    LONGEST_EXPONENT = 19, /* That simdjson reads. */
};

static int peek(const scanner *s)
{
    return s->at < s->end ? (unsigned char)*s->at : END;
}

static bool take(scanner *s, const char *word)
{
    size_t size = strlen(word);
    if (size > (size_t)(s->end - s->at) || memcmp(s->at, word, size) != 0)
        return false;
    s->at += size;
    return true;
}

static int skip_space(scanner *s)
{
    while (peek(s) == ' ' || peek(s) == '\t' || peek(s) == '\r' || peek(s) == '\n')
        s->at++;
    return peek(s);
}

static size_t skip_digits(scanner *s)
{
    const char *start = s->at;
    while (isdigit(peek(s)))
        s->at++;
    return (size_t)(s->at - start);
}

/* What people write in place of JSON, else `expected`. */
static const char *unexpected(const scanner *s, const char *expected)
{
    static const struct {
        const char *start;
        const char *fault;
    } habits[] = {
        {"'{", "the shell has kept these single quotes, as Windows's cmd does; put the JSON in a "
               "file, and send that: curl -d @FILE"},
        {"'", "strings and keys take double quotes, not single ones"},
        {"@", "this looks like the name of a file; send its contents, as curl -d @FILE does"},
        {"\\\"", "this quote is escaped outside a string; remove the backslash"},
        {"//", "JSON has no comments; remove this one"},
        {"/*", "JSON has no comments; remove this one"},
        {"```", "this is the fence of a Markdown block; remove it, and the one at the end"},
        {"True", "write true in lower case"},
        {"False", "write false in lower case"},
        {"None", "write null in place of None"},
        {"nan", "write NaN"},
        {"inf", "write Infinity"},
        {"-inf", "write -Infinity"},
        {"...", "the array has been abbreviated; write out every element"},
        {"\u2026", "the array has been abbreviated; write out every element"},
    };
    if (peek(s) == END)
        return "the text ends too early; a closing bracket or brace may be missing";
    for (size_t i = 0; i < THAL_COUNT(habits); i++) {
        scanner ahead = *s;
        if (take(&ahead, habits[i].start))
            return habits[i].fault;
    }
    return expected;
}

/* The code unit of a \uXXXX escape, or -1. */
static long take_code_unit(scanner *s)
{
    char digits[5] = {0};
    if (!take(s, "\\u"))
        return -1;
    for (size_t i = 0; i < 4; i++) {
        if (!isxdigit(peek(s)))
            return -1;
        digits[i] = *s->at++;
    }
    return strtol(digits, NULL, 16);
}

static const char *scan_escape(scanner *s)
{
    if (s->end - s->at > 1 && s->at[1] && strchr("\"\\/bfnrt", s->at[1])) {
        s->at += 2;
        return NULL;
    }
    scanner ahead = *s;
    long unit = take_code_unit(&ahead);
    if (unit < 0)
        return "this is not a valid escape; write a backslash as \\\\";
    if (unit >> 10 == 0xdc00 >> 10 ||
        (unit >> 10 == 0xd800 >> 10 && take_code_unit(&ahead) >> 10 != 0xdc00 >> 10))
        return "this escape is half of a surrogate pair; send the whole character";
    *s = ahead;
    return NULL;
}

static const char *scan_string(scanner *s)
{
    const char *start = s->string = s->at++;
    while (peek(s) != '"') {
        const char *fault = NULL;
        if (peek(s) == END) {
            s->at = start;
            return "this string has no closing quote";
        }
        if (peek(s) < ' ')
            return "a string holds a control character; escape it, as in \\n";
        if (peek(s) != '\\')
            s->at++;
        else if ((fault = scan_escape(s)))
            return fault;
    }
    size_t valid = thal_utf8_valid_prefix(start, (size_t)(s->at - start));
    if (start + valid < s->at) {
        s->at = start + valid;
        return "this byte is not UTF-8; convert the text, or send such bytes as binary data";
    }
    s->at++;
    return NULL;
}

static bool is_too_large(const char *number, size_t size)
{
    char *copy = strndup(number, size);
    bool too_large = copy && isinf(strtod(copy, NULL));
    free(copy);
    return too_large;
}

static const char *scan_number(scanner *s)
{
    scanner ahead = *s;
    take(&ahead, "-");
    bool leading_zero = peek(&ahead) == '0';
    size_t digits = skip_digits(&ahead);
    if (digits == 0 || (take(&ahead, ".") && !skip_digits(&ahead)))
        return unexpected(s, "a number needs digits on both sides of its point, as in 0.5 or 1.0");
    if (leading_zero && digits > 1)
        return "a number must not start with a zero";
    bool exponent = take(&ahead, "e") || take(&ahead, "E");
    bool shrinks = exponent && !take(&ahead, "+") && take(&ahead, "-");
    size_t exponent_digits = exponent ? skip_digits(&ahead) : 1;
    if (!exponent_digits)
        return "the exponent of this number has no digits";
    if (exponent_digits > LONGEST_EXPONENT)
        return "the exponent of this number has too many digits; three are enough for FP64";
    if (((exponent && !shrinks) || digits > 308) && is_too_large(s->at, (size_t)(ahead.at - s->at)))
        return "this number is too large for FP64; write Infinity if that is meant";
    *s = ahead;
    return NULL;
}

static const char *scan_key(scanner *s)
{
    if (skip_space(s) != '"')
        return unexpected(s, "expected a key in double quotes; if a shell removes them, put the "
                             "JSON in a file, and send that: curl -d @FILE");
    const char *fault = scan_string(s);
    if (fault)
        return fault;
    skip_space(s);
    return take(s, ":") ? NULL : unexpected(s, "expected ':' after the key");
}

static const char *scan_value(scanner *s, size_t depth);

static const char *scan_items(scanner *s, size_t depth)
{
    if (depth == THAL_JSON_CURSOR_DEPTH)
        return "arrays and objects are nested too deeply; stay under 100 levels";
    bool is_object = *s->at++ == '{';
    int closer = is_object ? '}' : ']';
    while (skip_space(s) != closer) {
        const char *fault = is_object ? scan_key(s) : NULL;
        if (fault || (fault = scan_value(s, depth + 1)))
            return fault;
        if (skip_space(s) == closer)
            break;
        const char *comma = s->at;
        if (!take(s, ","))
            return unexpected(s, is_object ? "expected ',' or '}'" : "expected ',' or ']'");
        if (skip_space(s) == closer) {
            s->at = comma;
            return "JSON allows no trailing comma; remove it";
        }
    }
    s->at++;
    return NULL;
}

static const char *scan_value(scanner *s, size_t depth)
{
    static const char *const words[] = {"true", "false", "null", "NaN", "Infinity", "-Infinity"};
    int first = skip_space(s);
    if (first == '{' || first == '[')
        return scan_items(s, depth);
    if (first == '"')
        return scan_string(s);
    for (size_t i = 0; !isdigit(first) && i < THAL_COUNT(words); i++) {
        if (first == words[i][0] && take(s, words[i]))
            return NULL;
    }
    if (first == '-' || first == '.' || isdigit(first))
        return scan_number(s);
    return unexpected(s, "expected a value; strings take double quotes");
}

/* A curly quote that was meant to end a string lets it run on, to the next straight quote or the
 * end of the line. Returns that curly quote, if it explains the fault at s->at. */
static const char *find_curly_ending(const scanner *s)
{
    if (!s->string)
        return NULL;
    bool is_unclosed = s->at == s->string || peek(s) == '\n' || peek(s) == '\r';
    if (!is_unclosed && (s->at[-1] != '"' || peek(s) == END || strchr(":,]}", peek(s))))
        return NULL;
    scanner ahead = {.at = s->string + 1, .end = s->end};
    while (peek(&ahead) >= ' ' && peek(&ahead) != '"') {
        const char *start = ahead.at;
        if (!take(&ahead, "\u201D") && !take(&ahead, "\u201C"))
            ahead.at++;
        else if (peek(&ahead) < ' ' || strchr(":,]}", peek(&ahead)))
            return start;
    }
    return NULL;
}

static thal_status report(const char *text, scanner *s, const char *fault)
{
    const char *curly = find_curly_ending(s);
    s->at = curly ? curly : s->at;
    thal_lookalike lookalike = thal_lookalike_at(s->at, (size_t)(s->end - s->at));
    fault = lookalike.size ? lookalike.advice : fault;
    size_t line = 1;
    size_t column = 1;
    for (const char *at = text; at < s->at; at++) {
        line += *at == '\n';
        column = *at == '\n' ? 1 : column + (((unsigned char)*at & 0xc0) != 0x80);
    }
    int shown = 0;
    while (shown < EXCERPT_SIZE && shown < s->end - s->at && (unsigned char)s->at[shown] >= ' ')
        shown++;
    return thal_fail(THAL_INVALID_ARG, "invalid JSON at line %zu, column %zu%s%.*s%s: %s", line,
                     column, shown ? ", near `" : "", shown, s->at, shown ? "`" : "", fault);
}

size_t thal_json_bom_size(const char *text, size_t size)
{
    return size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

thal_status thal_json_check_syntax(const char *text, size_t size)
{
    const char *start = size ? text + thal_json_bom_size(text, size) : "";
    scanner s = {.at = start, .end = size ? text + size : start};
    if (skip_space(&s) == END)
        return thal_fail(THAL_INVALID_ARG, "invalid JSON: the text is empty");
    if (take(&s, "\xff\xfe") || take(&s, "\xfe\xff") || (size >= 2 && !text[0] != !text[1]))
        return thal_fail(THAL_INVALID_ARG, "invalid JSON: the text is UTF-16; save it as UTF-8");
    const char *fault = scan_value(&s, 0);
    if (!fault && skip_space(&s) != END)
        fault = "more text follows the end of the document";
    return fault ? report(start, &s, fault) : THAL_OK;
}
