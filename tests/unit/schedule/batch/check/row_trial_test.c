#include "schedule/batch/check/row_trial.h"

#include "base/checked.h"
#include "base/clock.h"
#include "expect.h"

#include <math.h>

/* A model of one float a row: gives the result for row `at`, or NaN to fail the batch. */
typedef float mock_model(const float *rows, size_t count, size_t at);

static float doubles(const float *rows, size_t count, size_t at)
{
    (void)count;
    return 2 * rows[at];
}

static float rounds_by_batch_size(const float *rows, size_t count, size_t at)
{
    return rows[at] * (count > 1 ? 1.00001F : 1);
}

static float adds_its_neighbour(const float *rows, size_t count, size_t at)
{
    return rows[at] + rows[(at + 1) % count];
}

static float adds_its_place(const float *rows, size_t count, size_t at)
{
    (void)count;
    return rows[at] + (float)at;
}

static float mixes_large_batches(const float *rows, size_t count, size_t at)
{
    return rows[count > 32 ? 0 : at];
}

static float takes_up_to_32_rows(const float *rows, size_t count, size_t at)
{
    return count > 32 ? NAN : rows[at];
}

static float takes_one_row(const float *rows, size_t count, size_t at)
{
    return count > 1 ? NAN : rows[at];
}

static float always_fails(const float *rows, size_t count, size_t at)
{
    (void)rows, (void)count, (void)at;
    return NAN;
}

static float is_constant(const float *rows, size_t count, size_t at)
{
    (void)rows, (void)count, (void)at;
    return 1;
}

static thal_response *run(mock_model *model, const thal_request *request)
{
    const thal_tensor *input = &request->body.inputs[0];
    thal_tensor output = {
        .name = "y", .datatype = THAL_TYPE_FP32, .rank = 2, .shape = input->shape};
    thal_response_body body = {.outputs = &output, .output_count = 1};
    float *results = thal_tensor_allocate(&output, input->size);
    for (size_t i = 0; i < request->rows && !body.error; i++) {
        results[i] = model(input->data, request->rows, i);
        if (isnan(results[i]))
            body.error = thal_fail(THAL_INVALID_ARG, "refused");
    }
    thal_response *response = thal_response_create_from(&body);
    thal_buffer_release(output.buffer);
    return response;
}

static void expect_outcome(mock_model *model, uint64_t ms_per_row, thal_row_outcome expected)
{
    thal_config_tensor input = {
        .name = "x", .datatype = THAL_TYPE_FP32, .model_dims = (int64_t[]){1}, .model_rank = 1};
    thal_row_set examples = {0};
    expect_ok(thal_row_set_add_blank(
        &examples, &(thal_config){.name = "m", .inputs = &input, .input_count = 1}));
    thal_row_trial *trial = thal_row_trial_create(
        &examples, &(thal_row_trial_options){.max_rows = 100, .output_count = 1});
    for (thal_request *request; (request = thal_row_trial_next(trial));) {
        thal_row_trial_judge(trial, run(model, request),
                             request->rows * ms_per_row * THAL_NS_PER_MS);
        thal_request_release(request);
    }
    thal_row_outcome outcome = thal_row_trial_outcome(trial);
    assert_int_equal(outcome.finding, expected.finding);
    if (expected.reason)
        expect_contains(outcome.reason, expected.reason);
    else
        assert_int_equal(outcome.shown_rows, expected.shown_rows);
    thal_row_trial_destroy(trial);
    thal_row_set_clear(&examples);
}

static void separate_rows_pass_up_to_the_full_batch(void **state)
{
    (void)state;
    expect_outcome(doubles, 0, (thal_row_outcome){THAL_ROWS_APART, .shown_rows = 100});
    expect_outcome(rounds_by_batch_size, 0, (thal_row_outcome){THAL_ROWS_APART, .shown_rows = 100});
}

static void the_batch_stops_growing_at_a_failure_or_a_second_of_work(void **state)
{
    (void)state;
    expect_outcome(takes_up_to_32_rows, 0, (thal_row_outcome){THAL_ROWS_APART, .shown_rows = 32});
    expect_outcome(doubles, 50, (thal_row_outcome){THAL_ROWS_APART, .shown_rows = 20});
}

static void rows_that_affect_each_other_are_found(void **state)
{
    (void)state;
    thal_row_outcome mixed = {THAL_ROWS_INTERACT, .reason = "'y' changed with the rows beside it"};
    expect_outcome(adds_its_neighbour, 0, mixed);
    expect_outcome(adds_its_place, 0, mixed);
    expect_outcome(mixes_large_batches, 0, mixed);
    expect_outcome(takes_one_row, 0,
                   (thal_row_outcome){THAL_ROWS_INTERACT, .reason = "failed together (refused)"});
}

static void equal_results_and_failures_prove_nothing(void **state)
{
    (void)state;
    expect_outcome(is_constant, 0,
                   (thal_row_outcome){THAL_ROWS_UNKNOWN, .reason = "the same for all"});
    expect_outcome(always_fails, 0,
                   (thal_row_outcome){THAL_ROWS_UNKNOWN, .reason = "tried (refused)"});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(separate_rows_pass_up_to_the_full_batch),
        cmocka_unit_test(the_batch_stops_growing_at_a_failure_or_a_second_of_work),
        cmocka_unit_test(rows_that_affect_each_other_are_found),
        cmocka_unit_test(equal_results_and_failures_prove_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
