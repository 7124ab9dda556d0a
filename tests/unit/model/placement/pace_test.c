#include "model/placement/pace.h"

#include "expect.h"

#define QUICK THAL_QUICK_RUN_NS
#define SLOW (THAL_SLOW_RUN_NS + 1)

/* Returns how many quick runs it took. */
static unsigned run_until_allowed(thal_pace *pace, uint32_t rows)
{
    unsigned count = 0;
    for (; !thal_pace_allows(pace, rows); count++)
        thal_pace_note(pace, rows, QUICK, false);
    return count;
}

static void only_sizes_that_were_quick_are_allowed(void **state)
{
    (void)state;
    thal_pace pace = {0};
    for (int i = 0; i < 100; i++)
        thal_pace_note(&pace, 1, QUICK + 1, false);
    assert_int_equal(run_until_allowed(&pace, 8), THAL_QUICK_RUNS_NEEDED);
    assert_true(thal_pace_allows(&pace, 1));
    assert_false(thal_pace_allows(&pace, 9));
    thal_pace_note(&pace, 200, SLOW, false);
    assert_true(thal_pace_allows(&pace, 8));
    assert_false(thal_pace_allows(&pace, 200));
}

static void each_slow_run_on_a_loop_makes_the_way_back_longer(void **state)
{
    (void)state;
    thal_pace pace = {0};
    for (unsigned i = 0; i < 4; i++) {
        assert_int_equal(run_until_allowed(&pace, 1), THAL_QUICK_RUNS_NEEDED << i);
        thal_pace_note(&pace, 1, SLOW, true);
    }
    run_until_allowed(&pace, 1);
    for (int i = 0; i < 2000; i++)
        thal_pace_note(&pace, 1, QUICK, true);
    thal_pace_note(&pace, 1, SLOW, true);
    assert_int_equal(run_until_allowed(&pace, 1), THAL_QUICK_RUNS_NEEDED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_sizes_that_were_quick_are_allowed),
        cmocka_unit_test(each_slow_run_on_a_loop_makes_the_way_back_longer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
