#include "base/arena.h"

#include "expect.h"

#include <stdalign.h>

static void allocations_are_zeroed_aligned_and_apart(void **state)
{
    (void)state;
    thal_arena arena = {0};
    unsigned char *blocks[200];
    for (size_t i = 0; i < 200; i++) {
        size_t size = i * i * 3 + 1;
        blocks[i] = thal_arena_alloc(&arena, size, 1);
        assert_int_equal((uintptr_t)blocks[i] % alignof(max_align_t), 0);
        assert_int_equal(blocks[i][0] | blocks[i][size - 1], 0);
        memset(blocks[i], (int)i, size);
    }
    for (size_t i = 0; i < 200; i++) {
        assert_int_equal(blocks[i][0], i);
        assert_int_equal(blocks[i][i * i * 3], i);
    }
    thal_arena_deinit(&arena);
}

static void borrowed_storage_comes_before_the_heap(void **state)
{
    (void)state;
    alignas(max_align_t) char storage[129];
    thal_arena arena;
    thal_arena_init(&arena, storage + 1, sizeof storage - 1);
    assert_ptr_equal(thal_arena_alloc(&arena, 64, 1), storage + alignof(max_align_t));
    assert_int_equal(arena.size, 0);
    assert_non_null(thal_arena_alloc(&arena, 64, 1));
    assert_true(arena.size >= 64);
    thal_arena_deinit(&arena);
}

static void sizes_that_overflow_give_null(void **state)
{
    (void)state;
    thal_arena arena = {0};
    assert_null(thal_arena_alloc(&arena, SIZE_MAX / 2 + 1, 2));
    assert_null(thal_arena_alloc(&arena, SIZE_MAX, 1));
    assert_null(thal_arena_copy(&arena, "", SIZE_MAX));
    assert_non_null(thal_arena_alloc(&arena, 0, 8));
    thal_arena_deinit(&arena);
}

static void strings_end_in_nul(void **state)
{
    (void)state;
    thal_arena arena = {0};
    assert_string_equal(thal_arena_copy(&arena, "abcdef", 3), "abc");
    assert_string_equal(thal_arena_copy(&arena, NULL, 0), "");
    assert_string_equal(thal_arena_printf(&arena, "%s-%d", "a", 7), "a-7");
    thal_arena_deinit(&arena);
}

static void a_grown_array_keeps_its_items(void **state)
{
    (void)state;
    thal_arena arena = {0};
    size_t *items = NULL;
    for (size_t i = 0; i < 1000; i++) {
        items = thal_arena_grow(&arena, items, i, sizeof *items);
        items[i] = i;
        assert_non_null(thal_arena_string(&arena, "a neighbour"));
    }
    for (size_t i = 0; i < 1000; i++)
        assert_int_equal(items[i], i);
    thal_arena_deinit(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(allocations_are_zeroed_aligned_and_apart),
        cmocka_unit_test(borrowed_storage_comes_before_the_heap),
        cmocka_unit_test(sizes_that_overflow_give_null),
        cmocka_unit_test(strings_end_in_nul),
        cmocka_unit_test(a_grown_array_keeps_its_items),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
