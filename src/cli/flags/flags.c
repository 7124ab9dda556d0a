#include "cli/flags/flags.h"

#include "base/checked.h"
#include "base/log.h"
#include "base/lookalike.h"
#include "base/spelling.h"

#include <assert.h>

static bool starts_with(const thal_flag *flag, const char *prefix)
{
    return flag->name && strncmp(flag->name, prefix, strlen(prefix)) == 0;
}

/* Searches either the added flags or the others. Returns how many start with `prefix`. */
static size_t match_prefix(thal_flag_table table, const char *prefix, bool added,
                           const thal_flag **out_last)
{
    size_t count = 0;
    for (size_t i = 0; i < table.count; i++) {
        if (table.rows[i].added == added && starts_with(&table.rows[i], prefix)) {
            *out_last = &table.rows[i];
            count++;
        }
    }
    return count;
}

static thal_status fail_ambiguous(thal_flag_table table, const char *prefix)
{
    thal_text names = {0};
    for (size_t i = 0; i < table.count; i++) {
        if (starts_with(&table.rows[i], prefix))
            thal_text_printf(&names, "%s--%s", names.size ? ", " : "", table.rows[i].name);
    }
    thal_status status = thal_fail(THAL_INVALID_ARG, "--%s is ambiguous; write one of %s", prefix,
                                   thal_text_string(&names));
    thal_text_deinit(&names);
    return status;
}

/* `dashes` and `name` are as they were typed. */
static thal_status fail_unknown(thal_flag_table table, const char *dashes, const char *name)
{
    thal_spelling spelling = {.typed = name};
    for (size_t i = 0; i < table.count; i++) {
        if (table.rows[i].name)
            thal_spelling_offer(&spelling, table.rows[i].name);
    }
    if (spelling.best)
        return thal_fail(THAL_INVALID_ARG, "there is no flag %s%s; did you mean --%s?", dashes,
                         name, spelling.best);
    return thal_fail(THAL_INVALID_ARG, "there is no flag %s%s; --help lists them", dashes, name);
}

static thal_status find_flag(thal_flag_table table, const char *name, const thal_flag **out_flag)
{
    for (size_t i = 0; i < table.count; i++) {
        *out_flag = &table.rows[i];
        if (table.rows[i].name && strcmp(table.rows[i].name, name) == 0)
            return THAL_OK;
    }
    size_t count = match_prefix(table, name, false, out_flag);
    if (!count)
        count = match_prefix(table, name, true, out_flag);
    if (count == 1)
        return THAL_OK;
    return count && name[0] ? fail_ambiguous(table, name) : fail_unknown(table, "--", name);
}

static thal_status append(thal_arena *arena, thal_flag_list *list, const char *text)
{
    const char **items = thal_arena_grow(arena, list->items, list->count, sizeof *items);
    if (!items)
        return thal_fail_memory();
    items[list->count++] = text;
    list->items = items;
    return THAL_OK;
}

static void store_number(void *member, size_t size, int64_t number)
{
    union {
        int8_t i8;
        int16_t i16;
        int32_t i32;
        int64_t i64;
    } value = {.i64 = number};
    assert(size <= sizeof value);
    if (size == sizeof value.i8)
        value.i8 = (int8_t)number;
    else if (size == sizeof value.i16)
        value.i16 = (int16_t)number;
    else if (size == sizeof value.i32)
        value.i32 = (int32_t)number;
    memcpy(member, &value, size);
}

static thal_status store(thal_flag_parser *parser, const thal_flag *flag, const char *text)
{
    int64_t number;
    THAL_TRY(thal_status_prefix(thal_flag_read(flag->type, text, &number), "--%s", flag->name));
    if (!flag->target.size)
        return THAL_OK;
    void *member = (char *)parser->options + flag->target.offset;
    if (flag->type->kind == THAL_FLAG_LIST)
        return append(parser->arena, member, text);
    if (flag->type->kind == THAL_FLAG_TEXT)
        *(const char **)member = text;
    else
        store_number(member, flag->target.size, number);
    return THAL_OK;
}

