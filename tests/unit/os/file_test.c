#include "os/file.h"

#include "scratch_tree.h"

static void a_file_is_read_up_to_its_limit(void **state)
{
    thal_arena arena = {0};
    scratch_write(*state, "five", "12345");
    const char *path = thal_path_join(&arena, *state, "five");
    char *bytes;
    size_t size;
    expect_ok(thal_file_read(&arena, path, 5, &bytes, &size));
    assert_string_equal(bytes, "12345");
    assert_int_equal(size, 5);
    expect_failure(thal_file_read(&arena, path, 4, &bytes, &size), THAL_INVALID_ARG, "has 5 bytes");
    thal_arena_deinit(&arena);
}

static void other_things_are_refused_without_blocking(void **state)
{
    thal_arena arena = {0};
    const char *path = thal_path_join(&arena, *state, "pipe");
    char *bytes;
    size_t size;
    expect_failure(thal_file_read(&arena, path, 9, &bytes, &size), THAL_NOT_FOUND, path);
    assert_int_equal(mkfifo(path, 0600), 0);
    expect_failure(thal_file_read(&arena, path, 9, &bytes, &size), THAL_INVALID_ARG, "regular");
    assert_true(thal_path_exists(path));
    assert_false(thal_path_is_directory(path));
    thal_arena_deinit(&arena);
}

static void a_listing_is_sorted_and_skips_hidden_names(void **state)
{
    thal_arena arena = {0};
    scratch_write(*state, "b/inner", "");
    scratch_write(*state, ".hidden", "");
    scratch_write(*state, "c", "");
    scratch_write(*state, "a", "");
    const char **names;
    size_t count;
    expect_ok(thal_directory_list(&arena, *state, &names, &count));
    assert_int_equal(count, 3);
    assert_string_equal(thal_arena_printf(&arena, "%s%s%s", names[0], names[1], names[2]), "abc");
    thal_arena_deinit(&arena);
}

static void names_that_climb_out_are_recognised(void **state)
{
    (void)state;
    assert_true(thal_path_stays_inside("a/..b/c.."));
    assert_false(thal_path_stays_inside(".."));
    assert_false(thal_path_stays_inside("a/../../b"));
    assert_false(thal_path_stays_inside("/a"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_file_is_read_up_to_its_limit),
        scratch_test(other_things_are_refused_without_blocking),
        scratch_test(a_listing_is_sorted_and_skips_hidden_names),
        scratch_test(names_that_climb_out_are_recognised),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
