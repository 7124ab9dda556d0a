#include "base/checked.h"
#include "base/text.h"
#include "json/cursor.h"
#include "json/syntax.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

static const thal_json *parse(thal_arena *arena, const char *text)
{
    const thal_json *root;
    thal_status status = thal_json_parse(arena, text, strlen(text), &root);
    if (status)
        fail_msg("%s: %s", text, thal_status_message(status));
    return root;
}

static void assert_refused(const char *text, const char *expected)
{
    thal_arena arena = {0};
    const thal_json *root;
    thal_status status = thal_json_parse(&arena, text, strlen(text), &root);
    if (!status || !strstr(thal_status_message(status), expected))
        fail_msg("%s: %s", text, status ? thal_status_message(status) : "accepted");
    assert_int_equal(thal_status_code(status), THAL_INVALID_ARG);
    assert_null(root);
    thal_status_free(status);
    thal_arena_deinit(&arena);
}

static void tree(void **state)
{
    (void)state;
    thal_arena arena = {0};
    const thal_json *root = parse(&arena, "\xef\xbb\xbf {\"a\": [null, true, -9223372036854775808,"
                                          " 18446744073709551615, 18446744073709551616, 1.0,"
                                          " -Infinity , NaN], \"\\u0062\": \"x\\u0000\\u00e9\","
                                          " \"a\": 2, \"c\": {}}\r\n");
    assert_int_equal(root->size, 4);
    const thal_json *a = thal_json_member(root, "a");
    assert_int_equal(a->size, 8);
    assert_int_equal(a->as.items[0].kind, THAL_JSON_NULL);
    assert_true(a->as.items[1].kind == THAL_JSON_BOOL && a->as.items[1].as.boolean);
    assert_true(a->as.items[2].kind == THAL_JSON_INT && a->as.items[2].as.integer == INT64_MIN);
    assert_int_equal(a->as.items[3].kind, THAL_JSON_UINT);
    assert_int_equal(a->as.items[3].as.unsigned_integer, UINT64_MAX);
    assert_true(a->as.items[4].kind == THAL_JSON_DOUBLE && a->as.items[4].as.real == 0x1p64);
    assert_int_equal(a->as.items[5].kind, THAL_JSON_DOUBLE);
    assert_true(a->as.items[6].as.real == -INFINITY && isnan(a->as.items[7].as.real));
    assert_int_equal(thal_json_member(root, "b")->size, 4);
    assert_memory_equal(thal_json_member(root, "b")->as.string, "x\0\xc3\xa9", 5);
    assert_null(thal_json_member(thal_json_member(root, "c"), "d"));
    assert_null(thal_json_member(a, ""));

    assert_int_equal(parse(&arena, " 7 ")->as.integer, 7);
    assert_string_equal(parse(&arena, "\xef\xbb\xbf\"alone\"")->as.string, "alone");
    thal_arena_deinit(&arena);
}

static void faults_are_located_and_explained(void **state)
{
    (void)state;
    static const thal_pair cases[] = {
        {" ", "empty"},
        {"{\n  \"\xc3\xa9\": 1,\n}", "line 2, column 9, near `,`: JSON allows no trailing comma"},
        {"{'a': 1}", "column 2, near `'a': 1}`: strings and keys take double quotes"},
        {"{a: 1}", "expected a key in double quotes"},
        {"{\"a\" 1}", "expected ':'"},
        {"[1 2]", "expected ',' or ']'"},
        {"[[1]", "ends too early"},
        {"[True]", "lower case"},
        {"[truex]", "expected ','"},
        {"[1] // done", "more text follows"},
        {"1],[2", "more text follows"},
        {"[.5]", "digits on both sides"},
        {"[01]", "start with a zero"},
        {"[1e]", "exponent"},
        {"[0e-00000000000000000001]", "too many digits"},
        {"[1e999]", "too large"},
        {"[\"a]", "no closing quote"},
        {"[\"a\nb\"]", "control character"},
        {"[\"C:\\users\"]", "not a valid escape"},
        {"[\"\\ud83d\"]", "surrogate"},
        {"[\"\xe9\"]", "not UTF-8"},
        {"\xff\xfe{", "UTF-16"},
    };
    for (size_t i = 0; i < THAL_COUNT(cases); i++)
        assert_refused(cases[i].key, cases[i].value);
}

static const char *nested(thal_text *text, size_t depth)
{
    text->size = 0;
    for (size_t i = 0; i < 2 * depth; i++)
        thal_text_add(text, i < depth ? "[" : "]");
    return thal_text_string(text);
}

