#include "service/fixture.h"

#include "base/offload.h"
#include "repository/steps.h"

static const int32_t values[] = {7, -3};

static void an_answer_names_its_version_and_counts_in_the_budget(void **state)
{
    fixture *f = *state;
    expect_ok(infer(f, create_request("echo", values), 0));
    expect_echo(f, values);
    assert_true(f->response->final);
    assert_int_equal(f->response->model_version, 1);
    f->stopped = thal_service_stop(f->service, THAL_NEVER);
    assert_true(thal_service_budget(f->service)->used >= sizeof values);
}

static void a_refused_request_gets_no_response(void **state)
{
    fixture *f = *state;
    expect_failure(infer(f, create_request("absent", values), 0), THAL_NOT_FOUND, "absent");

    thal_request *request = create_request("echo", values);
    request->body.inputs[0].datatype = THAL_TYPE_FP32;
    expect_failure(infer(f, request, 0), THAL_INVALID_ARG, "INPUT0");

    request = create_request("echo", values);
    request->body.call_depth = THAL_MAX_CALL_DEPTH + 1;
    expect_failure(infer(f, request, 0), THAL_INVALID_ARG, "check them for a cycle");
    assert_null(f->response);
    assert_int_equal(thal_service_budget(f->service)->used, 0);
}

static void a_full_budget_refuses_until_there_is_room(void **state)
{
    fixture *f = *state;
    thal_budget *budget = thal_service_budget(f->service);
    expect_ok(thal_budget_charge(budget, BUDGET - 100));
    expect_failure(infer(f, create_request("echo", values), 0), THAL_UNAVAILABLE, "--byte-budget");
    thal_budget_refund(budget, BUDGET - 100);
    expect_ok(infer(f, create_request("echo", values), 0));
    expect_echo(f, values);
}

static void a_draining_service_answers_and_a_stopped_one_refuses(void **state)
{
    fixture *f = *state;
    thal_service_begin_stop(f->service);
    expect_ok(infer(f, create_request("echo", values), 0));
    expect_echo(f, values);
    f->stopped = thal_service_stop(f->service, THAL_NEVER);
    expect_failure(infer(f, create_request("echo", values), 0), THAL_UNAVAILABLE, "shutting down");
}

static void a_raw_input_is_described_from_the_config(void **state)
{
    fixture *f = *state;
    thal_request *request = create_request("echo", values);
    thal_tensor *input = &request->body.inputs[0];
    *input = (thal_tensor){
        .name = "", .data = input->data, .size = input->size, .buffer = input->buffer};
    expect_ok(infer(f, request, THAL_INFER_RAW));
    expect_echo(f, values);
}

static void only_large_inputs_that_are_scanned_are_offloaded(void **state)
{
    fixture *f = *state;
    thal_request *request = create_request("echo", NULL);
    thal_tensor *input = &request->body.inputs[0];
    input->size = THAL_WORK_BYTES + 1;
    assert_false(thal_service_should_offload(f->service, request, 0));
    assert_true(thal_service_should_offload(f->service, request, THAL_INFER_RAW));
    input->datatype = THAL_TYPE_BYTES;
    assert_true(thal_service_should_offload(f->service, request, 0));
    input->size--;
    assert_false(thal_service_should_offload(f->service, request, 0));
    thal_request_release(request);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(an_answer_names_its_version_and_counts_in_the_budget),
        FIXTURE_TEST(a_refused_request_gets_no_response),
        FIXTURE_TEST(a_full_budget_refuses_until_there_is_room),
        FIXTURE_TEST(a_draining_service_answers_and_a_stopped_one_refuses),
        FIXTURE_TEST(a_raw_input_is_described_from_the_config),
        FIXTURE_TEST(only_large_inputs_that_are_scanned_are_offloaded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
