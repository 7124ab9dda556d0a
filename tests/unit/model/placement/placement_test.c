/* Runs batches from a real loop. An instance is given a record of quick runs, so no test depends on
 * how fast the machine is. */
#include "model/placement/placement.h"

#include "base/clock.h"
#include "model/mock_model.h"
#include "net/loop.h"
#include "request/digits.h"

#define OUTPUT "max_batch_size: 8 output { name: 'y' data_type: TYPE_INT32 dims: -1 }"
#define FIXED OUTPUT "input { name: 'x' data_type: TYPE_INT32 dims: 1 }"

typedef struct test_state {
    mock_server server;
    thal_loops *loops;
    thal_feeder feeder;
    thal_latch idle;
    thal_task start;
    thal_instance *starting[2]; /* In one turn. */
    thal_request *next;         /* What the feeder gives an instance when its batch is over. */
    thal_response *answers[16];
    size_t request_count;
    bool refuses;
    char places[8]; /* Of each run: 'L' for a loop, 'E' for an executor. */
    atomic_size_t run_count;
} test_state;

/* Echoes its input. It is slow if that holds a 5, and fails if it holds a 9. */
static thal_status run(void *state, thal_batch *batch, const thal_run *tensors)
{
    test_state *self = state;
    assert_int_equal(tensors->is_on_event_loop, thal_loop_current() != NULL);
    self->places[self->run_count++] = tensors->is_on_event_loop ? 'L' : 'E';
    thal_tensor output = tensors->inputs[0];
    uint64_t end_ns = thal_now_ns() + THAL_SLOW_RUN_NS;
    while (memchr(output.data, 5, output.size) && thal_now_ns() <= end_ns)
        continue;
    if (memchr(output.data, 9, output.size))
        return thal_fail(THAL_INVALID_ARG, "9 is out of range");
    output.name = "y";
    return thal_batch_add_output(batch, &output);
}

static bool allow_event_loop(void *state)
{
    assert_null(thal_loop_current());
    return !((test_state *)state)->refuses;
}

static bool on_finish(thal_feeder *feeder, thal_instance *instance)
{
    test_state *self = THAL_CONTAINER(feeder, test_state, feeder);
    if (!self->next) {
        thal_latch_count_down(&self->idle);
        return false;
    }
    thal_batch_add(&instance->batch, self->next);
    self->next = NULL;
    return true;
}

static void start(thal_task *task)
{
    test_state *self = THAL_CONTAINER(task, test_state, start);
    thal_instance *second = self->starting[1]; /* The test goes on as soon as they have run. */
    thal_instance_start(self->starting[0]);
    if (second)
        thal_instance_start(second);
}

static thal_request *request_of(test_state *self, const char *digits)
{
    return digits_request(digits, &self->answers[self->request_count++]);
}

static void add(test_state *self, thal_instance *instance, const char *digits)
{
    thal_batch_add(&instance->batch, request_of(self, digits));
}

static void expect_places(test_state *self, thal_instance *first, thal_instance *second,
                          const char *places)
{
    memset(self->places, 0, sizeof self->places);
    self->run_count = 0;
    self->starting[0] = first;
    self->starting[1] = second;
    thal_latch_init(&self->idle, second ? 2 : 1);
    thal_loop_post(thal_loops_at(self->loops, 0), &self->start);
    thal_latch_wait(&self->idle, THAL_NEVER);
    thal_latch_deinit(&self->idle);
    assert_string_equal(self->places, places);
}

static void make_quick(thal_instance *instance)
{
    instance->placement.pace = (thal_pace){.quick_count = THAL_QUICK_RUNS_NEEDED, .quick_rows = 2};
}

/* Its backend has been asked, if its config allows that. */
static thal_instance *load_quick(test_state *self, const char *name, const char *config)
{
    thal_backend backend = {
        .flags = THAL_BACKEND_REPEATABLE, .run = run, .allow_event_loop = allow_event_loop};
    thal_instance *instance = mock_load(&self->server, name, config, backend, self)->instances;
    instance->feeder = &self->feeder;
    thal_batch_reserve(&instance->batch, 2);
    make_quick(instance);
    add(self, instance, "1");
    expect_places(self, instance, NULL, "E");
    make_quick(instance);
    return instance;
}

static int set_up(void **state)
{
    test_state *self = *state = calloc(1, sizeof *self);
    if (!self)
        return -1;
    mock_server_init(&self->server);
    expect_ok(thal_loops_create(1, &self->loops));
    self->feeder.on_finish = on_finish;
    self->start.run = start;
    return 0;
}

static int tear_down(void **state)
{
    test_state *self = *state;
    thal_loops_destroy(self->loops); /* First, since a loop may still be waking an executor. */
    mock_server_deinit(&self->server);
    for (size_t i = 0; i < self->request_count; i++)
        thal_response_destroy(self->answers[i]);
    free(self);
    return 0;
}

static void a_loop_runs_one_batch_and_leaves_a_backlog_to_an_executor(void **state)
{
    test_state *self = *state;
    thal_instance *instance = load_quick(self, "m", FIXED);
    add(self, instance, "1 2");
    self->next = request_of(self, "3");
    expect_places(self, instance, NULL, "LE");
}

static void a_batch_larger_than_any_quick_one_goes_to_an_executor(void **state)
{
    test_state *self = *state;
    thal_instance *instance = load_quick(self, "m", FIXED);
    add(self, instance, "1 2 3");
    expect_places(self, instance, NULL, "E");
}

static void a_slow_run_ends_the_turn_for_other_models_and_moves_its_own_back(void **state)
{
    test_state *self = *state;
    thal_instance *slow = load_quick(self, "slow", FIXED);
    thal_instance *other = load_quick(self, "other", FIXED);
    add(self, slow, "5");
    add(self, other, "1");
    expect_places(self, slow, other, "LE");
    add(self, slow, "1");
    expect_places(self, slow, NULL, "E");
    make_quick(other);
    add(self, other, "1");
    expect_places(self, other, NULL, "L");
}

static void a_failed_batch_is_retried_on_an_executor(void **state)
{
    test_state *self = *state;
    thal_instance *instance = load_quick(self, "m", FIXED);
    add(self, instance, "9");
    add(self, instance, "2");
    expect_places(self, instance, NULL, "LEEE");
    assert_non_null(self->answers[1]->body.error);
    expect_ok(self->answers[2]->body.error);
}

static void what_might_block_stays_off_the_loop(void **state)
{
    test_state *self = *state;
    thal_instance *instances[] = {
        load_quick(self, "open", OUTPUT "input { name: 'x' data_type: TYPE_INT32 dims: -1 }"),
        load_quick(self, "placed", FIXED "instance_group { kind: KIND_MODEL }"),
        NULL,
    };
    self->refuses = true;
    instances[2] = load_quick(self, "refusing", FIXED);
    for (size_t i = 0; i < THAL_COUNT(instances); i++) {
        add(self, instances[i], "1");
        expect_places(self, instances[i], NULL, "E");
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_loop_runs_one_batch_and_leaves_a_backlog_to_an_executor),
        TEST(a_batch_larger_than_any_quick_one_goes_to_an_executor),
        TEST(a_slow_run_ends_the_turn_for_other_models_and_moves_its_own_back),
        TEST(a_failed_batch_is_retried_on_an_executor),
        TEST(what_might_block_stays_off_the_loop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
