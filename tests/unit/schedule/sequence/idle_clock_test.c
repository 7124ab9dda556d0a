#include "schedule/sequence/idle_clock.h"

#include "base/clock.h"
#include "expect.h"

#define MS THAL_NS_PER_MS
#define IDLE_US 1000000

/* From `start_ms` to `end_ms`, the intake runs no probe, and in a pause no timer fires either. */
typedef struct outage {
    uint64_t start_ms;
    uint64_t end_ms;
    bool is_pause;
} outage;

/* When a sequence that idles from time 0 ends. Outside the outage, a probe takes `lag_ms`. */
static uint64_t ending_ms(outage gap, uint64_t lag_ms)
{
    thal_idle_clock clock = {0};
    uint64_t until_ns = thal_idle_clock_read(&clock, MS) + IDLE_US * THAL_NS_PER_US;
    assert_true(thal_idle_clock_run(&clock, MS, IDLE_US));
    uint64_t posted_ms = 0;
    uint64_t probed_ns = 0;
    for (uint64_t now_ms = 1; now_ms < 100000; now_ms++) {
        bool is_out = now_ms >= gap.start_ms && now_ms < gap.end_ms;
        if (posted_ms && !is_out && now_ms >= posted_ms + lag_ms) {
            probed_ns = now_ms * MS;
            posted_ms = 0;
        }
        if (clock.next_ns > now_ms * MS || (is_out && gap.is_pause))
            continue;
        thal_idle_clock_tick(&clock, now_ms * MS, probed_ns);
        posted_ms = posted_ms ? posted_ms : now_ms;
        if (thal_idle_clock_has_passed(&clock, until_ns))
            return now_ms - 1;
    }
    return THAL_NEVER;
}

static void it_keeps_real_time_on_a_server_that_runs(void **state)
{
    (void)state;
    assert_uint_in_range(ending_ms((outage){0}, 0), 1000, 1100);
}

static void an_outage_takes_none_of_the_idle_time_whenever_it_comes(void **state)
{
    (void)state;
    for (uint64_t start_ms = 2; start_ms <= 1000; start_ms += 7) {
        for (uint64_t length_ms = 50; length_ms < 5000; length_ms *= 3) {
            for (int is_pause = 0; is_pause < 2; is_pause++) {
                outage gap = {start_ms, start_ms + length_ms, is_pause};
                assert_uint_in_range(ending_ms(gap, 0) - length_ms, 1000, 1200);
            }
        }
    }
}

static void sequences_still_end_on_a_server_that_is_always_slow(void **state)
{
    (void)state;
    assert_uint_in_range(ending_ms((outage){0}, 500), 1000, 4000);
}

static void a_shorter_idle_time_brings_the_next_tick_forward(void **state)
{
    (void)state;
    thal_idle_clock clock = {0};
    assert_true(thal_idle_clock_run(&clock, 0, UINT64_MAX));
    assert_false(thal_idle_clock_run(&clock, MS, UINT64_MAX));
    assert_int_equal(clock.next_ns, 250 * MS);
    assert_true(thal_idle_clock_run(&clock, 10 * MS, 1));
    assert_int_equal(clock.next_ns, 11 * MS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_keeps_real_time_on_a_server_that_runs),
        cmocka_unit_test(an_outage_takes_none_of_the_idle_time_whenever_it_comes),
        cmocka_unit_test(sequences_still_end_on_a_server_that_is_always_slow),
        cmocka_unit_test(a_shorter_idle_time_brings_the_next_tick_forward),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
