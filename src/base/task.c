#include "base/task.h"

static _Thread_local struct {
    unsigned depth;
    thal_task_queue deferred;
} turn; // NOLINT(cppcoreguidelines-avoid-non-const-global-variables): each thread has its own.

void thal_turn_begin(void)
{
    turn.depth++;
}

void thal_turn_end(void)
{
    /* The turn stays open meanwhile, so that tasks which defer more tasks do not recurse. */
    if (turn.depth == 1) {
        for (thal_task *task; (task = thal_task_pop(&turn.deferred));)
            task->run(task);
    }
    turn.depth--;
}

void thal_turn_defer(thal_task *task)
{
    thal_turn_begin();
    thal_task_push(&turn.deferred, task);
    thal_turn_end();
}
