#include "service/outputs.h"

#include "base/checked.h"
#include "expect.h"

static const int64_t two[] = {2};
static const int64_t two_by_one[] = {2, 1};
static const int32_t scores[] = {3, 8};

static const thal_config_tensor declared[] = {
    {.name = "plain", .datatype = THAL_TYPE_INT32, .dims = two, .rank = 1},
    {.name = "reshaped",
     .datatype = THAL_TYPE_INT32,
     .dims = two_by_one,
     .rank = 2,
     .has_reshape = true,
     .model_dims = two,
     .model_rank = 1},
};

typedef struct outcome {
    thal_response *response;
    atomic_bool warned[THAL_COUNT(declared) + 1];
} outcome;

/* The model gives "unlisted", "plain" and "reshaped". The request names `wanted`, unless NULL. */
static void prepare(outcome *out, thal_datatype datatype, const char *wanted, uint32_t class_count)
{
    static const char *const names[] = {"unlisted", "plain", "reshaped"};
    thal_config config = {.name = "m", .outputs = declared, .output_count = THAL_COUNT(declared)};
    thal_version version = {.config = &config, .output_warned = out->warned};
    thal_request *request = thal_request_create();
    if (wanted) {
        thal_wanted_output *output = NULL;
        expect_ok(thal_request_add_output(request, wanted, strlen(wanted), &output));
        output->class_count = class_count;
    }
    out->response = thal_response_create(THAL_COUNT(names));
    thal_response_body *body = &out->response->body;
    for (size_t i = 0; i < THAL_COUNT(names); i++) {
        thal_tensor *output = &body->outputs[body->output_count++];
        *output = (thal_tensor){.name = names[i], .datatype = datatype, .rank = 1, .shape = two};
        memcpy(thal_tensor_allocate(output, sizeof scores), scores, sizeof scores);
    }
    thal_outputs_prepare(&version, request, out->response);
    thal_request_release(request);
}

static void unlisted_outputs_are_dropped_and_reshapes_undone(void **state)
{
    (void)state;
    outcome result = {0};
    prepare(&result, THAL_TYPE_INT32, NULL, 0);
    const thal_response_body *body = &result.response->body;
    assert_int_equal(body->output_count, 2);
    assert_string_equal(body->outputs[0].name, "plain");
    assert_true(thal_shape_equal(body->outputs[1].shape, body->outputs[1].rank, two_by_one, 2));
    assert_true(!result.warned[0] && !result.warned[1] && result.warned[2]);
    thal_response_destroy(result.response);
}

static void only_the_wanted_output_is_kept_and_classified(void **state)
{
    (void)state;
    outcome result = {0};
    prepare(&result, THAL_TYPE_INT32, "plain", 1);
    const thal_response_body *body = &result.response->body;
    assert_int_equal(body->output_count, 1);
    assert_int_equal(body->outputs[0].size, 7);
    assert_memory_equal(body->outputs[0].data,
                        "\3\0\0\0"
                        "8:1",
                        7);
    thal_response_destroy(result.response);
}

static void an_output_of_another_type_passes_with_a_warning(void **state)
{
    (void)state;
    outcome result = {0};
    prepare(&result, THAL_TYPE_FP32, "plain", 0);
    expect_ok(result.response->body.error);
    assert_int_equal(result.response->body.outputs[0].datatype, THAL_TYPE_FP32);
    assert_true(result.warned[0] && !result.warned[1]);
    thal_response_destroy(result.response);
}

static void a_failure_replaces_the_outputs(void **state)
{
    (void)state;
    outcome result = {0};
    prepare(&result, THAL_TYPE_BYTES, "plain", 1);
    expect_failure(thal_status_clone(result.response->body.error), THAL_INVALID_ARG,
                   "needs numbers");
    assert_int_equal(result.response->body.output_count, 0);
    thal_response_destroy(result.response);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unlisted_outputs_are_dropped_and_reshapes_undone),
        cmocka_unit_test(only_the_wanted_output_is_kept_and_classified),
        cmocka_unit_test(an_output_of_another_type_passes_with_a_warning),
        cmocka_unit_test(a_failure_replaces_the_outputs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
