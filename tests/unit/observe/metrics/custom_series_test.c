#include "observe/metrics/metrics.h"

#include "expect.h"

#include <math.h>
#include <stdlib.h>

typedef struct fixture {
    thal_budget budget;
    thal_metrics *metrics;
    thal_text page;
} fixture;

static int set_up(void **state)
{
    fixture *self = *state = calloc(1, sizeof *self);
    return !self || thal_metrics_create(&(thal_metrics_options){0}, &self->budget, &self->metrics);
}

static int tear_down(void **state)
{
    fixture *self = *state;
    thal_metrics_destroy(self->metrics);
    thal_text_deinit(&self->page);
    free(self);
    return 0;
}

static const char *scrape(fixture *self)
{
    self->page.size = 0;
    thal_metrics_write(self->metrics, &self->page);
    return thal_text_string(&self->page);
}

static thal_metric *create(fixture *self, thal_metric_spec spec)
{
    thal_metric *metric;
    expect_ok(thal_metric_create(self->metrics, &spec, &metric));
    return metric;
}

static void expect_refusal(fixture *self, thal_metric_spec spec, const char *part)
{
    thal_metric *metric;
    expect_failure(thal_metric_create(self->metrics, &spec, &metric), THAL_INVALID_ARG, part);
    assert_null(metric);
}

static void equal_labels_share_a_series_until_its_last_handle_goes(void **state)
{
    thal_pair labels[] = {{"b", "\"\\\n\xff"}, {"a", "1"}, {"b", "\"\\\n\xff"}};
    thal_metric_spec spec = {
        .name = "app:hits", .help = "one\ntwo", .labels = labels, .label_count = 2};
    thal_metric *first = create(*state, spec);
    spec.labels++;
    thal_metric *second = create(*state, spec);
    expect_ok(thal_metric_add(first, 1));
    expect_ok(thal_metric_add(second, 0.1));
    thal_metric_destroy(first);
    expect_contains(scrape(*state), "# HELP app:hits one\\ntwo\n# TYPE app:hits counter\n"
                                    "app:hits{a=\"1\",b=\"\\\"\\\\\\n?\"} 1.1\n");
    thal_metric_destroy(second);
    assert_null(strstr(scrape(*state), "app:hits"));
}

static void a_counter_only_rises(void **state)
{
    thal_metric *counter = create(*state, (thal_metric_spec){.name = "c"});
    expect_ok(thal_metric_add(counter, 2));
    expect_failure(thal_metric_add(counter, -1), THAL_INVALID_ARG, "use a gauge");
    expect_failure(thal_metric_add(counter, NAN), THAL_INVALID_ARG, "NaN");
    expect_failure(thal_metric_set(counter, 5), THAL_UNSUPPORTED, "only a gauge");
    assert_true(thal_metric_value(counter) == 2);
    thal_metric_destroy(counter);
}

static void a_gauge_prints_exactly(void **state)
{
    thal_metric *gauge = create(*state, (thal_metric_spec){.name = "g", .kind = THAL_METRIC_GAUGE});
    expect_ok(thal_metric_set(gauge, -0.1));
    expect_ok(thal_metric_add(gauge, -0.2));
    expect_contains(scrape(*state), "\ng -0.30000000000000004\n");
    expect_ok(thal_metric_set(gauge, -INFINITY));
    expect_contains(scrape(*state), "\ng -Inf\n");
    thal_metric_destroy(gauge);
}

static void a_histograms_buckets_are_inclusive_and_cumulative(void **state)
{
    const double bounds[] = {0.5, 2, INFINITY};
    thal_metric_spec spec = {
        .name = "h", .kind = THAL_METRIC_HISTOGRAM, .buckets = bounds, .bucket_count = 3};
    thal_metric *histogram = create(*state, spec);
    expect_ok(thal_metric_add(histogram, 0.5));
    expect_ok(thal_metric_add(histogram, 1));
    expect_ok(thal_metric_add(histogram, 7));
    expect_contains(scrape(*state), "h_bucket{le=\"0.5\"} 1\nh_bucket{le=\"2\"} 2\n"
                                    "h_bucket{le=\"+Inf\"} 3\nh_sum 8.5\nh_count 3\n");
    spec.bucket_count = 1;
    expect_refusal(*state, spec, "other buckets");
    expect_refusal(*state, (thal_metric_spec){.name = "h"}, "clashes with the histogram 'h'");
    expect_refusal(*state, (thal_metric_spec){.name = "h_count"}, "clashes with the histogram 'h'");
    thal_metric_destroy(histogram);
}

static void what_would_spoil_the_page_is_refused(void **state)
{
    expect_refusal(*state, (thal_metric_spec){.name = ""}, "refuses this name");
    expect_refusal(*state, (thal_metric_spec){.name = "1a"}, "refuses this name");
    expect_refusal(*state, (thal_metric_spec){.name = "a b"}, "refuses this name");
    expect_refusal(*state, (thal_metric_spec){.name = "nv_inference_count"}, "server's own");

    thal_pair labels[] = {{"le", ""}, {"le", ""}};
    thal_metric_spec spec = {.name = "m", .labels = labels, .label_count = 2};
    expect_refusal(*state, spec, "given twice");
    labels[1].key = "a-b";
    expect_refusal(*state, spec, "'a-b' cannot name");
    spec.kind = THAL_METRIC_HISTOGRAM;
    expect_refusal(*state, spec, "'le'");
    spec.label_count = 0;
    expect_refusal(*state, spec, "needs finite buckets");
    spec.buckets = (const double[]){2, 1};
    spec.bucket_count = 2;
    expect_refusal(*state, spec, "ascending");
    spec.kind = THAL_METRIC_GAUGE;
    expect_refusal(*state, spec, "takes no buckets");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(equal_labels_share_a_series_until_its_last_handle_goes,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_counter_only_rises, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_gauge_prints_exactly, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_histograms_buckets_are_inclusive_and_cumulative, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(what_would_spoil_the_page_is_refused, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
