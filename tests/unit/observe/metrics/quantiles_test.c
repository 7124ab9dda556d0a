#include "observe/metrics/quantiles.h"

#include "base/clock.h"
#include "expect.h"

#include <math.h>

static void a_value_of_any_size_comes_back_within_about_three_percent(void **state)
{
    (void)state;
    for (uint64_t value = 0; value < UINT64_C(1) << 36; value += value / 50 + 1) {
        thal_quantiles sketch = {0};
        thal_quantiles_add(&sketch, value, 0);
        assert_true(fabs(thal_quantiles_get(&sketch, 0.5, 0) - (double)value) <=
                    (double)value / 32);
    }
}

static void quantiles_follow_rank(void **state)
{
    (void)state;
    thal_quantiles sketch = {0};
    for (uint64_t value = 1; value <= 9; value++)
        thal_quantiles_add(&sketch, value, 0);
    thal_quantiles_add(&sketch, UINT64_MAX, 0);
    assert_true(thal_quantiles_get(&sketch, 0, 0) == 1);
    assert_true(thal_quantiles_get(&sketch, 0.5, 0) == 5);
    assert_true(thal_quantiles_get(&sketch, 0.9, 0) == 9);
    assert_true(thal_quantiles_get(&sketch, 1, 0) > 6e10);
}

static void values_are_forgotten_within_a_minute(void **state)
{
    (void)state;
    thal_quantiles sketch = {0};
    thal_quantiles_add(&sketch, 9, 0);
    thal_quantiles_add(&sketch, 2, 59 * THAL_NS_PER_S);
    assert_true(thal_quantiles_get(&sketch, 1, 59 * THAL_NS_PER_S) == 9);
    assert_true(thal_quantiles_get(&sketch, 1, 60 * THAL_NS_PER_S) == 2);
    assert_true(isnan(thal_quantiles_get(&sketch, 1, 150 * THAL_NS_PER_S)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_value_of_any_size_comes_back_within_about_three_percent),
        cmocka_unit_test(quantiles_follow_rank),
        cmocka_unit_test(values_are_forgotten_within_a_minute),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
