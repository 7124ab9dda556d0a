#include "observe/metrics/stats.h"

#include "expect.h"
#include "os/thread.h"

#include <stdlib.h>

typedef struct fixture {
    thal_budget budget;
    thal_metrics *metrics;
    thal_text page;
    thal_schema *schema;
    thal_pb_store store;
    thal_pb config;
    thal_stats *stats;
} fixture;

/* The phases last 2, 4, 8 and 16 µs, and the whole request 50. */
static const thal_timing timing = {1000, 2000, 4000, 8000, 16000, 32000, 0, THAL_CACHE_UNUSED};
enum {
    END_NS = 51000
};

static int set_up(void **state)
{
    fixture *self = *state = calloc(1, sizeof *self);
    if (!self)
        return -1;
    expect_ok(thal_metrics_create(&(thal_metrics_options){0}, &self->budget, &self->metrics));
    expect_ok(thal_schema_create(&self->schema));
    thal_pb_store_init(&self->store, self->schema);
    self->config = thal_pb_create(&self->store, "inference.ModelConfig");
    thal_pb_set_string(self->config, "name", "m");
    expect_ok(thal_stats_create(self->metrics, self->config, 3, &self->stats));
    return 0;
}

static int tear_down(void **state)
{
    fixture *self = *state;
    thal_stats_destroy(self->stats);
    thal_pb_store_deinit(&self->store);
    thal_schema_destroy(self->schema);
    thal_metrics_destroy(self->metrics);
    thal_text_deinit(&self->page);
    free(self);
    return 0;
}

static thal_pb describe(fixture *self)
{
    thal_pb statistics = thal_pb_create(&self->store, "inference.ModelStatistics");
    thal_stats_describe(self->stats, statistics);
    return statistics;
}

static const char *scrape(fixture *self)
{
    self->page.size = 0;
    thal_metrics_write(self->metrics, &self->page);
    return thal_text_string(&self->page);
}

static void expect_duration(thal_pb parent, const char *field, int64_t count, int64_t ns)
{
    assert_true(thal_pb_has(parent, field));
    assert_int_equal(thal_pb_int(thal_pb_child(parent, field), "count"), count);
    assert_int_equal(thal_pb_int(thal_pb_child(parent, field), "ns"), ns);
}

static void each_phase_counts_for_successes_only(void **state)
{
    fixture *self = *state;
    thal_stats_record_request(self->stats, &timing, END_NS, 5, THAL_OUTCOME_SUCCESS);
    thal_stats_record_request(self->stats, &timing, 1700, 9, THAL_OUTCOME_CANCELLED);
    thal_pb statistics = describe(self);
    assert_int_equal(thal_pb_int(statistics, "inference_count"), 5);
    thal_pb phases = thal_pb_child(statistics, "inference_stats");
    expect_duration(phases, "success", 1, 50000);
    expect_duration(phases, "fail", 1, 700);
    expect_duration(phases, "queue", 1, 2000);
    expect_duration(phases, "compute_input", 1, 4000);
    expect_duration(phases, "compute_infer", 1, 8000);
    expect_duration(phases, "compute_output", 1, 16000);
    expect_duration(phases, "cache_hit", 0, 0);

    thal_stats_publish(self->stats, 1500000000);
    const char *page = scrape(self);
    expect_contains(page, "failure{model=\"m\",reason=\"CANCELED\",version=\"3\"} 1\n");
    expect_contains(page, "nv_inference_compute_infer_duration_us{model=\"m\",version=\"3\"} 8\n");
    expect_contains(page, "nv_model_load_duration_secs{model=\"m\",version=\"3\"} 1.5\n");
    expect_contains(
        page, "request_duration_seconds_bucket{model=\"m\",version=\"3\",le=\"2.5e-05\"} 0\n");
    expect_contains(page,
                    "request_duration_seconds_bucket{model=\"m\",version=\"3\",le=\"5e-05\"} 1\n");
}

static void batches_are_listed_by_size_however_large(void **state)
{
    fixture *self = *state;
    thal_stats_record_batch(self->stats, 8, &timing);
    thal_stats_record_batch(self->stats, INT32_MAX, &timing);
    thal_stats_record_batch(self->stats, 1, &timing);
    thal_stats_record_batch(self->stats, 8, &timing);
    thal_pb statistics = describe(self);
    assert_int_equal(thal_pb_count(statistics, "batch_stats"), 3);
    assert_string_equal(thal_pb_lookup(statistics, "batch_stats.0.batch_size"), "1");
    assert_string_equal(thal_pb_lookup(statistics, "batch_stats.2.batch_size"), "2147483647");
    expect_duration(thal_pb_child_at(statistics, "batch_stats", 1), "compute_infer", 2, 16000);
}

static void an_endless_stream_counts_under_the_last_index(void **state)
{
    fixture *self = *state;
    for (uint64_t i = 0; i < 5000; i++)
        thal_stats_record_response(self->stats, i, THAL_RESPONSE_SUCCESS, 10, 11);
    thal_stats_record_response(self->stats, 0, THAL_RESPONSE_EMPTY, 10, 15);
    thal_pb statistics = describe(self);
    assert_int_equal(thal_pb_count(statistics, "response_stats"), 1024);
    thal_pb first = thal_pb_find(statistics, "response_stats", "0");
    expect_duration(first, "compute_infer", 2, 6);
    expect_duration(first, "empty_response", 1, 5);
    expect_duration(thal_pb_find(statistics, "response_stats", "1023"), "success", 3977, 3977);
}

static void of_two_published_copies_only_the_newer_shows(void **state)
{
    fixture *self = *state;
    assert_null(strstr(scrape(self), "model=\"m\""));
    thal_stats_add_pending(self->stats, 7);
    thal_stats_publish(self->stats, 0);
    thal_stats *newer;
    expect_ok(thal_stats_create(self->metrics, self->config, 3, &newer));
    thal_stats_publish(newer, 0);
    expect_contains(scrape(self),
                    "gauge\nnv_inference_pending_request_count{model=\"m\",version=\"3\"} 0\n#");
    thal_stats_destroy(newer);
    expect_contains(scrape(self),
                    "nv_inference_pending_request_count{model=\"m\",version=\"3\"} 7\n");
}

static void *record_many(void *stats)
{
    for (int i = 0; i < 50000; i++)
        thal_stats_record_request(stats, &timing, END_NS, 2, THAL_OUTCOME_SUCCESS);
    return NULL;
}

static void every_snapshot_is_consistent_while_threads_record(void **state)
{
    fixture *self = *state;
    pthread_t threads[3];
    for (size_t i = 0; i < 3; i++)
        expect_ok(thal_thread_start("test", record_many, self->stats, &threads[i]));
    for (int i = 0; i < 1000; i++) {
        thal_pb statistics = describe(self);
        int64_t count = thal_pb_int(statistics, "inference_count") / 2;
        thal_pb phases = thal_pb_child(statistics, "inference_stats");
        expect_duration(phases, "compute_input", count, count * 4000);
        expect_duration(phases, "compute_output", count, count * 16000);
    }
    for (size_t i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(thal_pb_int(describe(self), "inference_count"), 300000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(each_phase_counts_for_successes_only, set_up, tear_down),
        cmocka_unit_test_setup_teardown(batches_are_listed_by_size_however_large, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(an_endless_stream_counts_under_the_last_index, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(of_two_published_copies_only_the_newer_shows, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(every_snapshot_is_consistent_while_threads_record, set_up,
                                        tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