static void depth_is_capped(void **state)
{
    (void)state;
    thal_arena arena = {0};
    thal_text text = {0};
    assert_int_equal(parse(&arena, nested(&text, THAL_JSON_MAX_DEPTH))->size, 1);
    assert_refused(nested(&text, THAL_JSON_MAX_DEPTH + 1), "nested too deeply");
    assert_refused(nested(&text, 1000000), "nested too deeply");
    thal_text_deinit(&text);
    thal_arena_deinit(&arena);
}

static void floats_are_rounded_once(void **state)
{
    (void)state;
    /* The first two lie just off the midpoint of two floats, and on it as doubles. */
    static const char text[256] = "[1.00000005960464477539062500001, 1.00000017881393432617187499,"
                                  " 7.006492321624085355e-46, 1e-60, -0, 1e39, NaN, 2]";
    const float expected[] = {0x1.000002p0F, 0x1.000002p0F, 0x1p-149F, 0, -0.0F, INFINITY};
    thal_json_cursor *cursor;
    thal_json value;
    float floats[8];
    assert_null(thal_json_open(text, strlen(text), &cursor, &value));
    assert_int_equal(thal_json_read_floats(cursor, floats, 2), 2);
    assert_int_equal(thal_json_read_floats(cursor, floats + 2, 6), 4);
    assert_memory_equal(floats, expected, sizeof expected);
    assert_true(thal_json_next(cursor, &value) && isnan(value.as.real));
    assert_int_equal(thal_json_read_floats(cursor, floats, 8), 1);
    assert_false(thal_json_next(cursor, &value));
    assert_null(thal_json_close(cursor, THAL_OK));
}

/* Reads the rest of an array or object by a mix of all the ways there are. */
static void walk(thal_json_cursor *cursor, bool may_jump, unsigned *seed)
{
    for (;;) {
        float floats[2];
        int64_t integers[2];
        thal_json value;
        if (rand_r(seed) % 2)
            thal_json_read_floats(cursor, floats, 2);
        if (rand_r(seed) % 2)
            thal_json_read_integers(cursor, integers, 2);
        if (!thal_json_next(cursor, &value))
            return;
        if (value.kind < THAL_JSON_ARRAY || rand_r(seed) % 4 == 0)
            thal_json_skip(cursor, &value);
        else if (value.kind == THAL_JSON_ARRAY && may_jump && rand_r(seed) % 2)
            thal_json_jump(cursor);
        else
            walk(cursor, may_jump, seed);
    }
}

static thal_status read_somehow(const char *text, size_t size, unsigned *seed)
{
    thal_json_cursor *cursor;
    thal_json root;
    THAL_TRY(thal_json_open(text, size, &cursor, &root));
    if (rand_r(seed) % 2) {
        walk(cursor, true, seed);
        thal_json_rewind(cursor);
    }
    walk(cursor, false, seed);
    return thal_json_close(cursor, THAL_OK);
}

static void the_parser_and_the_explainer_agree_on_damaged_text(void **state)
{
    (void)state;
    static const char sound[] = "{\"a\":[1,-2.5e3,[],[[0],{}],NaN,\"\\ud83d\\ude00\\n\"],"
                                "\"b\":{\"c\":[true,null,10],\"d\":{\"e\":[7]}}}";
    static const char alphabet[] = "{}[],:\"\\ 019.eE+-tnu\x1a\xc3";
    unsigned seed = 1;
    size_t accepted = 0;
    for (int round = 0; round < 100000; round++) {
        size_t size = sizeof sound - 1 - (rand_r(&seed) % 4 ? 0 : (size_t)rand_r(&seed) % 12);
        char *text = malloc(size + THAL_JSON_PADDING);
        assert_non_null(text);
        memcpy(text, sound, size);
        memset(text + size, alphabet[rand_r(&seed) % sizeof alphabet], THAL_JSON_PADDING);
        for (int edits = rand_r(&seed) % 3; edits > 0; edits--)
            text[1 + rand_r(&seed) % (size - 1)] = alphabet[rand_r(&seed) % sizeof alphabet];

        thal_status read = read_somehow(text, size, &seed);
        thal_status checked = thal_json_check_syntax(text, size);
        if (!read != !checked)
            fail_msg("only the %s accepts %.*s", read ? "explainer" : "parser", (int)size, text);
        accepted += !read;
        thal_status_free(read);
        thal_status_free(checked);
        free(text);
    }
    assert_uint_in_range(accepted, 10000, 90000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tree),
        cmocka_unit_test(faults_are_located_and_explained),
        cmocka_unit_test(depth_is_capped),
        cmocka_unit_test(floats_are_rounded_once),
        cmocka_unit_test(the_parser_and_the_explainer_agree_on_damaged_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
