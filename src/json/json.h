/* Reads a small JSON document into a tree. Thread-safe. Large ones go through cursor.h.
 *
 * The dialect is RFC 8259, with a leading byte order mark and bare NaN, Infinity and -Infinity. */
#ifndef THAL_JSON_JSON_H
#define THAL_JSON_JSON_H

#include "base/arena.h"
#include "base/status.h"

#include <string.h>

/* The most arrays and objects that may be open at once, unless limits say otherwise. */
#define THAL_JSON_MAX_DEPTH 100

/* For a document from a client. */
typedef struct thal_json_limits {
    size_t depth;               /* Up to THAL_JSON_CURSOR_DEPTH, which 0 stands for. */
    const char *depth_advice;   /* The fix for a deeper one. A constant. */
    struct thal_budget *budget; /* Counts the parser's memory for a large one. May be NULL. */
} thal_json_limits;

typedef enum thal_json_kind {
    THAL_JSON_NULL,
    THAL_JSON_BOOL,
    THAL_JSON_INT,    /* Written without a fraction or an exponent, and fits an int64_t. */
    THAL_JSON_UINT,   /* The same, but only fits a uint64_t. */
    THAL_JSON_DOUBLE, /* Every other number. */
    THAL_JSON_STRING,
    THAL_JSON_ARRAY,
    THAL_JSON_OBJECT,
} thal_json_kind;

/* Keys and strings are UTF-8. In a tree they end with a NUL, and may hold others before it. */
typedef struct thal_json thal_json;
struct thal_json {
    thal_json_kind kind;
    const char *key; /* NULL unless it is a member of an object. */
    size_t key_size;
    size_t size; /* The bytes of a string, or the items of an array or object. */
    union {
        bool boolean;
        int64_t integer;
        uint64_t unsigned_integer;
        double real;
        const char *string;
        const thal_json *items; /* In the order written, repeated keys included. */
    } as;
};

/* The tree lives in `arena` and does not refer to `text`, which needs no padding. It can take
 * some 100 times the size of the text, so limit that first. Broken JSON is THAL_INVALID_ARG, with
 * the line, the column and the cause. */
THAL_MUST_USE thal_status thal_json_parse(thal_arena *arena, const char *text, size_t size,
                                          const thal_json **out_root);
THAL_MUST_USE thal_status thal_json_parse_within(const thal_json_limits *limits, thal_arena *arena,
                                                 const char *text, size_t size,
                                                 const thal_json **out_root);

static inline bool thal_json_has_key(const thal_json *member, const char *key)
{
    return member->key_size == strlen(key) && memcmp(member->key, key, member->key_size) == 0;
}

/* The first member of that name. NULL if there is none, or if `object` is NULL or no object. */
const thal_json *thal_json_member(const thal_json *object, const char *key);

/* Each is false if the value is of another kind or does not fit. Integers count as doubles. */
bool thal_json_to_u64(const thal_json *value, uint64_t *out_value);
bool thal_json_to_double(const thal_json *value, double *out_value);

/* For messages: `1.5`, `null`, `the string "abc"`, `an array`. Long strings are cut short. */
typedef struct thal_json_description {
    char text[80];
} thal_json_description;
thal_json_description thal_json_describe(const thal_json *value);

#endif
