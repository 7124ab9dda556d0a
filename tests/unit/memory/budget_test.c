#include "memory/budget.h"

#include "expect.h"
#include "os/thread.h"

static void the_limit_is_exact(void **state)
{
    (void)state;
    thal_budget budget = {.limit = 100};
    expect_ok(thal_budget_charge(&budget, 60));
    expect_failure(thal_budget_charge(&budget, 41), THAL_UNAVAILABLE, "--byte-budget");
    expect_failure(thal_budget_charge(&budget, SIZE_MAX), THAL_UNAVAILABLE, "60 are in use");
    expect_ok(thal_budget_charge(&budget, 40));
    assert_int_equal(budget.used, 100);
}

static void forced_bytes_shut_out_charges_until_refunded(void **state)
{
    (void)state;
    thal_budget budget = {.limit = 100};
    thal_budget_force(&budget, 150);
    expect_failure(thal_budget_charge(&budget, 1), THAL_UNAVAILABLE, "150 are in use");
    thal_budget_refund(&budget, 150);
    expect_ok(thal_budget_charge(&budget, 100));
}

typedef struct contest {
    thal_budget budget;
    atomic_size_t granted;
} contest;

static void *charge_until_refused(void *context)
{
    contest *shared = context;
    thal_status status;
    while (!(status = thal_budget_charge(&shared->budget, 1)))
        shared->granted++;
    thal_status_free(status);
    return NULL;
}

static void racing_threads_get_exactly_the_limit(void **state)
{
    (void)state;
    contest shared = {.budget.limit = 200000};
    pthread_t threads[4];
    for (size_t i = 0; i < 4; i++)
        expect_ok(thal_thread_start("test", charge_until_refused, &shared, &threads[i]));
    for (size_t i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(shared.granted, 200000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_limit_is_exact),
        cmocka_unit_test(forced_bytes_shut_out_charges_until_refunded),
        cmocka_unit_test(racing_threads_get_exactly_the_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