/* For a value that is known to be valid. */
static int64_t meaning(const thal_flag_type *type, const char *text)
{
    int64_t number;
    thal_status_free(thal_flag_read(type, text, &number));
    return number;
}

static bool is_harmless(const thal_flag *flag, const char *text)
{
    if (flag->effect == THAL_FLAG_ACTS)
        return true;
    if (!flag->harmless)
        return false;
    if (flag->type->kind == THAL_FLAG_TEXT || flag->type->kind == THAL_FLAG_LIST)
        return strcasecmp(text, flag->harmless) == 0;
    return meaning(flag->type, text) == meaning(flag->type, flag->harmless);
}

static thal_status apply(thal_flag_parser *parser, const thal_flag *flag, const char *text)
{
    THAL_TRY(store(parser, flag, text));
    bool *unmet = &parser->unmet[flag - parser->table.rows];
    *unmet = (*unmet && flag->type->kind == THAL_FLAG_LIST) || !is_harmless(flag, text);
    return THAL_OK;
}

/* An added flag's whole name can be the prefix of an older one, as --host is of --host-policy.
 * The value then tells which is meant. */
static thal_status apply_or_yield(thal_flag_parser *parser, const thal_flag *flag, const char *text)
{
    thal_status status = apply(parser, flag, text);
    const thal_flag *older;
    if (!status || !flag->added || match_prefix(parser->table, flag->name, false, &older) != 1)
        return status;
    thal_status second = apply(parser, older, text);
    if (second) {
        thal_status_free(second);
        return status;
    }
    thal_status_free(status);
    return THAL_OK;
}

/* `letters` is one or more short switches, of which the last may take a value instead. */
static thal_status take_letters(thal_flag_parser *parser, const char *letters, const char *next,
                                bool *out_took_next)
{
    for (const char *at = letters; *at; at++) {
        const thal_flag *flag = NULL;
        for (size_t i = 0; i < parser->table.count; i++) {
            if (parser->table.rows[i].letter == *at)
                flag = &parser->table.rows[i];
        }
        if (!flag)
            return fail_unknown(parser->table, "-", letters);
        if (flag->type->kind == THAL_FLAG_SWITCH) {
            THAL_TRY(apply(parser, flag, ""));
            continue;
        }
        if (!at[1] && !next)
            return thal_fail(THAL_INVALID_ARG, "-%c needs a value; write -%c %s", *at, *at,
                             flag->type->placeholder);
        *out_took_next = !at[1];
        return apply(parser, flag, at[1] ? at + 1 + (at[1] == '=') : next);
    }
    return THAL_OK;
}

static bool has_letter(thal_flag_table table, char letter)
{
    for (size_t i = 0; i < table.count; i++) {
        if (table.rows[i].letter == letter)
            return true;
    }
    return false;
}

/* `next` is the argument that follows, or NULL. */
static thal_status take_flag(thal_flag_parser *parser, const char *argument, const char *next,
                             bool *out_took_next)
{
    bool is_long = argument[1] == '-';
    const char *start = argument + 1 + is_long;
    const char *equals = strchr(start, '=');
    const char *name = thal_arena_copy(parser->arena, start, strcspn(start, "="));
    if (!name)
        return thal_fail_memory();
    if (!is_long && has_letter(parser->table, start[0]))
        return take_letters(parser, start, next, out_took_next);
    if (!is_long)
        return fail_unknown(parser->table, "-", name);
    const thal_flag *flag;
    THAL_TRY(find_flag(parser->table, name, &flag));
    if (flag->type->kind == THAL_FLAG_SWITCH)
        return equals ? thal_fail(THAL_INVALID_ARG, "--%s takes no value; remove '%s'", flag->name,
                                  equals)
                      : apply(parser, flag, "");
    if (!equals && !next)
        return thal_fail(THAL_INVALID_ARG, "--%s needs a value; write --%s=%s", flag->name,
                         flag->name, flag->type->placeholder);
    *out_took_next = !equals;
    return apply_or_yield(parser, flag, equals ? equals + 1 : next);
}

