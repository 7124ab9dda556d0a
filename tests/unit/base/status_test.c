#include "base/status.h"

#include "expect.h"

#include <errno.h>

static void a_prefix_keeps_the_code(void **state)
{
    (void)state;
    thal_status status =
        thal_status_prefix(thal_fail(THAL_NOT_FOUND, "no %d", 7), "model '%s'", "m");
    expect_failure(thal_status_clone(status), THAL_NOT_FOUND, "model 'm': no 7");
    thal_status_free(status);
    assert_null(thal_status_prefix(THAL_OK, "unused"));
    assert_null(thal_status_clone(THAL_OK));
}

static void errno_gives_the_code_and_the_reason(void **state)
{
    (void)state;
    expect_failure(thal_fail_errno(ENOENT, "open"), THAL_NOT_FOUND, "open (No such file");
    expect_failure(thal_fail_errno(EMFILE, "open"), THAL_UNAVAILABLE, "open (Too many");
    expect_failure(thal_fail_errno(EIO, "open"), THAL_INTERNAL, "open (");
}

static void a_message_is_capped_and_never_cut_inside_a_character(void **state)
{
    (void)state;
    thal_status status = thal_fail(THAL_INTERNAL, "%*s\xc3\xa9 and more", (16 << 10) - 1, "");
    assert_string_equal(thal_status_message(status) + (16 << 10) - 2, " ?");
    thal_status_free(status);
}

static void the_memory_failure_is_used_like_any_other(void **state)
{
    (void)state;
    expect_failure(thal_fail_memory(), THAL_UNAVAILABLE, "out of memory");
    expect_failure(thal_status_prefix(thal_fail_memory(), "load"), THAL_UNAVAILABLE, "load: the");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_prefix_keeps_the_code),
        cmocka_unit_test(errno_gives_the_code_and_the_reason),
        cmocka_unit_test(a_message_is_capped_and_never_cut_inside_a_character),
        cmocka_unit_test(the_memory_failure_is_used_like_any_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
