#include "schedule/batch/parts.h"

#include "base/checked.h"
#include "request/digits.h"

typedef struct test_state {
    thal_own_runner runner;
    thal_request *whole;
    thal_request *part; /* The one that waits for the model. */
    thal_response *answer;
} test_state;

static void run(thal_own_runner *runner, thal_request *request)
{
    THAL_CONTAINER(runner, test_state, runner)->part = request;
}

static void begin(test_state *self, const char *digits, uint32_t part_rows)
{
    *self = (test_state){.runner.run = run, .whole = digits_request(digits, &self->answer)};
    self->part = thal_parts_begin(self->whole, part_rows, &self->runner);
}

/* Checks that the next part holds `input`, and answers it with `output`. */
static void answer_part(test_state *self, const char *input, const char *output)
{
    thal_request *part = self->part;
    if (!part) {
        fail_msg("no part holds %s", input);
        return;
    }
    assert_null(self->answer);
    self->part = NULL;
    expect_digits(thal_response_create_from(
                      &(thal_response_body){.outputs = part->body.inputs, .output_count = 1}),
                  input);
    thal_request *source = digits_request(output, NULL);
    thal_response_body body = {.outputs = source->body.inputs, .output_count = 1};
    thal_request_respond(part, thal_response_create_from(&body), true);
    thal_request_release(source);
}

static void parts_run_in_turn_and_their_outputs_are_joined(void **state)
{
    (void)state;
    test_state self;
    begin(&self, "1 2 3 4 5", 2);
    answer_part(&self, "1 2", "11 22");
    answer_part(&self, "3 4", "33 44");
    answer_part(&self, "5", "55");
    assert_null(self.part);
    expect_digits(self.answer, "11 22 33 44 55");
}

static void outputs_that_do_not_fit_together_have_it_run_whole(void **state)
{
    (void)state;
    test_state self;
    begin(&self, "1 2 3", 2);
    answer_part(&self, "1 2", "10 22");
    answer_part(&self, "3", "333");
    answer_part(&self, "1 2 3", "100 220 333");
    expect_digits(self.answer, "100 220 333");
}

static void a_part_that_fails_ends_the_request(void **state)
{
    (void)state;
    test_state self;
    begin(&self, "1 2 3", 1);
    answer_part(&self, "1", "1");
    thal_request_fail(self.part, thal_fail(THAL_INVALID_ARG, "2 is wrong"));
    expect_error(self.answer, THAL_INVALID_ARG, "2 is wrong");
}

static void no_part_starts_after_a_cancellation(void **state)
{
    (void)state;
    test_state self;
    begin(&self, "1 2", 1);
    thal_request_cancel(self.whole);
    answer_part(&self, "1", "1");
    assert_null(self.part);
    expect_error(self.answer, THAL_CANCELLED, "while model 'm' ran it");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parts_run_in_turn_and_their_outputs_are_joined),
        cmocka_unit_test(outputs_that_do_not_fit_together_have_it_run_whole),
        cmocka_unit_test(a_part_that_fails_ends_the_request),
        cmocka_unit_test(no_part_starts_after_a_cancellation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
