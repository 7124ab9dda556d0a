#include "service/classify.h"

#include "base/checked.h"
#include "base/text.h"
#include "expect.h"

#include <math.h>

static const char *const labels[] = {"cat", "", "dog"};
static const thal_config_tensor declared = {.labels = labels, .label_count = THAL_COUNT(labels)};

/* A `rows` of 0 means no batch dimension. `expected` is the result's shape, then its elements. */
static void expect_classes(thal_datatype datatype, const void *scores, int64_t rows,
                           int64_t row_size, uint32_t count, const char *expected)
{
    const int64_t shape[] = {rows, row_size};
    thal_tensor tensor = {.name = "y",
                          .datatype = datatype,
                          .rank = rows ? 2 : 1,
                          .shape = shape + !rows,
                          .data = scores};
    thal_arena arena = {0};
    expect_ok(thal_classify(&declared, rows > 0, count, &arena, &tensor));
    expect_ok(thal_tensor_check(&tensor, "output"));

    thal_text text = {0};
    thal_text_add(&text, thal_shape_text(tensor.shape, tensor.rank).text);
    const char *element;
    for (size_t offset = 0, size; thal_bytes_next(&tensor, &offset, &element, &size);)
        thal_text_printf(&text, " %.*s", (int)size, element);
    assert_string_equal(thal_text_string(&text), expected);
    thal_text_deinit(&text);
    thal_tensors_release(&tensor, 1);
    thal_arena_deinit(&arena);
}

static void each_row_gets_its_best_scores_with_their_labels(void **state)
{
    (void)state;
    const int8_t scores[] = {5, -9, 7, 1, -4, 2, -8, 3};
    expect_classes(THAL_TYPE_INT8, scores, 2, 4, 2, "[2,2] 7:2:dog 5:0:cat 3:3 2:1");
}

static void ties_go_to_the_lower_index_and_nan_is_last(void **state)
{
    (void)state;
    const float scores[] = {NAN, 0.5F, -INFINITY, 0.5F};
    expect_classes(THAL_TYPE_FP32, scores, 0, 4, 9,
                   "[4] 0.500000:1 0.500000:3 -inf:2:dog nan:0:cat");
}

static void large_integers_are_compared_exactly(void **state)
{
    (void)state;
    const uint64_t scores[] = {UINT64_MAX - 1, UINT64_MAX};
    expect_classes(THAL_TYPE_UINT64, scores, 0, 2, 1, "[1] 18446744073709551615:1");
}

static void the_best_of_a_long_row_are_found_wherever_they_are(void **state)
{
    (void)state;
    int32_t scores[101];
    for (int32_t i = 0; i < 101; i++)
        scores[i] = i * 37 % 101;
    expect_classes(THAL_TYPE_INT32, scores, 0, 101, 3, "[3] 100:30 99:60 98:90");
}

static void only_numbers_can_be_classified(void **state)
{
    (void)state;
    thal_arena arena = {0};
    thal_tensor tensor = {.name = "y", .datatype = THAL_TYPE_BOOL};
    expect_failure(thal_classify(&declared, false, 1, &arena, &tensor), THAL_INVALID_ARG,
                   "'y' is BOOL");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_row_gets_its_best_scores_with_their_labels),
        cmocka_unit_test(ties_go_to_the_lower_index_and_nan_is_last),
        cmocka_unit_test(large_integers_are_compared_exactly),
        cmocka_unit_test(the_best_of_a_long_row_are_found_wherever_they_are),
        cmocka_unit_test(only_numbers_can_be_classified),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
