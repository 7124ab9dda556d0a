/* A command's flags as one table, which feeds both parsing and --help.
 *
 * The syntax is getopt_long's: --name=value, --name value, any unique prefix of a name, and "--"
 * to end the flags. Parsed text points into argv, and lists live in the parser's arena. */
#ifndef THAL_CLI_FLAGS_FLAGS_H
#define THAL_CLI_FLAGS_FLAGS_H

#include "base/arena.h"
#include "base/status.h"
#include "base/text.h"

typedef enum thal_flag_kind {
    THAL_FLAG_SWITCH,  /* Takes no value, and sets a bool. */
    THAL_FLAG_BOOL,    /* The rest of this group are stored in an integer of any width. */
    THAL_FLAG_INTEGER, /* From `min` to `max`. */
    THAL_FLAG_LEVEL,   /* The same, but true is 1 and false is 0. */
    THAL_FLAG_SIZE,    /* The same, with an optional K, M, G or T. */
    THAL_FLAG_CHOICE,  /* The index of a word in `placeholder`, whose words are joined by '|'. */
    THAL_FLAG_TEXT,    /* Stored in a const char *. */
    THAL_FLAG_LIST,    /* Repeatable text, stored in a thal_flag_list. */
} thal_flag_kind;

typedef struct thal_flag_type {
    thal_flag_kind kind;
    const char *placeholder; /* Stands for the value in --help. */
    int64_t min;
    int64_t max;
    thal_status (*check)(const char *text); /* Optional, for text and lists. */
} thal_flag_type;

typedef struct thal_flag_list {
    const char **items;
    size_t count;
} thal_flag_list;

/* A member of the command's options. Zeroed, the value is checked and dropped. */
typedef struct thal_flag_target {
    size_t offset;
    size_t size;
} thal_flag_target;
#define THAL_FLAG_TARGET(type, member) {offsetof(type, member), sizeof(((type *)0)->member)}

typedef enum thal_flag_effect {
    THAL_FLAG_ACTS,
    THAL_FLAG_PENDING,  /* Warns that it is not acted on yet. */
    THAL_FLAG_NEEDLESS, /* Warns that it tunes something which this program does not have. */
} thal_flag_effect;

typedef struct thal_flag {
    const char *name; /* NULL makes the row a heading in --help. */
    const thal_flag_type *type;
    const char *help; /* If the flag does not act, this says what happens instead. */
    thal_flag_target target;
    const char *fallback; /* The default, as a user would write it. May be NULL. */
    thal_flag_effect effect;
    const char *harmless; /* The value that asks for what happens anyway. May be NULL. */
    /* Thalassa's own flag. A prefix that also fits one of the imitated program's flags means that
     * one. */
    bool added;
    char letter; /* Its short form, as in -m NAME or -mNAME. May be 0. */
} thal_flag;

typedef struct thal_flag_table {
    const thal_flag *rows;
    size_t count;
} thal_flag_table;

typedef struct thal_flag_parser {
    /* Set by the caller, with the rest zeroed. */
    thal_flag_table table;
    thal_arena *arena;
    void *options;               /* What the targets are members of. */
    thal_flag_list *positionals; /* Takes the arguments that are not flags. NULL refuses them. */

    bool *unmet; /* For each row: it was given, and is not acted on. */
} thal_flag_parser;

/* Stores the defaults, then reads `arguments`, which do not include the program's name. */
THAL_MUST_USE thal_status thal_flags_parse(thal_flag_parser *parser, char *const *arguments,
                                           size_t count);

/* After parsing: logs one warning for each flag that was given and is not acted on. */
void thal_flags_warn(const thal_flag_parser *parser);

/* Prints `usage`, then the headings and flags. */
void thal_flags_print_help(const char *usage, thal_flag_table table);

/* Checks one value. *out_number is its meaning, or 0 for text and lists. */
THAL_MUST_USE thal_status thal_flag_read(const thal_flag_type *type, const char *text,
                                         int64_t *out_number);

#endif
