#include "proto/text_value.h"

#include "base/checked.h"
#include "base/spelling.h"
#include "base/utf8.h"

#include <math.h>
#include <stdio.h>
#include <strings.h>
#include <upb/lex/strtod.h>

enum {
    LONGEST_SHOWN = 64
};

thal_token_string thal_token_text(thal_token token)
{
    thal_token_string result = {{0}};
    memcpy(result.text, token.text.data, THAL_MIN(token.text.size, (size_t)LONGEST_SHOWN));
    return result;
}

thal_token_string thal_token_describe(thal_token token)
{
    thal_token_string result = {"the end of the file"};
    const char *quote = token.kind == THAL_TOKEN_STRING ? "" : "'";
    if (token.kind != THAL_TOKEN_END)
        snprintf(result.text, sizeof result.text, "%s%.*s%s", quote,
                 (int)THAL_MIN(token.text.size, (size_t)LONGEST_SHOWN), token.text.data, quote);
    return result;
}

static thal_status fail_value(const thal_lexer *lexer, const upb_FieldDef *field,
                              const char *expected)
{
    const char *hint = "";
    if (lexer->token.kind == THAL_TOKEN_STRING)
        hint = "; write it without quotes";
    else if (thal_token_is(lexer->token, '(') && upb_FieldDef_IsRepeated(field))
        hint = "; write a list in square brackets";
    else if (thal_view_is(lexer->token.text, "None") && upb_FieldDef_IsRepeated(field))
        hint = "; write -1 for a size that varies";
    return thal_lexer_fail(lexer, lexer->token, "'%s' takes %s, but found %s%s",
                           upb_FieldDef_Name(field), expected,
                           thal_token_describe(lexer->token).text, hint);
}

static thal_status read_minus(thal_lexer *lexer, bool *out_negative)
{
    *out_negative = thal_token_is(lexer->token, '-');
    return *out_negative ? thal_lexer_next(lexer) : THAL_OK;
}

/* Decimal, 0x hexadecimal or 0 octal. */
static bool parse_magnitude(thal_view text, uint64_t *out_value, bool *out_overflow)
{
    bool hex = text.size > 2 && text.data[0] == '0' && (text.data[1] | 0x20) == 'x';
    unsigned base = hex ? 16 : text.data[0] == '0' ? 8 : 10;
    *out_value = 0;
    *out_overflow = false;
    for (size_t i = hex ? 2 : 0; i < text.size; i++) {
        unsigned digit = thal_lexer_digit(text.data[i]);
        if (digit >= base)
            return false;
        *out_overflow |= __builtin_mul_overflow(*out_value, base, out_value);
        *out_overflow |= __builtin_add_overflow(*out_value, digit, out_value);
    }
    return true;
}

static thal_status read_integer(thal_lexer *lexer, const upb_FieldDef *field,
                                upb_MessageValue *out_value)
{
    thal_token first = lexer->token;
    bool negative;
    bool overflow;
    uint64_t magnitude;
    THAL_TRY(read_minus(lexer, &negative));
    if (lexer->token.kind != THAL_TOKEN_NUMBER ||
        !parse_magnitude(lexer->token.text, &magnitude, &overflow))
        return fail_value(lexer, field, "a whole number");

    upb_CType type = upb_FieldDef_CType(field);
    bool is_signed = type != kUpb_CType_UInt32 && type != kUpb_CType_UInt64;
    bool is_wide = type == kUpb_CType_Int64 || type == kUpb_CType_UInt64;
    uint64_t highest = (is_wide ? UINT64_MAX : UINT32_MAX) >> is_signed;
    uint64_t lowest = is_signed ? highest + 1 : 0;
    if (overflow || magnitude > (negative ? lowest : highest))
        return thal_lexer_fail(
            lexer, first, "%s%s is out of range for '%s'; write a number from %s%ju to %ju",
            negative ? "-" : "", thal_token_text(lexer->token).text, upb_FieldDef_Name(field),
            is_signed ? "-" : "", (uintmax_t)lowest, (uintmax_t)highest);
    *out_value = thal_reflect_from_int(field, (int64_t)(negative ? 0 - magnitude : magnitude));
    return thal_lexer_next(lexer);
}

