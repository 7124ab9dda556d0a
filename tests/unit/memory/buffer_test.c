#include "memory/buffer.h"

#include "expect.h"

static void the_last_reference_refunds(void **state)
{
    (void)state;
    thal_budget budget = {.limit = 100};
    thal_buffer *buffer;
    expect_ok(thal_buffer_create_charged(&budget, 80, &buffer));
    thal_buffer_retain(buffer);
    thal_buffer_release(buffer);
    assert_int_equal(budget.used, 80);
    thal_buffer_release(buffer);
    assert_int_equal(budget.used, 0);
}

static void a_refused_buffer_costs_nothing(void **state)
{
    (void)state;
    thal_budget budget = {.limit = SIZE_MAX};
    thal_buffer *buffer;
    expect_failure(thal_buffer_create_charged(&budget, SIZE_MAX, &buffer), THAL_UNAVAILABLE,
                   "out of memory");
    assert_null(buffer);
    assert_int_equal(budget.used, 0);
}

static void resizing_keeps_the_bytes_and_the_count(void **state)
{
    (void)state;
    thal_budget budget = {.limit = 5000};
    thal_buffer *buffer;
    expect_ok(thal_buffer_create_charged(&budget, 4, &buffer));
    memcpy(buffer->bytes, "abc", 4);
    expect_ok(thal_buffer_resize(&buffer, 5000));
    expect_failure(thal_buffer_resize(&buffer, 5001), THAL_UNAVAILABLE, "byte budget");
    assert_int_equal(budget.used, 5000);
    expect_ok(thal_buffer_resize(&buffer, 10));
    assert_int_equal(budget.used, 10);
    assert_string_equal(buffer->bytes, "abc");
    thal_buffer_release(buffer);
    assert_int_equal(budget.used, 0);
}

static void count_call(void *context)
{
    ++*(int *)context;
}

static void wrapped_memory_is_released_once(void **state)
{
    (void)state;
    int calls = 0;
    thal_buffer *buffer = thal_buffer_wrap(count_call, &calls);
    thal_buffer_retain(buffer);
    thal_buffer_release(buffer);
    assert_int_equal(calls, 0);
    thal_buffer_release(buffer);
    assert_int_equal(calls, 1);
}

static void a_large_buffer_is_used_again_within_a_quarter_of_the_budget(void **state)
{
    (void)state;
    const size_t size = 1 << 20;
    thal_budget budget = {.limit = 4 * size};
    assert_null(thal_buffer_reuse(&budget, size));
    thal_buffer *first = thal_buffer_create(size);
    thal_buffer *second = thal_buffer_create(size);
    uintptr_t newest = (uintptr_t)second;
    thal_buffer_release(first);
    thal_buffer_release(second);

    thal_buffer *again = thal_buffer_reuse(&budget, size - 1);
    assert_int_equal((uintptr_t)again, newest);
    assert_int_equal(budget.used, size - 1);
    assert_null(thal_buffer_reuse(&budget, size));
    thal_buffer_release(again);
    assert_int_equal(budget.used, 0);

    thal_buffer *larger = thal_buffer_create(2 * size + 1024); /* It evicts both cached blocks. */
    assert_null(thal_buffer_reuse(&budget, size));
    thal_buffer_release(larger);
}

static void a_buffer_that_grows_large_evicts_cached_blocks(void **state)
{
    (void)state;
    const size_t size = 32 << 20;
    thal_budget budget = {.limit = 8 * size};
    thal_buffer *growing = thal_buffer_create(1);
    thal_buffer_release(thal_buffer_create(size));
    assert_true(thal_buffer_reallocate(&growing, size));
    assert_null(thal_buffer_reuse(&budget, size));
    thal_buffer_release(growing);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_last_reference_refunds),
        cmocka_unit_test(a_refused_buffer_costs_nothing),
        cmocka_unit_test(resizing_keeps_the_bytes_and_the_count),
        cmocka_unit_test(a_large_buffer_is_used_again_within_a_quarter_of_the_budget),
        cmocka_unit_test(a_buffer_that_grows_large_evicts_cached_blocks),
        cmocka_unit_test(wrapped_memory_is_released_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
