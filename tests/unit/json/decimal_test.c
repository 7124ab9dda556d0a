#include "json/decimal.h"

#include "expect.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Whether the shortcut took the number. If it did, it must agree with strtof. */
static bool is_taken(const char *number)
{
    char text[2 * THAL_DECIMAL_REACH] = {0};
    snprintf(text, sizeof text, "%s,", number);
    float value;
    if (!thal_decimal_to_float(text, &value))
        return false;
    float expected = strtof(number, NULL);
    if (value != expected || signbit(value) != signbit(expected))
        fail_msg("%s gave %a, not %a", number, (double)value, (double)expected);
    return true;
}

static void only_plain_json_numbers_are_taken(void **state)
{
    (void)state;
    static const char *const plain[] = {
        "0", "-0", "-0.0", "255", "12345678", "0.5", "0.0000000000000001", "-0.41675785183906555",
    };
    static const char *const others[] = {
        "", "-", "01", "-01", "1.", ".5", "+1", "1e5", "1.5x", "1.2.3", "123456789", "1\xb9", "1:",
    };
    for (size_t i = 0; i < sizeof plain / sizeof *plain; i++)
        assert_true(is_taken(plain[i]));
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        assert_false(is_taken(others[i]));
}

static void it_agrees_with_strtof_also_near_midpoints(void **state)
{
    (void)state;
    unsigned seed = 1;
    int taken = 0;
    for (int i = 0; i < 100000; i++) {
        float value = ldexpf((float)rand_r(&seed) - (float)(RAND_MAX / 2), -(rand_r(&seed) % 70));
        double midpoint = ((double)value + nextafterf(value, 0)) / 2;
        double offset = ldexp(midpoint, -30 - rand_r(&seed) % 24);
        const double numbers[] = {value, midpoint, midpoint + offset, midpoint - offset};
        for (size_t n = 0; n < sizeof numbers / sizeof *numbers; n++) {
            char text[THAL_DECIMAL_REACH];
            snprintf(text, sizeof text, "%.*f", rand_r(&seed) % 26, numbers[n]);
            taken += is_taken(text);
        }
    }
    assert_true(taken > 200000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_plain_json_numbers_are_taken),
        cmocka_unit_test(it_agrees_with_strtof_also_near_midpoints),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
