#include "base/number.h"

#include <float.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

static void forms(void **state)
{
    (void)state;
    static const struct {
        double value;
        const char *as_double;
        const char *as_float;
    } cases[] = {
        {0.1, "0.1", "0.1"},
        {1.0 / 3, "0.3333333333333333", "0.33333334"},
        {0, "0.0", "0.0"},
        {-0.0, "-0.0", "-0.0"},
        {100000, "100000.0", "100000.0"},
        {0.0001, "0.0001", "0.0001"},
        {0.00001, "1e-05", "1e-05"},
        {-1e16, "-1e+16", "-1e+16"},
        {-FLT_MAX, "-3.4028234663852886e+38", "-3.4028235e+38"},
        {-DBL_MIN, "-2.2250738585072014e-308", "-0.0"},
        {NAN, "NaN", "NaN"},
        {INFINITY, "Infinity", "Infinity"},
        {-INFINITY, "-Infinity", "-Infinity"},
    };
    thal_text text = {0};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        text.size = 0;
        thal_text_add_double(&text, cases[i].value);
        assert_string_equal(thal_text_string(&text), cases[i].as_double);
        text.size = 0;
        thal_text_add_float(&text, (float)cases[i].value);
        assert_string_equal(thal_text_string(&text), cases[i].as_float);
    }
    thal_text_deinit(&text);
}

static void assert_reads_back(thal_text *text, float value)
{
    text->size = 0;
    thal_text_add_float(text, value);
    assert_true(strtof(thal_text_string(text), NULL) == value);
    assert_true((float)strtod(thal_text_string(text), NULL) == value);
}

static void floats_read_back_directly_and_through_a_double(void **state)
{
    (void)state;
    thal_text text = {0};
    for (uint32_t bits = 0; bits < 0x7f800000; bits += 65521) {
        float value;
        memcpy(&value, &bits, sizeof value);
        assert_reads_back(&text, value);
    }
    assert_true((float)7.038531e-26 != 7.038531e-26F);
    assert_reads_back(&text, 7.038531e-26F);
    thal_text_deinit(&text);
}

static void rounding(void **state)
{
    (void)state;
    assert_true(thal_number_round(0.0999755859375, 3) == 0.1);
    assert_true(thal_number_round(-12345.678, 2) == -12000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(forms),
        cmocka_unit_test(floats_read_back_directly_and_through_a_double),
        cmocka_unit_test(rounding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
