#include "schedule/limiter.h"

#include "base/clock.h"
#include "model/mock_model.h"

#define NEEDS(resources)                                                                           \
    "input { name: 'x' data_type: TYPE_INT32 dims: 1 } output { name: 'y' data_type: TYPE_INT32 "  \
    "dims: 1 } instance_group { count: 1 rate_limiter {" resources "} }"
#define RESOURCE(name, count) " resources { name: '" name "' count: " #count " }"

/* A model of one instance, as its scheduler sees the limiter. */
typedef struct user {
    thal_model *model;
    thal_permits *permits;
    thal_latch called_back;
    bool takes_grant;
    bool took;
} user;

/* The timer thread takes back the grants that a callback leaves. It is held until `resume`, so
 * that a test can take them itself. */
typedef struct test_state {
    mock_server server;
    user users[4];
    thal_timer *pause;
    thal_latch resumed;
    bool is_resumed;
} test_state;

static const thal_resource_limit limits[] = {{"memory", 4, THAL_EVERY_DEVICE}};

static void wait_to_resume(void *context)
{
    thal_latch_wait(context, THAL_NEVER);
}

static void resume(test_state *self)
{
    if (!self->is_resumed)
        thal_latch_count_down(&self->resumed);
    self->is_resumed = true;
}

static int set_up(void **state)
{
    test_state *self = *state = calloc(1, sizeof *self);
    if (!self)
        return -1;
    mock_server_init(&self->server);
    expect_ok(thal_limiter_create(limits, THAL_COUNT(limits), &self->server.runtime.limiter));
    thal_latch_init(&self->resumed, 1);
    self->pause = thal_timer_create(self->server.runtime.timers, wait_to_resume, &self->resumed);
    thal_timer_set(self->pause, 0); /* Earlier than any grant's. */
    return 0;
}

static int tear_down(void **state)
{
    test_state *self = *state;
    for (size_t i = 0; i < self->server.model_count; i++) {
        thal_permits_destroy(self->users[i].permits);
        thal_latch_deinit(&self->users[i].called_back);
    }
    resume(self);
    thal_timer_destroy(self->pause);
    thal_latch_deinit(&self->resumed);
    thal_limiter_destroy(self->server.runtime.limiter);
    mock_server_deinit(&self->server);
    free(self);
    return 0;
}

static bool take(const user *self)
{
    return thal_permits_take(self->permits, self->model->instances);
}

static void give_back(const user *self, bool wants_more)
{
    thal_permits_return(self->permits, self->model->instances, wants_more);
}

static bool is_waiting(const user *self)
{
    return thal_permits_is_waiting(self->permits, self->model->instances);
}

static void on_grant(void *context)
{
    user *self = context;
    self->took = self->takes_grant && take(self);
    thal_latch_count_down(&self->called_back);
}

static thal_status try_join(test_state *self, const char *config, user **out_user)
{
    static const char *const names[] = {"a", "b", "c", "d"};
    size_t index = self->server.model_count;
    user *added = *out_user = &self->users[index];
    added->model = mock_load(&self->server, names[index], config, (thal_backend){0}, NULL);
    thal_latch_init(&added->called_back, 1);
    return thal_permits_create(added->model, on_grant, added, &added->permits);
}

static user *join(test_state *self, const char *config)
{
    user *added;
    expect_ok(try_join(self, config, &added));
    return added;
}

static void a_model_that_names_no_resource_is_not_limited(void **state)
{
    user *a = join(*state, NEEDS(""));
    assert_null(a->permits);
    assert_true(take(a));
    assert_false(is_waiting(a));
}

static void without_a_limit_a_resource_is_as_large_as_the_largest_demand(void **state)
{
    user *a = join(*state, NEEDS(RESOURCE("r", 1)));
    user *b = join(*state, NEEDS(RESOURCE("r", 1)));
    assert_true(take(a));
    assert_false(take(b));
    assert_true(is_waiting(b));
    join(*state, NEEDS(RESOURCE("r", 2)));
    assert_true(take(b));
}

static void a_large_demand_holds_up_only_those_that_want_the_same_resource(void **state)
{
    user *small = join(*state, NEEDS(RESOURCE("memory", 1)));
    user *large = join(*state, NEEDS(RESOURCE("memory", 4)));
    user *later = join(*state, NEEDS(RESOURCE("memory", 1)));
    user *unrelated = join(*state, NEEDS(RESOURCE("r", 1)));
    assert_true(take(small));
    assert_false(take(large));
    assert_false(take(later));
    assert_true(take(unrelated));
    give_back(small, false);
    assert_false(take(later));
    assert_true(take(large));
    give_back(large, false);
    assert_true(take(later));
}

static void turns_are_shared_by_priority(void **state)
{
    user *often = join(*state, NEEDS(RESOURCE("r", 1) " priority: 1"));
    user *seldom = join(*state, NEEDS(RESOURCE("r", 1) " priority: 3"));
    unsigned often_count = 0;
    for (int turn = 0; turn < 40; turn++) {
        bool often_runs = take(often);
        assert_int_not_equal(take(seldom), often_runs);
        often_count += often_runs;
        give_back(often_runs ? often : seldom, true);
    }
    assert_int_equal(often_count, 30);
}

static void a_grant_that_is_not_taken_goes_to_the_next_in_line(void **state)
{
    user *first = join(*state, NEEDS(RESOURCE("r", 1)));
    user *idle = join(*state, NEEDS(RESOURCE("r", 1)));
    user *last = join(*state, NEEDS(RESOURCE("r", 1)));
    last->takes_grant = true;
    assert_true(take(first));
    assert_false(take(idle));
    assert_false(take(last));
    give_back(first, false);
    resume(*state);
    thal_latch_wait(&idle->called_back, THAL_NEVER);
    thal_latch_wait(&last->called_back, THAL_NEVER);
    assert_true(last->took);
    assert_false(is_waiting(idle));
}

static void an_unloaded_model_frees_what_it_held(void **state)
{
    user *a = join(*state, NEEDS(RESOURCE("r", 1)));
    user *b = join(*state, NEEDS(RESOURCE("r", 1)));
    assert_true(take(a));
    assert_false(take(b));
    thal_permits_destroy(a->permits);
    a->permits = NULL;
    assert_true(take(b));
}

static void impossible_demands_are_refused(void **state)
{
    user *refused;
    expect_failure(try_join(*state, NEEDS(RESOURCE("memory", 5)), &refused), THAL_INVALID_ARG,
                   "needs 5 of resource 'memory', but --rate-limit-resource gives 4");
    expect_failure(try_join(*state, NEEDS(RESOURCE("r", 1) RESOURCE("r", 2)), &refused),
                   THAL_INVALID_ARG, "listed twice");
    join(*state, NEEDS(RESOURCE("r", 1)));
    expect_failure(
        try_join(*state, NEEDS("resources { name: 'r' count: 1 global: true }"), &refused),
        THAL_INVALID_ARG, "both global and per device, here and in model 'c'");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_model_that_names_no_resource_is_not_limited),
        TEST(without_a_limit_a_resource_is_as_large_as_the_largest_demand),
        TEST(a_large_demand_holds_up_only_those_that_want_the_same_resource),
        TEST(turns_are_shared_by_priority),
        TEST(a_grant_that_is_not_taken_goes_to_the_next_in_line),
        TEST(an_unloaded_model_frees_what_it_held),
        TEST(impossible_demands_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
