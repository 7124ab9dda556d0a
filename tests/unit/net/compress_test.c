#include "net/compress.h"

#include <setjmp.h>
#include <stdlib.h>

#include <cmocka.h>

enum {
    SIZE = 100000,
    LEAD = 5,
    PADDING = 64,
};

static thal_text compressed_zeroes(thal_coding coding, size_t size)
{
    uv_buf_t piece = {.base = calloc(1, size), .len = size};
    thal_text text = {0};
    assert_null(thal_deflate(coding, &piece, 1, &text));
    free(piece.base);
    return text;
}

static void expect_failure(thal_text input, thal_inflate_options options, thal_code code,
                           bool too_large)
{
    thal_inflated inflated;
    thal_status status = thal_inflate(input.data, input.size, &options, &inflated);
    assert_non_null(status);
    assert_int_equal(thal_status_code(status), code);
    assert_int_equal(inflated.too_large, too_large);
    assert_null(inflated.buffer);
    assert_int_equal(options.budget->used, 0);
    thal_status_free(status);
}

static void pieces_come_back_whole_at_exactly_the_limit(void **state)
{
    (void)state;
    char *plain = malloc(SIZE);
    unsigned seed = 1;
    for (size_t i = 0; i < SIZE; i++)
        plain[i] = (char)(rand_r(&seed) % 64);
    static const size_t sizes[] = {0, 1, 700, 5000, SIZE};
    for (size_t i = 0; i < 10; i++) {
        thal_coding coding = i % 2 ? THAL_CODING_GZIP : THAL_CODING_DEFLATE;
        size_t size = sizes[i / 2];
        uv_buf_t pieces[] = {{plain, size / 3}, {NULL, 0}, {plain + size / 3, size - size / 3}};
        thal_text packed = {0};
        assert_null(thal_deflate(coding, pieces, 3, &packed));

        thal_budget budget = {.limit = SIZE_MAX};
        thal_inflate_options options = {coding, size, LEAD, PADDING, &budget};
        thal_inflated inflated;
        assert_null(thal_inflate(packed.data, packed.size, &options, &inflated));
        assert_int_equal(inflated.size, size);
        assert_ptr_equal(inflated.bytes, inflated.buffer->bytes + LEAD);
        assert_memory_equal(inflated.bytes, plain, size);
        assert_int_equal(budget.used, LEAD + size + PADDING);
        thal_buffer_release(inflated.buffer);
        thal_text_deinit(&packed);
    }
    free(plain);
}

static void inflating_stops_at_the_limit_and_at_the_budget(void **state)
{
    (void)state;
    thal_text packed = compressed_zeroes(THAL_CODING_GZIP, SIZE);
    thal_budget budget = {.limit = SIZE_MAX};
    thal_inflate_options options = {THAL_CODING_GZIP, SIZE - 1, .budget = &budget};
    expect_failure(packed, options, THAL_INVALID_ARG, true);
    options.limit = SIZE_MAX;
    budget.limit = SIZE / 2;
    expect_failure(packed, options, THAL_UNAVAILABLE, false);
    thal_text_deinit(&packed);
}

static void damaged_data_is_refused(void **state)
{
    (void)state;
    thal_budget budget = {.limit = SIZE_MAX};
    for (thal_coding coding = THAL_CODING_GZIP; coding <= THAL_CODING_DEFLATE; coding++) {
        thal_inflate_options options = {coding, SIZE, .budget = &budget};
        thal_text packed = compressed_zeroes(coding, 1000);
        for (thal_text cut = packed; cut.size--;)
            expect_failure(cut, options, THAL_INVALID_ARG, false);
        thal_text_add(&packed, "more");
        expect_failure(packed, options, THAL_INVALID_ARG, false);
        thal_text_deinit(&packed);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pieces_come_back_whole_at_exactly_the_limit),
        cmocka_unit_test(inflating_stops_at_the_limit_and_at_the_budget),
        cmocka_unit_test(damaged_data_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
