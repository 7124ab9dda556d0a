#include "request/backlog.h"

#include "memory/budget.h"

#include <cmocka.h>

enum {
    MIB = 1 << 20,
    LONG_TICKS = 10 * THAL_BACKLOG_STALLED_TICKS,
};

typedef struct scene {
    thal_budget budget;
    thal_backlogs *backlogs;
    thal_request *stream; /* Runs on instance 0. */
    thal_request *other;  /* Queued, until a test starts it. */
} scene;

static thal_request *add(scene *self)
{
    thal_request *request = thal_request_create();
    request->budget = &self->budget;
    assert_null(thal_backlogs_add(self->backlogs, request));
    return request;
}

static void drop(thal_request *request)
{
    thal_backlog_remove(request);
    thal_request_release(request);
}

static int set_up(void **state)
{
    scene *self = *state = test_calloc(1, sizeof *self);
    self->budget.limit = 1 << 30;
    assert_null(thal_backlogs_create(NULL, 2, &self->backlogs));
    self->stream = add(self);
    self->other = add(self);
    thal_backlog_start(self->stream, 0);
    return 0;
}

static int tear_down(void **state)
{
    scene *self = *state;
    drop(self->stream);
    drop(self->other);
    thal_backlogs_destroy(self->backlogs);
    test_free(self);
    return 0;
}

/* The model sends all that it may before each tick. */
static void run(scene *self, int ticks)
{
    for (int i = 0; i < ticks; i++) {
        while (!thal_request_is_cancelled(self->stream) &&
               !thal_request_is_congested(self->stream)) {
            thal_backlog_filter(self->stream, NULL, false);
            thal_request_add_unread(self->stream, MIB);
            thal_budget_force(&self->budget, MIB);
        }
        thal_backlogs_tick(self->backlogs);
    }
}

static void assert_only_paused(const scene *self)
{
    assert_int_equal(self->budget.used, 2 * MIB);
    assert_false(thal_request_is_cancelled(self->stream));
}

static void a_stream_that_holds_nobody_up_is_only_paused(void **state)
{
    scene *self = *state;
    thal_backlog_start(self->other, 1);
    run(self, LONG_TICKS);
    assert_only_paused(self);
}

static void so_is_one_whose_instance_serves_others(void **state)
{
    scene *self = *state;
    thal_backlog_start(self->other, 0);
    for (int i = 0; i < LONG_TICKS; i++) {
        thal_backlog_filter(self->other, NULL, false);
        run(self, THAL_BACKLOG_EXTEND_AFTER_TICKS - 1);
    }
    assert_only_paused(self);
}

static void a_request_that_is_open_on_the_same_instance_counts_as_waiting(void **state)
{
    scene *self = *state;
    thal_backlog_start(self->other, 0);
    run(self, THAL_BACKLOG_EXTEND_AFTER_TICKS + 1);
    assert_true(self->budget.used > 2 * (size_t)MIB);
}

static void a_stalled_stream_grows_to_the_limit_and_then_ends_with_an_error(void **state)
{
    scene *self = *state;
    run(self, THAL_BACKLOG_STALLED_TICKS - 1);
    assert_int_equal(self->budget.used, THAL_BACKLOG_LIMIT + MIB);
    assert_false(thal_request_is_cancelled(self->stream));
    run(self, 1);
    assert_true(thal_request_is_cancelled(self->stream));
    assert_false(thal_request_is_congested(self->stream));

    assert_null(thal_backlog_filter(self->stream, thal_response_create(0), false));
    thal_response *last = thal_backlog_filter(self->stream, NULL, true);
    assert_int_equal(thal_status_code(last->body.error), THAL_CANCELLED);
    thal_response_destroy(last);
}

static void a_client_that_keeps_reading_is_never_given_up(void **state)
{
    scene *self = *state;
    for (int i = 0; i < 10; i++) {
        run(self, THAL_BACKLOG_STALLED_TICKS - 1);
        thal_request_remove_unread(self->stream, 1);
    }
    assert_false(thal_request_is_cancelled(self->stream));
    assert_true(self->budget.used <= THAL_BACKLOG_LIMIT + MIB);
}

static void backlogs_leave_half_of_the_budget(void **state)
{
    scene *self = *state;
    self->budget.limit = 64 * (size_t)MIB;
    run(self, LONG_TICKS);
    assert_uint_in_range(self->budget.used, 28 * MIB, 34 * MIB);
    assert_true(thal_request_is_cancelled(self->stream));
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(a_stream_that_holds_nobody_up_is_only_paused),
        TEST(so_is_one_whose_instance_serves_others),
        TEST(a_request_that_is_open_on_the_same_instance_counts_as_waiting),
        TEST(a_stalled_stream_grows_to_the_limit_and_then_ends_with_an_error),
        TEST(a_client_that_keeps_reading_is_never_given_up),
        TEST(backlogs_leave_half_of_the_budget),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
