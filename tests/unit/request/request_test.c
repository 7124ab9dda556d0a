#include "request/response.h"

#include <cmocka.h>

static void count_call(void *context)
{
    ++*(int *)context;
}

static thal_request *child_of(thal_request *parent)
{
    thal_request *child;
    assert_null(thal_request_create_from(&parent->body, parent, &child));
    return child;
}

static void cancelling_reaches_descendants_and_not_ancestors(void **state)
{
    (void)state;
    thal_request *root = thal_request_create();
    thal_request *middle = child_of(root);
    thal_request *leaf = child_of(middle);
    int calls = 0;
    thal_request_watch(leaf, count_call, &calls);
    thal_request_cancel(middle);
    thal_request_cancel(middle);
    assert_int_equal(calls, 1);
    assert_false(thal_request_is_cancelled(root));
    thal_request_release(root);
    thal_request_release(middle);
    assert_true(thal_request_is_cancelled(leaf));
    assert_int_equal(leaf->body.call_depth, 2);
    thal_request_release(leaf);
}

static void a_watcher_hears_of_a_cancellation_that_came_before_it(void **state)
{
    (void)state;
    thal_request *root = thal_request_create();
    thal_request_cancel(root);
    thal_request *child = child_of(root);
    int calls = 0;
    thal_request_watch(root, count_call, &calls);
    thal_request_watch(child, count_call, &calls);
    assert_int_equal(calls, 2);
    thal_request_release(child);
    thal_request_release(root);
}

static void unread_responses_congest_until_they_are_destroyed(void **state)
{
    (void)state;
    thal_budget budget = {.limit = 1};
    thal_request *root = thal_request_create();
    thal_request *producer = child_of(root);
    int calls = 0;
    thal_request_watch(producer, count_call, &calls);

    thal_response *response = thal_response_create(1);
    assert_non_null(thal_tensor_allocate(response->body.outputs, 2 << 20));
    response->body.output_count = 1;
    thal_response_bind(response, root, &budget);
    assert_true(thal_request_is_congested(producer));
    assert_true(budget.used > 2 << 20);

    thal_response_destroy(response);
    assert_false(thal_request_is_congested(producer));
    assert_int_equal(calls, 1);
    assert_int_equal(budget.used, 0);
    thal_request_release(producer);
    thal_request_release(root);
}

static void shapes_that_overflow_are_refused_even_when_empty(void **state)
{
    (void)state;
    size_t count;
    assert_false(thal_shape_count((int64_t[]){0, INT64_MAX, 4}, 3, &count));
    assert_false(thal_shape_count((int64_t[]){2, -1}, 2, &count));
    assert_true(thal_shape_count((int64_t[]){3, 0}, 2, &count));
    assert_int_equal(count, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cancelling_reaches_descendants_and_not_ancestors),
        cmocka_unit_test(a_watcher_hears_of_a_cancellation_that_came_before_it),
        cmocka_unit_test(unread_responses_congest_until_they_are_destroyed),
        cmocka_unit_test(shapes_that_overflow_are_refused_even_when_empty),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
