#include "model/instance.h"

#include "base/clock.h"
#include "model/mock_model.h"
#include "request/digits.h"

#define TENSORS                                                                                    \
    "max_batch_size: 8 output [{ name: 'y' data_type: TYPE_INT32 dims: -1 },"                      \
    "{ name: 'z' data_type: TYPE_INT32 dims: -1 }] input { name: 'x' data_type: TYPE_INT32 dims: " \
    "-1"
#define PLAIN TENSORS "}"
#define RAGGED                                                                                     \
    TENSORS " allow_ragged_batch: true } batch_input { kind: BATCH_ACCUMULATED_ELEMENT_COUNT "     \
            "target_name: 'ends' data_type: TYPE_INT32 source_input: 'x' } batch_output { kind: "  \
            "BATCH_SCATTER_WITH_INPUT_SHAPE target_name: ['y', 'z'] source_input: 'x' }"

typedef struct test_state {
    mock_server server;
    thal_instance *instance;
    thal_feeder feeder;
    thal_latch idle;
    thal_request *next; /* What the feeder gives the instance when its batch is over. */
    unsigned health_changes;
    thal_response *answers[3];
    size_t request_count;

    thal_text runs; /* The inputs of each call of the backend. */
    const void *input_data;
    size_t outputs_asked;
    bool loses_a_row;
} test_state;

/* Gives its first input as each output, and refuses one that holds a 9. */
static thal_status run(void *state, thal_batch *batch, const thal_run *tensors)
{
    test_state *self = state;
    for (size_t i = 0; i < tensors->input_count; i++) {
        thal_text_add(&self->runs, "[");
        digits_add(&self->runs, &tensors->inputs[i]);
        thal_text_add(&self->runs, "]");
    }
    thal_tensor output = tensors->inputs[0];
    self->input_data = output.data;
    self->outputs_asked = tensors->output_count;
    if (memchr(output.data, 9, output.size))
        return thal_fail(THAL_INVALID_ARG, "9 is out of range");
    int64_t shorter[2];
    if (self->loses_a_row) {
        shorter[0] = output.shape[0] - 1;
        shorter[1] = output.shape[1];
        output.shape = shorter;
        output.size -= (size_t)shorter[1] * sizeof(int32_t);
    }
    for (size_t i = 0; i < tensors->output_count; i++) {
        output.name = tensors->output_names[i];
        THAL_TRY(thal_batch_add_output(batch, &output));
    }
    return THAL_OK;
}

/* Answers each request with an error that names its place in the batch. */
static void execute(void *state, thal_batch *batch, thal_request *const *requests, size_t count)
{
    (void)state;
    for (size_t i = 0; i < count; i++)
        thal_request_fail(requests[i], thal_fail(THAL_UNKNOWN, "%zu of %zu", i + 1, count));
    thal_batch_finish(batch);
}

static bool on_finish(thal_feeder *feeder, thal_instance *instance)
{
    test_state *self = THAL_CONTAINER(feeder, test_state, feeder);
    thal_request *next = self->next;
    self->next = NULL;
    if (next)
        thal_batch_add(&instance->batch, next);
    else
        thal_latch_count_down(&self->idle);
    return next != NULL;
}

static void on_health(thal_feeder *feeder)
{
    THAL_CONTAINER(feeder, test_state, feeder)->health_changes++;
}

static int set_up(void **state)
{
    test_state *self = *state = calloc(1, sizeof *self);
    if (!self)
        return -1;
    mock_server_init(&self->server);
    self->feeder = (thal_feeder){.on_finish = on_finish, .on_health = on_health};
    thal_latch_init(&self->idle, 1);
    return 0;
}

static int tear_down(void **state)
{
    test_state *self = *state;
    mock_server_deinit(&self->server);
    thal_latch_deinit(&self->idle);
    thal_text_deinit(&self->runs);
    free(self);
    return 0;
}

