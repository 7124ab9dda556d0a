#include "base/task.h"

#include "base/checked.h"
#include "expect.h"

typedef struct step {
    thal_task task;
    char *order;
    char letter;
    struct step *then;
} step;

static void run_step(thal_task *task)
{
    step *self = THAL_CONTAINER(task, step, task);
    if (self->then)
        thal_turn_defer(&self->then->task);
    self->order[strlen(self->order)] = self->letter;
}

static void outside_a_turn_a_task_runs_at_once(void **state)
{
    (void)state;
    char order[4] = "";
    step a = {{run_step, NULL}, order, 'a', NULL};
    thal_turn_defer(&a.task);
    assert_string_equal(order, "a");
}

static void the_outermost_turn_runs_tasks_in_order_without_recursing(void **state)
{
    (void)state;
    char order[4] = "";
    step c = {{run_step, NULL}, order, 'c', NULL};
    step b = {{run_step, NULL}, order, 'b', NULL};
    step a = {{run_step, NULL}, order, 'a', &c};
    thal_turn_begin();
    thal_turn_begin();
    thal_turn_defer(&a.task);
    thal_turn_end();
    thal_turn_defer(&b.task);
    assert_string_equal(order, "");
    thal_turn_end();
    assert_string_equal(order, "abc");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(outside_a_turn_a_task_runs_at_once),
        cmocka_unit_test(the_outermost_turn_runs_tasks_in_order_without_recursing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
