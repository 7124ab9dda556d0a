#include "schedule/batch/check/growth.h"

#include "base/clock.h"
#include "expect.h"

typedef struct timings {
    uint64_t run_us;
    uint64_t row_us;
    unsigned stalls; /* A bit for each growing batch that is held up. */
    uint64_t stall_us;
} timings;

static uint64_t ns_of(timings model, uint32_t rows)
{
    return (model.run_us + rows * model.row_us) * THAL_NS_PER_US;
}

static uint32_t measured_limit(timings model)
{
    thal_growth growth = {.max_rows = THAL_MOST_MEASURED_ROWS, .measures = true};
    for (int i = 0; i < 6; i++) {
        thal_growth_note(&growth, 1, ns_of(model, 1));
        thal_growth_note(&growth, 4, ns_of(model, 4));
    }
    for (uint32_t rows; (rows = thal_growth_next(&growth)); model.stalls >>= 1)
        thal_growth_note(&growth, rows,
                         ns_of(model, rows) + (model.stalls & 1) * model.stall_us * THAL_NS_PER_US);
    return growth.rows;
}

static void the_limit_follows_what_a_row_costs(void **state)
{
    (void)state;
    assert_int_equal(measured_limit((timings){.run_us = 6, .row_us = 1}), 256);
    assert_int_equal(measured_limit((timings){.row_us = 1000}), 25);
    assert_int_equal(measured_limit((timings){.run_us = 1000, .row_us = 40000}), 4);
}

static void a_slow_model_grows_while_its_rows_get_cheaper(void **state)
{
    (void)state;
    assert_int_equal(measured_limit((timings){.run_us = 40000, .row_us = 1000}), 64);
}

static void stalls_do_not_lower_the_limit(void **state)
{
    (void)state;
    for (unsigned stalls = 1; stalls < 7; stalls++) {
        assert_int_equal(measured_limit((timings){6, 1, stalls, 20000}), 256);
        assert_int_equal(measured_limit((timings){6, 1, stalls, 900000}), 256);
    }
}

static void a_size_that_is_always_slow_is_given_up(void **state)
{
    (void)state;
    assert_int_equal(measured_limit((timings){6, 1, ~1U, 900000}), 32);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_limit_follows_what_a_row_costs),
        cmocka_unit_test(a_slow_model_grows_while_its_rows_get_cheaper),
        cmocka_unit_test(stalls_do_not_lower_the_limit),
        cmocka_unit_test(a_size_that_is_always_slow_is_given_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