static const thal_backend repeatable = {.flags = THAL_BACKEND_REPEATABLE, .run = run};
static const thal_backend nonblocking = {.flags = THAL_BACKEND_NONBLOCKING, .execute = execute};

static test_state *load_model(void **state, const char *config, thal_backend backend)
{
    test_state *self = *state;
    self->instance = mock_load(&self->server, "m", config, backend, self)->instances;
    self->instance->feeder = &self->feeder;
    thal_batch_reserve(&self->instance->batch, THAL_COUNT(self->answers));
    return self;
}

static thal_request *add(test_state *self, const char *digits)
{
    thal_request *request = digits_request(digits, &self->answers[self->request_count++]);
    thal_batch_add(&self->instance->batch, request);
    return request;
}

static void ask_for(thal_request *request, const char *name)
{
    expect_ok(thal_request_add_output(request, name, strlen(name), &(thal_wanted_output *){NULL}));
}

static void expect_runs(test_state *self, const char *runs)
{
    thal_instance_start(self->instance);
    thal_latch_wait(&self->idle, THAL_NEVER);
    assert_string_equal(thal_text_string(&self->runs), runs);
}

static int64_t execution_count(test_state *self)
{
    thal_pb_store store;
    thal_pb_store_init(&store, self->server.files->schema);
    thal_pb statistics = thal_pb_create(&store, "inference.ModelStatistics");
    thal_stats_describe(self->instance->model->stats, statistics);
    int64_t count = thal_pb_int(statistics, "execution_count");
    thal_pb_store_deinit(&store);
    return count;
}

static void requests_run_joined_and_get_their_own_rows(void **state)
{
    test_state *self = load_model(state, PLAIN, repeatable);
    add(self, "12");
    add(self, "34 56");
    add(self, "78");
    expect_runs(self, "[12 34 56 78]");
    expect_digits(self->answers[0], "12");
    expect_digits(self->answers[1], "34 56");
    expect_digits(self->answers[2], "78");
    assert_int_equal(execution_count(self), 1);
}

static void a_lone_request_is_not_copied_and_computes_only_what_it_asks(void **state)
{
    test_state *self = load_model(state, PLAIN, repeatable);
    thal_request *request = add(self, "12");
    const void *data = request->body.inputs[0].data;
    ask_for(request, "z");
    expect_runs(self, "[12]");
    assert_ptr_equal(self->input_data, data);
    assert_int_equal(self->outputs_asked, 1);
    assert_string_equal(self->answers[0]->body.outputs[0].name, "z");
    expect_digits(self->answers[0], "12");
}

static void each_request_gets_the_outputs_that_it_names_in_its_order(void **state)
{
    test_state *self = load_model(state, PLAIN, repeatable);
    ask_for(add(self, "1"), "y");
    thal_request *second = add(self, "2");
    ask_for(second, "z");
    ask_for(second, "y");
    expect_runs(self, "[1 2]");
    assert_int_equal(self->answers[0]->body.output_count, 1);
    assert_int_equal(self->answers[1]->body.output_count, 2);
    assert_string_equal(self->answers[1]->body.outputs[0].name, "z");
    expect_digits(self->answers[0], "1");
    expect_digits(self->answers[1], "2");
}

static void ragged_inputs_are_flattened_and_outputs_take_their_shapes(void **state)
{
    test_state *self = load_model(state, RAGGED, repeatable);
    add(self, "123");
    add(self, "4 5");
    expect_runs(self, "[12345][35]");
    expect_digits(self->answers[0], "123");
    expect_digits(self->answers[1], "4 5");
}

static void a_failed_batch_is_run_again_singly_without_cancelled_requests(void **state)
{
    test_state *self = load_model(state, PLAIN, repeatable);
    add(self, "9");
    add(self, "1");
    thal_request_cancel(add(self, "2"));
    expect_runs(self, "[9 1 2][9][1]");
    expect_error(self->answers[0], THAL_INVALID_ARG, "9 is out of range");
    expect_digits(self->answers[1], "1");
    expect_error(self->answers[2], THAL_CANCELLED, "before model 'm' ran it");
}

