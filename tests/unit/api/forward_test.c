#include "api/forward.h"

#include "base/checked.h"

#include <setjmp.h>
#include <string.h>

#include <cmocka.h>

static void patterns_read_as_in_re2(void **state)
{
    (void)state;
    static const struct {
        const char *pattern;
        const char *matching;
        const char *other;
    } cases[] = {
        {"tenant", "X-TENANT-id", "x-user"},
        {"(?i)^x-", "X-a", "ax-"},
        {"^k\\d+$", "k12", "kd"},
        {"^\\w+$", "a_1", "a-1"},
        {"^\\D$", "d", "1"},
        {"^[\\w-]+$", "a-1", "a.1"},
        {"^[\\w-.]+$", "a-.1", "a+1"},
        {"^[a\\-c]$", "-", "b"},
        {"^[^[:digit:]]$", "a", "1"},
        {"^(?:a|b)\\.c$", "b.c", "bxc"},
        {"^ab+?$", "abb", "a"},
    };
    for (size_t i = 0; i < THAL_COUNT(cases); i++) {
        thal_forward *forward;
        assert_null(thal_forward_create(cases[i].pattern, &forward));
        if (!thal_forward_matches(forward, thal_view_of(cases[i].matching)) ||
            thal_forward_matches(forward, thal_view_of(cases[i].other)))
            fail_msg("'%s' is misread", cases[i].pattern);
        thal_forward_destroy(forward);
    }
}

static void broken_patterns_are_named(void **state)
{
    (void)state;
    static const char *const patterns[] = {"(", "[a", "a\\", "[\\", "\\pL", "(a)\\1"};
    for (size_t i = 0; i < THAL_COUNT(patterns); i++) {
        thal_forward *forward;
        thal_status status = thal_forward_create(patterns[i], &forward);
        assert_non_null(status);
        assert_non_null(strstr(thal_status_message(status), patterns[i]));
        thal_status_free(status);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(patterns_read_as_in_re2),
        cmocka_unit_test(broken_patterns_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
