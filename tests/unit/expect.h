/* cmocka, and checks on statuses and text that say what went wrong. */
#ifndef THAL_TEST_EXPECT_H
#define THAL_TEST_EXPECT_H

#include "base/status.h"

#include <setjmp.h>
#include <string.h>

#include <cmocka.h>

static inline void expect_ok(thal_status status)
{
    if (status)
        fail_msg("unexpected failure: %s", thal_status_message(status));
}

static inline void expect_contains(const char *text, const char *part)
{
    if (!strstr(text, part))
        fail_msg("'%s' is missing from: %s", part, text);
}

/* Takes the status. */
static inline void expect_failure(thal_status status, thal_code code, const char *part)
{
    if (!status) {
        fail_msg("expected a failure with '%s'", part);
        return;
    }
    expect_contains(thal_status_message(status), part);
    assert_int_equal(thal_status_code(status), code);
    thal_status_free(status);
}

#endif
