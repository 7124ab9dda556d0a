#include "base/checked.h"
#include "base/text.h"
#include "tools/infer/npy.h"
#include "tools/infer/picture.h"
#include "tools/infer/values.h"

#include <setjmp.h>
#include <stdlib.h>

#include <cmocka.h>

static thal_text npy_file(const char *descr, const char *shape, size_t data_size)
{
    thal_text file = {0};
    thal_text_append(&file, "\x93NUMPY\x01\x00\x00\x00", 10);
    thal_text_printf(&file, "{'descr': '%s', 'fortran_order': False, 'shape': %s, }  \n", descr,
                     shape);
    file.data[8] = (char)(file.size - 10);
    for (size_t i = 0; i < data_size; i++)
        thal_text_add(&file, "x");
    return file;
}

/* From a copy of exactly that size, so that a sanitizer sees any read past its end. */
static bool npy_is_read(const char *bytes, size_t size)
{
    thal_arena arena = {0};
    char *copy = malloc(THAL_MAX(size, 1));
    assert_non_null(copy);
    memcpy(copy, bytes, size);
    thal_tensor tensor = {.name = "a"};
    thal_status status = thal_npy_read(&arena, copy, size, &tensor);
    bool accepted = !status;
    if (accepted) {
        assert_null(thal_tensor_check(&tensor, "input"));
        assert_ptr_equal((const char *)tensor.data + tensor.size, copy + size);
    }
    thal_status_free(status);
    thal_arena_deinit(&arena);
    free(copy);
    return accepted;
}

static void npy_headers_are_held_to_their_data(void **state)
{
    (void)state;
    static const struct {
        const char *descr, *shape;
        size_t size;
        bool valid;
    } cases[] = {
        {"<f4", "(2, 3)", 24, true},
        {"<i8", "()", 8, true},
        {"|b1", "(5,)", 5, true},
        {"<f2", "(0, 3)", 0, true},
        {"<f4", "(2, 3)", 25, false},
        {">f4", "(1,)", 4, false},
        {"|O", "(1,)", 8, false},
        {"<f4", "(-1,)", 4, false},
        {"<f4", "(4611686018427387904,)", 0, false},
        {"|u1", "(4294967296, 4294967296)", 0, false},
        {"|u1", "(1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1)", 1, false},
    };
    for (size_t i = 0; i < THAL_COUNT(cases); i++) {
        thal_text file = npy_file(cases[i].descr, cases[i].shape, cases[i].size);
        if (npy_is_read(file.data, file.size) != cases[i].valid)
            fail_msg("%s %s", cases[i].descr, cases[i].shape);
        thal_text_deinit(&file);
    }
}

static void a_cut_or_changed_npy_is_refused_or_consistent(void **state)
{
    (void)state;
    thal_text file = npy_file("<f4", "(2, 3)", 24);
    for (size_t at = 0; at < file.size; at++) {
        assert_false(npy_is_read(file.data, at));
        for (int step = 0; step < 256; step++) {
            file.data[at] = (char)(file.data[at] + 1);
            npy_is_read(file.data, file.size);
        }
    }
    thal_text_deinit(&file);
}

static void shapes_follow_the_metadata(void **state)
{
    (void)state;
    static const struct {
        uint32_t rank;
        int64_t pattern[3];
        const char *words, *outcome;
    } cases[] = {
        {2, {-1, 2}, "1,2", "[1,2]"},
        {2, {-1, 2}, "1,2,3,4,5,6", "[3,2]"},
        {2, {-1, -1}, "1,2,3", "[1,3]"},
        {2, {-1, 1}, "1,2,3", "[3,1]"},
        {3, {-1, -1, 2}, "1,2,3,4", "[1,2,2]"},
        {3, {-1, -1, -1}, "[[1],[2]]", "[1,2,1]"},
        {3, {-1, -1, -1}, "7", "[1,1,1]"},
        {1, {-1}, "[]", "[0]"},
        {0, {0}, "7", "[]"},
        {3, {-1, -1, -1}, "1,2", "--shape a:DIMS"},
        {2, {-1, 2}, "1,2,3", "3 values cannot fill"},
        {2, {2, 3}, "[[1,2],[3,4],[5,6]]", "the values have [3,2]"},
        {2, {-1, -1}, "[[1,2],[3]]", "the rows differ"},
        {1, {-1}, "[1,[2]]", "the rows differ"},
        {1, {-1}, "1,300", "element 1 is 300"},
    };
    for (size_t i = 0; i < THAL_COUNT(cases); i++) {
        thal_arena arena = {0};
        thal_input_spec spec = {"a",  THAL_TYPE_UINT8, cases[i].rank, cases[i].pattern, false,
                                false};
        thal_tensor input = {0};
        thal_status status = thal_input_from_words(&arena, &spec, cases[i].words, &input);
        if (status) {
            assert_true(cases[i].outcome[0] != '[');
            assert_non_null(strstr(thal_status_message(status), cases[i].outcome));
        } else {
            assert_string_equal(thal_shape_text(input.shape, input.rank).text, cases[i].outcome);
            assert_null(thal_tensor_check(&input, "input"));
        }
        thal_status_free(status);
        thal_tensors_release(&input, 1);
        thal_arena_deinit(&arena);
    }
}

static void stretching_is_bilinear_between_pixel_centres(void **state)
{
    (void)state;
    static const uint8_t pixels[] = {0, 10, 200, 0, 100, 10, 0, 0};
    thal_picture_layout layout = {.datatype = THAL_TYPE_UINT8,
                                  .channels_first = true,
                                  .channels = 3,
                                  .height = 1,
                                  .width = 4};
    static const uint8_t expected[] = {0, 25, 75, 100, 10, 10, 10, 10, 200, 150, 50, 0};
    char elements[sizeof expected];
    thal_picture_render(&(thal_picture){pixels, 2, 1}, &layout, elements);
    assert_memory_equal(elements, expected, sizeof expected);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(npy_headers_are_held_to_their_data),
        cmocka_unit_test(a_cut_or_changed_npy_is_refused_or_consistent),
        cmocka_unit_test(shapes_follow_the_metadata),
        cmocka_unit_test(stretching_is_bilinear_between_pixel_centres),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