static bool parse_real(thal_token token, thal_pb_store *store, double *out_value)
{
    const char *text = thal_reflect_string(store, token.text.data, token.text.size).str_val.data;
    if (token.kind == THAL_TOKEN_WORD) {
        bool infinite = strcasecmp(text, "inf") == 0 || strcasecmp(text, "infinity") == 0;
        *out_value = infinite ? INFINITY : NAN;
        return infinite || strcasecmp(text, "nan") == 0;
    }
    if (token.kind != THAL_TOKEN_NUMBER || strpbrk(text, "xX"))
        return false;
    char *end;
    *out_value = _upb_NoLocaleStrtod(text, &end);
    return !*end || strcasecmp(end, "f") == 0;
}

static thal_status read_real(thal_lexer *lexer, thal_pb_store *store, const upb_FieldDef *field,
                             upb_MessageValue *out_value)
{
    bool negative;
    double value;
    THAL_TRY(read_minus(lexer, &negative));
    if (!parse_real(lexer->token, store, &value))
        return fail_value(lexer, field, "a number");
    value = negative ? -value : value;
    if (upb_FieldDef_CType(field) == kUpb_CType_Float)
        out_value->float_val = (float)value;
    else
        out_value->double_val = value;
    return thal_lexer_next(lexer);
}

static thal_status read_bool(thal_lexer *lexer, const upb_FieldDef *field,
                             upb_MessageValue *out_value)
{
    static const char *const spellings[] = {"false", "true", "False", "True", "f", "t", "0", "1"};
    for (size_t i = 0; i < THAL_COUNT(spellings); i++) {
        if (thal_view_is(lexer->token.text, spellings[i])) {
            out_value->bool_val = i % 2;
            return thal_lexer_next(lexer);
        }
    }
    return fail_value(lexer, field, "true or false");
}

/* What NumPy, PyTorch, ONNX and the wire protocol call the datatypes. */
static const char *translate_datatype(const char *name)
{
    static const thal_pair names[] = {
        {"BYTES", "STRING"}, {"FLOAT", "FP32"},  {"FLOAT32", "FP32"}, {"FLOAT16", "FP16"},
        {"HALF", "FP16"},    {"DOUBLE", "FP64"}, {"FLOAT64", "FP64"}, {"BFLOAT16", "BF16"},
        {"LONG", "INT64"},   {"INT", "INT32"},
    };
    for (size_t i = 0; i < THAL_COUNT(names); i++) {
        if (strcasecmp(name, names[i].key) == 0)
            return names[i].value;
    }
    return name;
}

static const char *after_prefix(const char *name)
{
    const char *underscore = strchr(name, '_');
    return underscore ? underscore + 1 : name;
}

static const char *suggest_enum(const upb_EnumDef *type, const char *typed)
{
    const char *stem = translate_datatype(after_prefix(typed));
    thal_spelling spelling = {.typed = typed};
    for (int i = 0; i < upb_EnumDef_ValueCount(type); i++) {
        const char *name = upb_EnumValueDef_Name(upb_EnumDef_Value(type, i));
        if (strcasecmp(after_prefix(name), stem) == 0)
            return name;
        thal_spelling_offer(&spelling, name);
    }
    return spelling.best;
}

