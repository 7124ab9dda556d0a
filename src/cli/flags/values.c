/* What the text of one flag's value means. */
#include "cli/flags/flags.h"

#include "base/checked.h"

#include <ctype.h>
#include <inttypes.h>

static bool parse_integer(const char *text, size_t size, int64_t *out_number)
{
    bool has_sign = size && (text[0] == '-' || text[0] == '+');
    uint64_t magnitude;
    if (!thal_parse_u64(text + has_sign, size - has_sign, &magnitude) || magnitude > INT64_MAX)
        return false;
    *out_number = text[0] == '-' ? -(int64_t)magnitude : (int64_t)magnitude;
    return true;
}

/* 64K, 64KB, 64Ki and 64KiB are all 65536. */
static bool parse_size(const char *text, int64_t *out_number)
{
    static const char units[] = "KMGT";
    size_t digits = strspn(text, "0123456789");
    const char *suffix = text + digits;
    const char *unit = *suffix ? strchr(units, toupper((unsigned char)*suffix)) : NULL;
    int64_t scale = 1;
    if (unit) {
        scale <<= 10 * (unit - units + 1);
        suffix += 1 + (tolower((unsigned char)suffix[1]) == 'i');
    }
    return (!*suffix || strcasecmp(suffix, "B") == 0) && parse_integer(text, digits, out_number) &&
           !__builtin_mul_overflow(*out_number, scale, out_number);
}

static bool parse_choice(const char *choices, const char *text, int64_t *out_index)
{
    for (*out_index = 0; *choices; ++*out_index) {
        size_t length = strcspn(choices, "|");
        if (length == strlen(text) && strncasecmp(choices, text, length) == 0)
            return true;
        choices += length + (choices[length] == '|');
    }
    return false;
}

static bool parse_truth(const char *text, int64_t *out_number)
{
    bool value = false;
    bool valid = thal_parse_bool(text, &value);
    *out_number = value;
    return valid;
}

static thal_status read_number(const thal_flag_type *type, const char *text, int64_t *out_number)
{
    bool is_size = type->kind == THAL_FLAG_SIZE;
    bool valid =
        is_size ? parse_size(text, out_number) : parse_integer(text, strlen(text), out_number);
    if (!valid && type->kind == THAL_FLAG_LEVEL)
        valid = parse_truth(text, out_number);
    if (!valid)
        return thal_fail(THAL_INVALID_ARG, "'%s' is not %s", text,
                         is_size ? "a size; write bytes, or a whole number with K, M or G, as 512M"
                                 : "a whole number; write one in digits");
    if (*out_number < type->min || *out_number > type->max)
        return thal_fail(THAL_INVALID_ARG,
                         "%s is out of range; give a value from %" PRId64 " to %" PRId64, text,
                         type->min, type->max);
    return THAL_OK;
}

thal_status thal_flag_read(const thal_flag_type *type, const char *text, int64_t *out_number)
{
    *out_number = 0;
    switch (type->kind) {
    case THAL_FLAG_SWITCH:
        *out_number = 1;
        return THAL_OK;
    case THAL_FLAG_BOOL:
        if (parse_truth(text, out_number))
            return THAL_OK;
        return thal_fail(THAL_INVALID_ARG,
                         "'%s' is not a boolean; the flag needs a value, =true or =false", text);
    case THAL_FLAG_CHOICE:
        if (parse_choice(type->placeholder, text, out_number))
            return THAL_OK;
        return thal_fail(THAL_INVALID_ARG, "'%s' is not a choice; write one of %s", text,
                         type->placeholder);
    case THAL_FLAG_TEXT:
    case THAL_FLAG_LIST:
        return type->check ? type->check(text) : THAL_OK;
    default:
        return read_number(type, text, out_number);
    }
}
