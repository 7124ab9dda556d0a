#include "api/grpc/framing.h"

#include "base/checked.h"

#include <setjmp.h>

#include <cmocka.h>

static void messages_survive_any_split(void **state)
{
    (void)state;
    static const size_t sizes[] = {0, 1, 300, 0, 70000, 5};
    thal_text stream = {0};
    for (size_t i = 0; i < THAL_COUNT(sizes); i++) {
        char *at = thal_text_reserve(&stream, THAL_GRPC_PREFIX_SIZE + sizes[i]);
        thal_grpc_put_prefix(at, i % 2, (uint32_t)sizes[i]);
        for (size_t j = 0; j < sizes[i]; j++)
            at[THAL_GRPC_PREFIX_SIZE + j] = (char)(i + j);
        stream.size += THAL_GRPC_PREFIX_SIZE + sizes[i];
    }
    for (size_t step = 1; step < 2 * stream.size; step += step / 2 + 1) {
        thal_budget budget = {.limit = 80000};
        thal_grpc_deframer deframer = {.budget = &budget, .max_size = 70000};
        size_t count = 0;
        for (size_t at = 0; at < stream.size; at += step) {
            for (thal_view input = {stream.data + at, THAL_MIN(step, stream.size - at)};
                 input.size;) {
                thal_grpc_message message;
                thal_grpc_code code;
                assert_null(thal_grpc_deframe(&deframer, &input, &message, &code));
                if (!message.buffer)
                    continue;
                assert_int_equal(message.bytes.size, sizes[count]);
                assert_int_equal(message.compressed, count % 2);
                assert_int_equal((uintptr_t)(message.bytes.data + message.bytes.size) % 8, 0);
                for (size_t j = 0; j < sizes[count]; j++)
                    assert_true(message.bytes.data[j] == (char)(count + j));
                thal_buffer_release(message.buffer);
                count++;
            }
        }
        assert_int_equal(count, THAL_COUNT(sizes));
        assert_false(thal_grpc_deframer_is_midway(&deframer));
        assert_int_equal(budget.used, 0);
    }
    thal_text_deinit(&stream);
}

static void prefixes_are_not_trusted(void **state)
{
    (void)state;
    static const struct {
        char bytes[100];
        size_t size;
        thal_grpc_code code;
    } cases[] = {
        {"\0\x40\0\0\0", 6, THAL_GRPC_OK},
        {"\0\x40\0\0\0", 100, THAL_GRPC_UNAVAILABLE},
        {"\0\x40\0\0\1", 5, THAL_GRPC_RESOURCE_EXHAUSTED},
        {"\2\0\0\0\0", 5, THAL_GRPC_INTERNAL},
    };
    for (size_t i = 0; i < THAL_COUNT(cases); i++) {
        thal_budget budget = {.limit = 64};
        thal_grpc_deframer deframer = {.budget = &budget, .max_size = 1 << 30};
        thal_view input = {cases[i].bytes, cases[i].size};
        thal_grpc_message message;
        thal_grpc_code code;
        thal_status status = thal_grpc_deframe(&deframer, &input, &message, &code);
        assert_int_equal(status ? code : THAL_GRPC_OK, cases[i].code);
        assert_null(message.buffer);
        thal_status_free(status);
        thal_grpc_deframer_deinit(&deframer);
        assert_int_equal(budget.used, 0);
    }
}

static uint64_t timeout_ms(const char *text)
{
    uint64_t ms;
    return thal_grpc_parse_timeout((thal_view){text, strlen(text)}, &ms) ? ms : UINT64_MAX;
}

static void timeouts_round_up(void **state)
{
    (void)state;
    assert_int_equal(timeout_ms("0n"), 0);
    assert_int_equal(timeout_ms("1n"), 1);
    assert_int_equal(timeout_ms("1001u"), 2);
    assert_int_equal(timeout_ms("7m"), 7);
    assert_int_equal(timeout_ms("2S"), 2000);
    assert_int_equal(timeout_ms("2M"), 120000);
    assert_int_equal(timeout_ms("99999999H"), UINT64_MAX / 1000000);
    static const char *const invalid[] = {"", "S", "1", "1s", "-1S", "123456789m"};
    for (size_t i = 0; i < THAL_COUNT(invalid); i++)
        assert_true(timeout_ms(invalid[i]) == UINT64_MAX);
}

static void status_messages_are_escaped_and_cut_between_characters(void **state)
{
    (void)state;
    thal_text text = {0};
    thal_grpc_add_status_message(&text, " 5% é\n ");
    assert_string_equal(thal_text_string(&text), "%205%25 %C3%A9%0A%20");
    for (int lead = 0; lead < 12; lead++) {
        thal_text message = {0};
        thal_text_append(&message, "xxxxxxxxxxxx", (size_t)lead);
        for (int i = 0; i < 1000; i++)
            thal_text_add(&message, "\xf0\x9f\x8c\x8a");
        text.size = 0;
        thal_grpc_add_status_message(&text, thal_text_string(&message));
        assert_true(text.size <= THAL_GRPC_MAX_STATUS_MESSAGE);
        assert_string_equal(thal_text_string(&text) + text.size - 6, "%8A...");
        thal_text_deinit(&message);
    }
    thal_text_deinit(&text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_survive_any_split),
        cmocka_unit_test(prefixes_are_not_trusted),
        cmocka_unit_test(timeouts_round_up),
        cmocka_unit_test(status_messages_are_escaped_and_cut_between_characters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