static thal_status fail_enum(const thal_lexer *lexer, thal_token token, const upb_FieldDef *field)
{
    const upb_EnumDef *type = upb_FieldDef_EnumSubDef(field);
    thal_token bare = token;
    if (token.kind == THAL_TOKEN_STRING)
        bare.text = (thal_view){token.text.data + 1, token.text.size - 2};
    const char *best = suggest_enum(type, thal_token_text(bare).text);

    thal_text fix = {0};
    if (best)
        thal_text_printf(&fix, "did you mean %s%s? ", best,
                         token.kind == THAL_TOKEN_STRING ? ", without quotes" : "");
    thal_text_add(&fix, best ? "The choices are " : "write one of ");
    for (int i = 0; i < upb_EnumDef_ValueCount(type); i++)
        thal_text_printf(&fix, "%s%s", i ? ", " : "",
                         upb_EnumValueDef_Name(upb_EnumDef_Value(type, i)));
    thal_status status = thal_lexer_fail(lexer, token, "%s is not a value of '%s'; %s",
                                         thal_token_describe(token).text, upb_FieldDef_Name(field),
                                         thal_text_string(&fix));
    thal_text_deinit(&fix);
    return status;
}

static thal_status read_enum(thal_lexer *lexer, const upb_FieldDef *field,
                             upb_MessageValue *out_value)
{
    const upb_EnumDef *type = upb_FieldDef_EnumSubDef(field);
    thal_token token = lexer->token;
    if (token.kind == THAL_TOKEN_NUMBER) {
        THAL_TRY(read_integer(lexer, field, out_value));
        bool known = upb_EnumDef_FindValueByNumber(type, out_value->int32_val);
        return known ? THAL_OK : fail_enum(lexer, token, field);
    }
    const upb_EnumValueDef *value =
        upb_EnumDef_FindValueByNameWithSize(type, token.text.data, token.text.size);
    if (!value)
        return fail_enum(lexer, token, field);
    out_value->int32_val = upb_EnumValueDef_Number(value);
    return thal_lexer_next(lexer);
}

static thal_status join_strings(thal_lexer *lexer, const upb_FieldDef *field, thal_text *out_bytes)
{
    thal_token first = lexer->token;
    if (first.kind == THAL_TOKEN_WORD || first.kind == THAL_TOKEN_NUMBER)
        return thal_lexer_fail(lexer, first, "'%s' takes a string in quotes; write %s: \"%s\"",
                               upb_FieldDef_Name(field), upb_FieldDef_Name(field),
                               thal_token_text(first).text);
    if (first.kind != THAL_TOKEN_STRING)
        return fail_value(lexer, field, "a string in quotes");
    while (lexer->token.kind == THAL_TOKEN_STRING) {
        THAL_TRY(thal_lexer_unescape(lexer, out_bytes));
        THAL_TRY(thal_lexer_next(lexer));
    }
    if (upb_FieldDef_CType(field) == kUpb_CType_String && out_bytes->size &&
        thal_utf8_valid_prefix(out_bytes->data, out_bytes->size) != out_bytes->size)
        return thal_lexer_fail(lexer, first,
                               "the value of '%s' is not UTF-8; save the file as UTF-8",
                               upb_FieldDef_Name(field));
    return THAL_OK;
}

static thal_status read_string(thal_lexer *lexer, thal_pb_store *store, const upb_FieldDef *field,
                               upb_MessageValue *out_value)
{
    thal_text bytes = {0};
    thal_status status = join_strings(lexer, field, &bytes);
    if (!status)
        *out_value = thal_reflect_string(store, bytes.data, bytes.size);
    thal_text_deinit(&bytes);
    return status;
}

thal_status thal_text_value_read(thal_lexer *lexer, thal_pb_store *store, const upb_FieldDef *field,
                                 upb_MessageValue *out_value)
{
    switch (upb_FieldDef_CType(field)) {
    case kUpb_CType_String:
    case kUpb_CType_Bytes:
        return read_string(lexer, store, field, out_value);
    case kUpb_CType_Float:
    case kUpb_CType_Double:
        return read_real(lexer, store, field, out_value);
    case kUpb_CType_Bool:
        return read_bool(lexer, field, out_value);
    case kUpb_CType_Enum:
        return read_enum(lexer, field, out_value);
    default:
        return read_integer(lexer, field, out_value);
    }
}
