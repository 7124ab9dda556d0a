/* A table of flags as --help prints it. */
#include "cli/flags/flags.h"

#include <stdio.h>

#define INDENT "      "

enum {
    WIDTH = 80,
};

static void add_wrapped(thal_text *text, const char *words)
{
    size_t column = 0;
    while (*words) {
        size_t length = strcspn(words, " ");
        if (column && column + 1 + length > WIDTH) {
            thal_text_add(text, "\n");
            column = 0;
        }
        const char *gap = column ? " " : INDENT;
        thal_text_add(text, gap);
        thal_text_append(text, words, length);
        column += strlen(gap) + length;
        words += length + strspn(words + length, " ");
    }
    thal_text_add(text, "\n");
}

static void describe_flag(const thal_flag *flag, thal_text *text)
{
    static const char *const openings[] = {
        [THAL_FLAG_ACTS] = "",
        [THAL_FLAG_PENDING] = "Not acted on yet: ",
        [THAL_FLAG_NEEDLESS] = "Not acted on: ",
    };
    thal_text_add(text, "  ");
    if (flag->letter)
        thal_text_printf(text, "-%c, ", flag->letter);
    thal_text_printf(text, "--%s", flag->name);
    if (flag->type->kind != THAL_FLAG_SWITCH)
        thal_text_printf(text, "=%s", flag->type->placeholder);
    thal_text_add(text, "\n");

    thal_text words = {0};
    thal_text_printf(&words, "%s%s.", openings[flag->effect], flag->help);
    if (flag->effect == THAL_FLAG_ACTS && flag->type->kind == THAL_FLAG_LIST)
        thal_text_add(&words, " Repeatable.");
    if (flag->fallback)
        thal_text_printf(&words, " Default: %s.", flag->fallback);
    add_wrapped(text, thal_text_string(&words));
    text->failed |= words.failed;
    thal_text_deinit(&words);
}

void thal_flags_print_help(const char *usage, thal_flag_table table)
{
    thal_text text = {0};
    thal_text_add(&text, usage);
    for (size_t i = 0; i < table.count; i++) {
        if (table.rows[i].name)
            describe_flag(&table.rows[i], &text);
        else
            thal_text_printf(&text, "\n%s:\n", table.rows[i].help);
    }
    fputs(thal_text_string(&text), stdout);
    thal_text_deinit(&text);
}