static void a_model_with_side_effects_runs_once_and_hides_the_error(void **state)
{
    test_state *self = load_model(state, PLAIN, (thal_backend){.run = run});
    add(self, "9");
    add(self, "1");
    expect_runs(self, "[9 1]");
    for (size_t i = 0; i < 2; i++) {
        assert_null(strstr(thal_status_message(self->answers[i]->body.error), "out of range"));
        expect_error(self->answers[i], THAL_INTERNAL, "failed a batch of 2 requests");
    }
}

static void an_output_with_too_few_rows_fails_the_batch(void **state)
{
    test_state *self = load_model(state, PLAIN, (thal_backend){.run = run});
    self->loses_a_row = true;
    add(self, "1");
    add(self, "2 3");
    expect_runs(self, "[1 2 3]");
    for (size_t i = 0; i < 2; i++)
        expect_error(self->answers[i], THAL_INTERNAL, "shape [2,1] for a batch of 3 rows");
}

static void a_refilled_batch_runs_next_and_a_trial_is_not_counted(void **state)
{
    test_state *self = load_model(state, PLAIN, repeatable);
    add(self, "1");
    self->next = digits_request("2", &self->answers[1]);
    self->next->is_trial = true;
    expect_runs(self, "[1][2]");
    expect_digits(self->answers[0], "1");
    expect_digits(self->answers[1], "2");
    assert_int_equal(execution_count(self), 1);
}

static void a_nonblocking_backend_is_called_as_the_turn_ends(void **state)
{
    test_state *self = load_model(state, PLAIN, nonblocking);
    add(self, "1");
    add(self, "2");
    thal_turn_begin();
    thal_instance_start(self->instance);
    assert_null(self->answers[0]);
    thal_turn_end();
    expect_error(self->answers[0], THAL_UNKNOWN, "1 of 2");
    expect_error(self->answers[1], THAL_UNKNOWN, "2 of 2");
    assert_int_equal(execution_count(self), 1);
}

static void each_prefetched_request_counts_as_an_execution(void **state)
{
    test_state *self = load_model(state, PLAIN, nonblocking);
    add(self, "1");
    add(self, "2");
    self->instance->batch.is_prefetched = true;
    expect_runs(self, "");
    thal_response_destroy(self->answers[0]);
    thal_response_destroy(self->answers[1]);
    assert_int_equal(execution_count(self), 2);
    assert_false(self->instance->batch.is_prefetched);
}

static void a_model_fails_only_while_its_instance_is_down(void **state)
{
    test_state *self = load_model(state, PLAIN " instance_group { count: 1 }", repeatable);
    thal_model *model = self->instance->model;
    thal_instance_set_health(self->instance, THAL_HEALTH_DOWN, "it crashed");
    expect_failure(thal_model_check_health(model), THAL_UNAVAILABLE, "instance: it crashed");
    assert_false(thal_model_is_ready(model));
    thal_instance_set_health(self->instance, THAL_HEALTH_RECOVERING, NULL);
    expect_ok(thal_model_check_health(model));
    assert_true(thal_model_is_ready(model));
    assert_int_equal(self->health_changes, 2);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(requests_run_joined_and_get_their_own_rows),
        TEST(a_lone_request_is_not_copied_and_computes_only_what_it_asks),
        TEST(each_request_gets_the_outputs_that_it_names_in_its_order),
        TEST(ragged_inputs_are_flattened_and_outputs_take_their_shapes),
        TEST(a_failed_batch_is_run_again_singly_without_cancelled_requests),
        TEST(a_model_with_side_effects_runs_once_and_hides_the_error),
        TEST(an_output_with_too_few_rows_fails_the_batch),
        TEST(a_refilled_batch_runs_next_and_a_trial_is_not_counted),
        TEST(a_nonblocking_backend_is_called_as_the_turn_ends),
        TEST(each_prefetched_request_counts_as_an_execution),
        TEST(a_model_fails_only_while_its_instance_is_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