static thal_status take_positional(thal_flag_parser *parser, const char *argument)
{
    if (parser->positionals)
        return append(parser->arena, parser->positionals, argument);
    return thal_fail(THAL_INVALID_ARG, "unexpected argument '%s'; write each one as --flag=value",
                     argument);
}

/* Whether it would be a flag if its first dashes were plain. Other text may start with a dash. */
static bool has_typeset_dashes(thal_flag_table table, const char *argument)
{
    thal_lookalike first = thal_lookalike_at(argument, strlen(argument));
    if (!first.size || (first.meant && first.meant != '-' && first.meant != ' '))
        return false;
    const char *name = argument;
    while (*name == '-' || (unsigned char)*name >= 0x80)
        name++;
    size_t size = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-");
    if (size == 1 && !name[1])
        return has_letter(table, name[0]);
    for (size_t i = 0; i < table.count && size > 1; i++) {
        if (table.rows[i].name && strncmp(table.rows[i].name, name, size) == 0)
            return !strchr(name, ' ');
    }
    return false;
}

/* Refuses the look-alike characters of a pasted command line, and the CRs of a Windows script.
 * The message never shows a value. */
static thal_status check_pasting(thal_flag_table table, const char *argument)
{
    size_t size = strlen(argument);
    if (size && argument[size - 1] == '\r')
        return thal_fail(THAL_INVALID_ARG,
                         "an argument ends with a carriage return; save the script with Unix line "
                         "ends (LF), not Windows ones (CRLF)");
    if (argument[0] != '-' && !has_typeset_dashes(table, argument))
        return THAL_OK;
    size_t name_size = strcspn(argument, "=");
    const char *value = argument + name_size + (name_size < size);
    const char *joint = strstr(value, "\u00A0--");
    thal_lookalike found = thal_lookalike_find(argument, name_size);
    if (!found.size && (joint || thal_lookalike_at(value, strlen(value)).meant == '"'))
        found = thal_lookalike_find(joint ? joint : value, strlen(joint ? joint : value));
    if (!found.size)
        return THAL_OK;
    return thal_fail(THAL_INVALID_ARG, "in the flag %.*s, %s%s", (int)name_size, argument,
                     found.advice, found.meant == '-' ? ", and start a long flag with two" : "");
}

thal_status thal_flags_parse(thal_flag_parser *parser, char *const *arguments, size_t count)
{
    parser->unmet = THAL_ARENA_NEW(parser->arena, bool, parser->table.count);
    if (!parser->unmet)
        return thal_fail_memory();
    for (size_t i = 0; i < parser->table.count; i++) {
        const thal_flag *flag = &parser->table.rows[i];
        if (flag->fallback)
            THAL_TRY(store(parser, flag, flag->fallback));
    }
    for (size_t i = 0; i < count && strcmp(arguments[i], "--") != 0; i++)
        THAL_TRY(check_pasting(parser->table, arguments[i]));
    bool flags_ended = false;
    for (size_t i = 0; i < count; i++) {
        const char *argument = arguments[i];
        bool took_next = false;
        if (flags_ended || argument[0] != '-' || !argument[1])
            THAL_TRY(take_positional(parser, argument));
        else if (strcmp(argument, "--") == 0)
            flags_ended = true;
        else
            THAL_TRY(
                take_flag(parser, argument, i + 1 < count ? arguments[i + 1] : NULL, &took_next));
        i += took_next;
    }
    return THAL_OK;
}

/* The value is never quoted: it may hold a key or a password. */
void thal_flags_warn(const thal_flag_parser *parser)
{
    for (size_t i = 0; i < parser->table.count; i++) {
        const thal_flag *flag = &parser->table.rows[i];
        if (parser->unmet[i])
            thal_log(THAL_LOG_WARNING, "--%s is not acted on%s: %s", flag->name,
                     flag->effect == THAL_FLAG_PENDING ? " yet" : "", flag->help);
    }
}
