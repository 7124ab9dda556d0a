#include "base/spelling.h"

#include "expect.h"

static const char *suggest(const char *typed)
{
    thal_spelling spelling = {.typed = typed};
    thal_spelling_offer(&spelling, "inputs");
    thal_spelling_offer(&spelling, "input");
    thal_spelling_offer(&spelling, "max_batch_size");
    return spelling.best;
}

static void the_closest_name_wins_in_any_case(void **state)
{
    (void)state;
    assert_string_equal(suggest("inpt"), "input");
    assert_string_equal(suggest("INPUTS"), "inputs");
    assert_string_equal(suggest("maxBatchSize"), "max_batch_size");
}

static void a_distant_or_huge_word_gets_no_suggestion(void **state)
{
    (void)state;
    char huge[1000] = "";
    memset(huge, 'i', sizeof huge - 1);
    assert_null(suggest("backend"));
    assert_null(suggest(""));
    assert_null(suggest(huge));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_closest_name_wins_in_any_case),
        cmocka_unit_test(a_distant_or_huge_word_gets_no_suggestion),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
