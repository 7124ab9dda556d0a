#include "request/name_map.h"

#include "expect.h"

static void names_keep_their_latest_values_as_the_map_grows(void **state)
{
    (void)state;
    static int values[1000];
    thal_arena arena = {0};
    thal_name_map map = {0};
    assert_null(thal_name_map_get(&map, thal_view_of("")));
    for (int i = 0; i < 1000; i++)
        assert_true(
            thal_name_map_put(&map, &arena, thal_arena_printf(&arena, "t%d", i % 700), &values[i]));
    assert_int_equal(map.count, 700);
    for (int i = 300; i < 1000; i++) {
        const char *name = thal_arena_printf(&arena, "t%d", i % 700);
        assert_ptr_equal(thal_name_map_get(&map, thal_view_of(name)), &values[i]);
    }
    assert_null(thal_name_map_get(&map, thal_view_of("t700")));
    assert_ptr_equal(thal_name_map_get(&map, (thal_view){"t700", 3}), &values[770]);
    thal_arena_deinit(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_keep_their_latest_values_as_the_map_grows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
