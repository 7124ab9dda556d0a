#include "base/text.h"

#include "expect.h"

static void appends_cross_every_capacity(void **state)
{
    (void)state;
    thal_text text = {0};
    assert_string_equal(thal_text_string(&text), "");
    for (size_t i = 0; i < 5000; i++) {
        thal_text_printf(&text, "%zu", i % 10);
        assert_int_equal(strlen(thal_text_string(&text)), i + 1);
    }
    assert_string_equal(thal_text_string(&text) + 4990, "0123456789");
    thal_text_deinit(&text);
}

static void integers_print_at_their_extremes(void **state)
{
    (void)state;
    thal_text text = {0};
    thal_text_add_u64(&text, UINT64_MAX);
    thal_text_add_i64(&text, INT64_MIN);
    thal_text_add(&text, " ");
    thal_text_add_i64(&text, 0);
    assert_string_equal(thal_text_string(&text), "18446744073709551615-9223372036854775808 0");
    thal_text_deinit(&text);
}

static void json_strings_are_escaped_and_repaired(void **state)
{
    (void)state;
    thal_text text = {0};
    const char bytes[] = "\"\\\n\0\xc3\xa9\xff!\xc3";
    thal_text_add_json_string(&text, bytes, sizeof bytes - 1);
    assert_string_equal(thal_text_string(&text), "\"\\\"\\\\\\n\\u0000\xc3\xa9\\ufffd!\\ufffd\"");
    thal_text_deinit(&text);
}

static void a_failure_is_sticky(void **state)
{
    (void)state;
    thal_text text = {0};
    thal_text_add(&text, "kept");
    assert_null(thal_text_reserve(&text, SIZE_MAX));
    thal_text_add(&text, "lost");
    assert_true(text.failed);
    assert_int_equal(text.size, 4);
    assert_string_equal(thal_text_string(&text), "");
    thal_text_deinit(&text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(appends_cross_every_capacity),
        cmocka_unit_test(integers_print_at_their_extremes),
        cmocka_unit_test(json_strings_are_escaped_and_repaired),
        cmocka_unit_test(a_failure_is_sticky),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
