/* The analyzer's search, against a simulated server whose best config is known. */
#include "tools/analyze/search.h"

#include "base/checked.h"
#include "expect.h"

#include <math.h>

typedef thal_measurement (*simulator)(thal_trial trial);

typedef struct outcome {
    thal_measurement history[2048];
    size_t count;
    thal_measurement best;
} outcome;

/* A batch takes 10 ms and 0.5 ms a row. Three instances fill the machine, and each takes 100 bytes.
 * Two threads are best, and a queue delay only costs. */
static thal_measurement simulate(thal_trial trial)
{
    const uint32_t *knobs = trial.variant.knobs;
    double instances = fmax(knobs[THAL_KNOB_INSTANCES], 1);
    double busy = fmin(fmin(instances, 3), trial.load);
    double rows = fmin(fmax(knobs[THAL_KNOB_BATCH], 1), trial.load / busy);
    double batch_ms = (10 + rows / 2) * (knobs[THAL_KNOB_THREADS] == 2 ? 0.8 : 1) +
                      knobs[THAL_KNOB_DELAY] / 1000.0;
    double throughput = busy * rows / batch_ms * 1000;
    return (thal_measurement){.trial = trial,
                              .throughput = throughput,
                              .p99_ms = trial.load / throughput * 1000,
                              .memory_bytes = 100 * instances};
}

static thal_search wide_search(void)
{
    return (thal_search){.knobs = {[THAL_KNOB_BATCH] = thal_values_doubling(1, 16),
                                   [THAL_KNOB_INSTANCES] = {{1, 2, 3, 4, 5}, 5},
                                   [THAL_KNOB_THREADS] = {{0, 1, 2, 4}, 4},
                                   [THAL_KNOB_DELAY] = {{0, 200, 1000}, 3}},
                         .request_batches = {{1}, 1},
                         .loads = thal_values_doubling(1, 64),
                         .finalist_count = 3};
}

static void play(const thal_search *search, simulator measure, outcome *out)
{
    for (out->count = 0;; out->count++) {
        assert_true(out->count < THAL_COUNT(out->history));
        thal_search_state state = thal_search_advance(search, out->history, out->count);
        if (!state.trials_left) {
            assert_true(state.ranked_count > 0);
            out->best = state.ranking[0];
            return;
        }
        out->history[out->count] = measure(state.next);
    }
}

static void climbs_to_the_best_config_in_fewer_trials_than_the_grid(void **state)
{
    (void)state;
    thal_search search = wide_search();
    outcome quick;
    outcome brute;
    play(&search, simulate, &quick);
    thal_variant expected = {
        {[THAL_KNOB_BATCH] = 16, [THAL_KNOB_INSTANCES] = 3, [THAL_KNOB_THREADS] = 2}};
    assert_true(thal_variant_equal(quick.best.trial.variant, expected));
    assert_true(quick.best.trial.confirms);
    search.grid = true;
    play(&search, simulate, &brute);
    assert_true(thal_variant_equal(brute.best.trial.variant, expected));
    assert_true(quick.count < brute.count);
}

static void keeps_to_each_limit(void **state)
{
    (void)state;
    thal_search search = wide_search();
    outcome result;
    search.goal = (thal_goal){.latency_ms = 12};
    play(&search, simulate, &result);
    assert_true(result.best.p99_ms <= 12 && result.best.throughput > 600);
    search.goal = (thal_goal){.memory_bytes = 250};
    search.origin.knobs[THAL_KNOB_INSTANCES] = 5;
    play(&search, simulate, &result);
    assert_int_equal(result.best.trial.variant.knobs[THAL_KNOB_INSTANCES], 2);
    search.goal = (thal_goal){.throughput = 1e6};
    play(&search, simulate, &result);
    assert_false(thal_goal_is_met(&search.goal, &result.best));
    assert_true(result.best.throughput > 3000);
}

static thal_measurement lucky_once(thal_trial trial)
{
    bool lucky = trial.variant.knobs[THAL_KNOB_INSTANCES] == 2 && !trial.confirms;
    return (thal_measurement){.trial = trial, .throughput = lucky ? 500 : 100};
}

static void a_lucky_figure_does_not_unseat_the_default(void **state)
{
    (void)state;
    thal_search search = wide_search();
    outcome result;
    play(&search, lucky_once, &result);
    assert_true(thal_variant_is_default(result.best.trial.variant));
    for (size_t i = 0; i < result.count; i++)
        assert_true(result.history[i].trial.load <= 8); /* Every sweep is flat. */
}

static thal_measurement failing_when_large(thal_trial trial)
{
    if (trial.variant.knobs[THAL_KNOB_BATCH] > 4)
        return (thal_measurement){.trial = trial, .failed = true};
    return simulate(trial);
}

static void goes_on_without_configs_that_fail(void **state)
{
    (void)state;
    thal_search search = wide_search();
    search.origin.knobs[THAL_KNOB_BATCH] = 8;
    outcome result;
    play(&search, failing_when_large, &result);
    assert_int_equal(result.best.trial.variant.knobs[THAL_KNOB_BATCH], 4);
}

static void doubling_ends_on_its_bound(void **state)
{
    (void)state;
    thal_values values = thal_values_doubling(3, 20);
    assert_int_equal(values.count, 4);
    assert_memory_equal(values.items, ((uint32_t[]){3, 6, 12, 20}), 4 * sizeof(uint32_t));
    assert_int_equal(thal_values_doubling(1, UINT32_MAX).count, 33);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(climbs_to_the_best_config_in_fewer_trials_than_the_grid),
        cmocka_unit_test(keeps_to_each_limit),
        cmocka_unit_test(a_lucky_figure_does_not_unseat_the_default),
        cmocka_unit_test(goes_on_without_configs_that_fail),
        cmocka_unit_test(doubling_ends_on_its_bound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
