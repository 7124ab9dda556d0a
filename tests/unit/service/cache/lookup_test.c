#include "service/fixture.h"

static const int32_t values[] = {1, 2};

static thal_cache_result result_of(fixture *f, thal_request *request)
{
    expect_ok(infer(f, request, 0));
    return f->response->request->timing.cache_result;
}

/* Each letter of `names` becomes a parameter with that value. */
static thal_request *with_parameters(const char *names, int64_t value)
{
    thal_request *request = create_request("cached", values);
    for (; *names; names++) {
        thal_parameter parameter = {
            .name = (char[]){*names, '\0'}, .kind = THAL_PARAMETER_INT, .as.integer = value};
        expect_ok(thal_request_add_parameter(request, &parameter));
    }
    return request;
}

static void only_the_same_inputs_hit(void **state)
{
    static const int32_t others[] = {1, 3};
    assert_int_equal(result_of(*state, create_request("cached", values)), THAL_CACHE_MISS);
    assert_int_equal(result_of(*state, create_request("cached", others)), THAL_CACHE_MISS);
    expect_echo(*state, others);
    assert_int_equal(result_of(*state, create_request("cached", values)), THAL_CACHE_HIT);
    expect_echo(*state, values);
}

static void parameters_count_in_any_order(void **state)
{
    assert_int_equal(result_of(*state, with_parameters("ab", 1)), THAL_CACHE_MISS);
    assert_int_equal(result_of(*state, with_parameters("ba", 1)), THAL_CACHE_HIT);
    assert_int_equal(result_of(*state, with_parameters("ab", 2)), THAL_CACHE_MISS);
    assert_int_equal(result_of(*state, with_parameters("a", 1)), THAL_CACHE_MISS);
}

static void sequences_and_other_models_skip_the_cache(void **state)
{
    thal_request *request = create_request("cached", values);
    request->body.sequence_id = 5;
    assert_int_equal(result_of(*state, request), THAL_CACHE_UNUSED);
    assert_int_equal(result_of(*state, create_request("echo", values)), THAL_CACHE_UNUSED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(only_the_same_inputs_hit),
        FIXTURE_TEST(parameters_count_in_any_order),
        FIXTURE_TEST(sequences_and_other_models_skip_the_cache),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
