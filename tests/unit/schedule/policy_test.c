/* The queue and the batching policy, on a clock that the test sets. */
#include "schedule/policy.h"

#include "base/checked.h"
#include "base/clock.h"

#include <cmocka.h>

#define US THAL_NS_PER_US

typedef struct bench {
    thal_queue queue;
    thal_request *requests[16];
    size_t count;
} bench;

static thal_request *push(bench *self, uint32_t rows, uint64_t at_us, uint64_t priority,
                          uint64_t timeout_us)
{
    thal_request *request = self->requests[self->count++] = thal_request_create();
    request->rows = rows;
    request->timing.queued_ns = at_us * US;
    request->body.priority = priority;
    request->body.timeout_us = timeout_us;
    assert_null(thal_queue_push(&self->queue, request));
    return request;
}

static void finish(bench *self)
{
    for (thal_request *request; (request = thal_queue_first(&self->queue));)
        thal_queue_remove(&self->queue, request);
    assert_int_equal(self->queue.count, 0);
    assert_int_equal(thal_queue_next_expiry(&self->queue), THAL_NEVER);
    thal_queue_deinit(&self->queue);
    for (size_t i = 0; i < self->count; i++)
        thal_request_release(self->requests[i]);
}

/* `order` lists requests by the digit of their arrival. */
static void assert_order(const bench *self, const char *order)
{
    const thal_request *request = thal_queue_first(&self->queue);
    for (; *order; order++, request = thal_queue_next(&self->queue, request))
        assert_ptr_equal(request, self->requests[*order - '0']);
    assert_null(request);
}

static void decides_as_triton_documents(void **state)
{
    (void)state;
    static const uint32_t preferred[] = {2, 4};
    static const struct {
        const char *rows;
        uint64_t delay_us;
        uint64_t now_us;
        size_t expected;
    } cases[] = {
        {"1", 0, 10, 1},       /* With no delay nothing waits. */
        {"111", 0, 10, 2},     /* A preferred size still wins. */
        {"1", 7, 16, 0},       /* One microsecond early, */
        {"1", 7, 17, 1},       /* and on time. */
        {"11111", 7, 10, 4},   /* The largest preferred size that is reached. */
        {"11111", 7, 17, 5},   /* Once overdue, all that fits. */
        {"3", 7, 10, 0},       /* It could still become 4, */
        {"32", 7, 10, 1},      /* but this cannot. */
        {"5", 7, 10, 1},       /* Already past every preferred size. */
        {"3341", 7, 17, 2},    /* A request is never split or skipped. */
        {"00000000", 7, 10, 4} /* Empty requests take a place each. */
    };
    for (size_t i = 0; i < THAL_COUNT(cases); i++) {
        bench self = {0};
        thal_queue_init(&self.queue, &(thal_queue_rules){0});
        for (const char *rows = cases[i].rows; *rows; rows++)
            push(&self, (uint32_t)(*rows - '0'), 10, 0, 0);
        thal_batch_policy policy = {8, preferred, 2, cases[i].delay_us, NULL, 0};
        thal_request *batch[8];
        thal_decision decision =
            thal_policy_decide(&policy, &self.queue, cases[i].now_us * US, batch);
        assert_int_equal(decision.count, cases[i].expected);
        assert_int_equal(decision.wait_ns, cases[i].expected ? THAL_NEVER : 17 * US);
        finish(&self);
    }
}

static void rows_wait_to_be_used_until_the_delay_is_over(void **state)
{
    (void)state;
    bench self = {0};
    thal_queue_init(&self.queue, &(thal_queue_rules){0});
    thal_batch_policy policy = {.max_rows = 4, .delay_us = 7};
    assert_int_equal(thal_policy_decide_rows(&policy, 3, &self.queue, 0).wait_ns, THAL_NEVER);
    push(&self, 1, 10, 0, 0);
    push(&self, 1, 12, 0, 0);
    thal_decision early = thal_policy_decide_rows(&policy, 3, &self.queue, 17 * US - 1);
    assert_int_equal(early.count, 0);
    assert_int_equal(early.wait_ns, 17 * US);
    assert_int_equal(thal_policy_decide_rows(&policy, 3, &self.queue, 17 * US).count, 2);
    assert_int_equal(thal_policy_decide_rows(&policy, 2, &self.queue, 12 * US).count, 2);
    policy.delay_us = 0;
    assert_int_equal(thal_policy_decide_rows(&policy, 3, &self.queue, 0).count, 2);
    finish(&self);
}

static void timeouts_are_due_in_their_own_order(void **state)
{
    (void)state;
    bench self = {0};
    thal_queue_init(&self.queue, &(thal_queue_rules){0});
    push(&self, 1, 10, 0, 100);
    push(&self, 1, 11, 0, 0);
    push(&self, 1, 12, 0, 5);
    push(&self, 1, 13, 0, UINT64_MAX);
    thal_link expired;
    thal_list_init(&expired);
    assert_int_equal(thal_queue_next_expiry(&self.queue), 17 * US);
    thal_queue_expire(&self.queue, 17 * US - 1, &expired);
    assert_order(&self, "0123");
    thal_queue_expire(&self.queue, 17 * US, &expired);
    assert_order(&self, "013");
    assert_ptr_equal(expired.next, &self.requests[2]->queue_link);
    assert_int_equal(thal_queue_next_expiry(&self.queue), 110 * US);
    finish(&self);
}

static void delayed_requests_stay_ahead_of_lower_priorities(void **state)
{
    (void)state;
    bench self = {0};
    thal_queue_rules rules = {.level_count = UINT64_MAX,
                              .default_priority = 5,
                              .default_policy = {.delay_on_timeout = true, .max_size = 4}};
    thal_queue_init(&self.queue, &rules);
    push(&self, 1, 0, UINT64_MAX, 0);
    push(&self, 1, 0, 0, 1);
    push(&self, 1, 0, 0, 2);
    push(&self, 1, 0, 5, 0);
    thal_queue_expire(&self.queue, 2 * US, NULL);
    assert_int_equal(thal_queue_limit_reached(&self.queue, self.requests[1]), 0);
    push(&self, 1, 3, 0, 0);
    push(&self, 1, 3, 1, 0);
    assert_order(&self, "534120");
    assert_int_equal(thal_queue_limit_reached(&self.queue, self.requests[1]), 4);
    assert_int_equal(thal_queue_limit_reached(&self.queue, self.requests[0]), 0);

    thal_link cancelled;
    thal_list_init(&cancelled);
    thal_request_cancel(self.requests[1]);
    thal_request_cancel(self.requests[0]);
    thal_queue_sweep(&self.queue, 4, &cancelled);
    push(&self, 1, 4, 0, 0);
    assert_order(&self, "534620");
    finish(&self);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decides_as_triton_documents),
        cmocka_unit_test(rows_wait_to_be_used_until_the_delay_is_over),
        cmocka_unit_test(timeouts_are_due_in_their_own_order),
        cmocka_unit_test(delayed_requests_stay_ahead_of_lower_priorities),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
