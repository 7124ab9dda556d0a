#include "schedule/batch/latency_target.h"

#include "base/clock.h"

#include <cmocka.h>

#define MS THAL_NS_PER_MS

enum {
    MOST_ROWS = 16,
    NOW_MS = 1000
};

static thal_run_times times_of(uint64_t batch_ms, uint64_t row_ms)
{
    thal_run_times times = {0};
    for (uint32_t rows = 1; rows <= MOST_ROWS; rows *= 2)
        thal_run_times_add(&times, rows, (batch_ms + row_ms * rows) * MS);
    return times;
}

static thal_ready_batch ready(uint32_t rows, uint64_t waited_ms)
{
    return (thal_ready_batch){rows, (NOW_MS - waited_ms) * MS, NOW_MS * MS};
}

static void a_batch_is_cut_short_only_if_that_is_cheap_and_keeps_the_oldest_on_time(void **state)
{
    (void)state;
    thal_latency_target target = {.target_ns = 100 * MS, .instance_count = 1};
    thal_run_times proportional = times_of(0, 5);
    thal_run_times mostly_fixed = times_of(40, 2);
    thal_run_times unknown = {0};
    uint64_t now_ns = NOW_MS * MS;
    assert_int_equal(thal_latency_target_rows(&target, &proportional, ready(16, 10), now_ns), 16);
    assert_int_equal(thal_latency_target_rows(&target, &proportional, ready(16, 45), now_ns), 9);
    assert_int_equal(thal_latency_target_rows(&target, &proportional, ready(16, 95), now_ns), 16);
    assert_int_equal(thal_latency_target_rows(&target, &mostly_fixed, ready(16, 30), now_ns), 16);
    assert_int_equal(thal_latency_target_rows(&target, &unknown, ready(16, 45), now_ns), 16);
}

/* How long a batch of 3 that has waited that long is held back, just after a batch of 5. */
static uint64_t wait_ms(thal_latency_target *target, const thal_run_times *times,
                        uint64_t waited_ms)
{
    target->running_count = 1;
    thal_latency_target_note_end(target, 5, 3, MOST_ROWS, NOW_MS * MS);
    uint64_t until_ns = thal_latency_target_wait(target, times, ready(3, waited_ms), NOW_MS * MS);
    return until_ns > NOW_MS * MS ? (until_ns + MS / 2) / MS - NOW_MS : 0;
}

static void it_waits_for_returning_clients_while_that_pays_and_time_allows(void **state)
{
    (void)state;
    const thal_latency_target running = {
        .target_ns = 100 * MS, .instance_count = 1, .running_rows = 5};
    thal_run_times fixed = times_of(40, 0);
    thal_run_times proportional = times_of(0, 5);
    thal_latency_target target = running;
    assert_int_equal(wait_ms(&target, &fixed, 0), 20);
    assert_int_equal(thal_latency_target_wait(&target, &fixed, ready(8, 0), NOW_MS * MS), 0);
    target = running;
    assert_int_equal(wait_ms(&target, &fixed, 43), 7);
    target = running;
    assert_int_equal(wait_ms(&target, &proportional, 0), 0);

    thal_run_times mostly_proportional = times_of(4, 5);
    target = running;
    assert_int_equal(wait_ms(&target, &mostly_proportional, 0), 2);
    thal_ready_batch grown = {4, NOW_MS * MS, (NOW_MS + 1) * MS};
    assert_int_equal(
        thal_latency_target_wait(&target, &mostly_proportional, grown, grown.newest_ns),
        (NOW_MS + 3) * MS);

    target = running;
    target.instance_count = 3; /* Each instance's share is already here. */
    assert_int_equal(wait_ms(&target, &fixed, 0), 0);
}

static void it_stops_waiting_for_clients_that_do_not_return(void **state)
{
    (void)state;
    thal_run_times fixed = times_of(40, 0);
    for (uint32_t rows = 5; rows <= 8; rows += 3) {
        thal_latency_target target = {.target_ns = 100 * MS, .instance_count = 1};
        size_t waits = 0;
        for (int i = 0; i < 1000; i++) {
            target.running_rows = 5;
            waits += wait_ms(&target, &fixed, 0) > 0;
            thal_latency_target_note_start(&target, rows);
        }
        assert_true(rows == 8 ? waits == 1000 : waits < 20);
    }
}

static void a_batch_waits_for_a_core_until_it_is_late(void **state)
{
    (void)state;
    thal_run_times fixed = times_of(40, 0);
    for (size_t cores = 1; cores <= 2; cores++) {
        thal_latency_target target = {.target_ns = 100 * MS, .instance_count = cores};
        thal_latency_target_note_start(&target, 5);
        assert_int_equal(thal_latency_target_wait(&target, &fixed, ready(3, 30), NOW_MS * MS),
                         cores == 1 ? (NOW_MS + 70) * MS : 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_batch_is_cut_short_only_if_that_is_cheap_and_keeps_the_oldest_on_time),
        cmocka_unit_test(it_waits_for_returning_clients_while_that_pays_and_time_allows),
        cmocka_unit_test(it_stops_waiting_for_clients_that_do_not_return),
        cmocka_unit_test(a_batch_waits_for_a_core_until_it_is_late),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
