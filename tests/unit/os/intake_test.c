#include "os/intake.h"

#include "base/clock.h"
#include "expect.h"

static void post(void *queue, thal_task *task)
{
    thal_task_push(queue, task);
}

static void run_only_task(thal_task_queue *queue)
{
    thal_task *task = thal_task_pop(queue);
    assert_non_null(task);
    assert_null(queue->first);
    task->run(task);
}

static void the_slowest_queue_sets_the_time_until_the_intake_closes(void **state)
{
    (void)state;
    thal_intake *intake;
    expect_ok(thal_intake_create(&intake));
    assert_int_equal(thal_intake_probe(intake), THAL_NEVER);
    thal_task_queue quick = {0};
    thal_task_queue slow = {0};
    expect_ok(thal_intake_add(intake, post, &quick));
    expect_ok(thal_intake_add(intake, post, &slow));
    uint64_t start_ns = thal_now_ns();
    for (int i = 0; i < 3; i++) {
        assert_true(thal_intake_probe(intake) < start_ns);
        run_only_task(&quick);
    }
    run_only_task(&slow);
    assert_uint_in_range(thal_intake_probe(intake), start_ns, thal_now_ns());

    thal_intake_close(intake);
    run_only_task(&quick);
    run_only_task(&slow);
    assert_int_equal(thal_intake_probe(intake), THAL_NEVER);
    assert_null(quick.first);
    thal_intake_destroy(intake);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_slowest_queue_sets_the_time_until_the_intake_closes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
