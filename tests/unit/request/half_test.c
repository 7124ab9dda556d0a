#include "request/half.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

typedef struct format {
    float (*widen)(uint16_t bits);
    uint16_t (*narrow)(double value);
    uint16_t infinity;
} format;

static const format formats[] = {
    {thal_fp16_to_float, thal_fp16_from_double, 0x7c00},
    {thal_bf16_to_float, thal_bf16_from_double, 0x7f80},
};

static void known_values(void **state)
{
    (void)state;
    assert_true(thal_fp16_to_float(0x3c00) == 1);
    assert_true(thal_fp16_to_float(0xfbff) == -65504);
    assert_true(thal_fp16_to_float(0x0001) == 0x1p-24F);
    assert_true(thal_bf16_to_float(0xc049) == -3.140625F);
    assert_int_equal(thal_fp16_from_double(0.1), 0x2e66);
    assert_int_equal(thal_fp16_from_double(65519.9), 0x7bff);
    assert_int_equal(thal_fp16_from_double(65520), 0x7c00);
    assert_int_equal(thal_fp16_from_double(-1e300), 0xfc00);
    assert_int_equal(thal_fp16_from_double(-1e-300), 0x8000);
    assert_int_equal(thal_bf16_from_double(0.1), 0x3dcd);
    assert_int_equal(thal_bf16_from_double(3.4e38), 0x7f80);
}

static void every_value_survives_a_round_trip(void **state)
{
    (void)state;
    for (const format *f = formats; f < formats + 2; f++) {
        for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
            float value = f->widen(bits);
            assert_int_equal(isnan(value) != 0, (bits & 0x7fff) > f->infinity);
            if (isnan(value))
                assert_true(isnan(f->widen(f->narrow(value))));
            else
                assert_int_equal(f->narrow(value), bits);
        }
    }
}

static void every_midpoint_rounds_to_even(void **state)
{
    (void)state;
    for (const format *f = formats; f < formats + 2; f++) {
        for (uint16_t low = 0; low + 1 < f->infinity; low++) {
            double middle = ((double)f->widen(low) + f->widen(low + 1)) / 2;
            assert_int_equal(f->narrow(nextafter(middle, 0)), low);
            assert_int_equal(f->narrow(middle), low + (low & 1));
            assert_int_equal(f->narrow(nextafter(middle, INFINITY)), low + 1);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(known_values),
        cmocka_unit_test(every_value_survives_a_round_trip),
        cmocka_unit_test(every_midpoint_rounds_to_even),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
