#include "net/http1/parser.h"

#include "base/checked.h"

#include <setjmp.h>
#include <stdlib.h>

#include <cmocka.h>

enum {
    MAX_HEAD = 128
};

#define POST "POST / HTTP/1.1\r\n"
#define CHUNKED POST "Transfer-Encoding: chunked\r\n\r\n"

static const struct {
    const char *input;
    const char *events;
} cases[] = {
    {"GET /v2 HTTP/1.1\r\nHost: a\r\n\r\n", "GET /v2 keep <Host=a>[]"},
    {"GET /v2?a=/b HTTP/1.1\r\n\r\n", "GET /v2 keep []"},
    {"GET http://a:1/v2?q HTTP/1.1\r\n\r\n", "GET /v2 keep []"},
    {"GET HTTP://a HTTP/1.1\r\n\r\n", "GET / keep []"},
    {"OPTIONS * HTTP/1.1\r\n\r\n", "OPTIONS * keep []"},
    {"GET / HTTP/1.0\r\n\r\n", "GET / close []"},
    {"GET / HTTP/1.0\r\nconnection: Keep-Alive\r\n\r\n", "GET / keep <connection=Keep-Alive>[]"},
    {"GET / HTTP/1.1\r\nConnection: a, CLOSE\r\n\r\n", "GET / close <Connection=a, CLOSE>[]"},
    {"GET / HTTP/1.1\r\nA:\r\nB: \t x: y \t\r\n\r\n", "GET / keep <A=><B=x: y>[]"},
    {POST "Expect: 100-Continue\r\n\r\n", "POST / keep expects <Expect=100-Continue>[]"},
    {POST "Content-Length: 3\r\n\r\nabc\r\nGET /b HTTP/1.1\r\n\r\n",
     "POST / keep <Content-Length=3>[abc]GET /b keep []"},
    {POST "Content-Length: 4\r\n\r\nabc", "POST / keep <Content-Length=4>[abc"},
    {CHUNKED "2;x=y\r\nab\r\n00A\r\n0123\r\n6789\r\n0\r\nSum: 1\r\n\r\nGET /b HTTP/1.1\r\n\r\n",
     "POST / keep <Transfer-Encoding=chunked>[ab0123\r\n6789]GET /b keep []"},

    {"\x16\x03\x01", "!400"},
    {"{\"inputs\"", "!400"},
    {"GET / HTTP/1.1\n\n", "!400"},
    {"GET / HTTP/1.1\r\nA: b\r\n\n", "!400"},
    {"GET /\r\n\r\n", "!400"},
    {"GET  / HTTP/1.1\r\n\r\n", "!400"},
    {"GET  HTTP/1.1\r\n\r\n", "!400"},
    {"GET /a b HTTP/1.1\r\n\r\n", "!400"},
    {"GET v2 HTTP/1.1\r\n\r\n", "!400"},
    {"GET ?a HTTP/1.1\r\n\r\n", "!400"},
    {"\rGET / HTTP/1.1\r\n\r\n", "!400"},
    {"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "!505"},
    {POST "A: b\r\n c\r\n\r\n", "!400"},
    {POST "A : b\r\n\r\n", "!400"},
    {POST ": b\r\n\r\n", "!400"},
    {POST "A\r\n\r\n", "!400"},
    {POST "A: b\rC: d\r\n\r\n", "!400"},
    {POST "A: b\x7f\r\n\r\n", "!400"},
    {POST "Host: a\r\nHost: b\r\n\r\n", "!400"},
    {POST "Content-Length: 1\r\nContent-Length: 1\r\n\r\na", "!400"},
    {POST "Content-Length: 1, 1\r\n\r\na", "!400"},
    {POST "Content-Length: +1\r\n\r\na", "!400"},
    {POST "Content-Length:\r\n\r\n", "!400"},
    {POST "Content-Length: 18446744073709551616\r\n\r\n", "!400"},
    {POST "Content-Length: 0\r\nTransfer-Encoding: chunked\r\n\r\n", "!400"},
    {POST "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n", "!400"},
    {POST "Transfer-Encoding: gzip, chunked\r\n\r\n", "!501"},
    {"CONNECT / HTTP/1.1\r\nContent-Length: 1\r\n\r\na", "!501"},
    {"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n", "!400"},
};

/* What follows CHUNKED, and the events after its head. */
static const struct {
    const char *input;
    const char *events;
} chunk_cases[] = {
    {"0\r\n\r\n", "]"},
    {"\r\n", "!400"},
    {"0x1\r\na\r\n", "!400"},
    {"-1\r\n", "!400"},
    {"1 \r\na\r\n", "!400"},
    {"1\na\r\n", "!400"},
    {"1;a;b=c;d=\"\\\" ;\"\r\nx\r\n", "x"},
    {"1;\r\na\r\n", "!400"},
    {"1;a b\r\na\r\n", "!400"},
    {"1;a=\r\na\r\n", "!400"},
    {"1;a=\"b\r\n\"\r\n", "!400"},
    {"1;a=\"b\\\"\r\na\r\n", "!400"},
    {"1;a=\"b\"c\r\na\r\n", "!400"},
    {"1;a\rb\r\na\r\n", "!400"},
    {"10000000000000001\r\na\r\n", "!400"},
    {"1\r\nab\r\n", "a!400"},
    {"1\r\na\n", "a!400"},
    {"0\r\nContent-Length: 1\r\n\r\n", "!400"},
    {"0\r\nGET / HTTP/1.1\r\n\r\n", "!400"},
};

static void describe_head(const thal_http1_head *head, thal_text *out)
{
    thal_text_printf(out, "%.*s %.*s %s %s", THAL_VIEW(head->method), THAL_VIEW(head->path),
                     head->keep_alive ? "keep" : "close", head->expects_continue ? "expects " : "");
    thal_view headers = head->headers;
    for (thal_view name, value; thal_http1_next_header(&headers, &name, &value);)
        thal_text_printf(out, "<%.*s=%.*s>", THAL_VIEW(name), THAL_VIEW(value));
    thal_text_add(out, "[");
}

static bool feed(thal_http1_parser *parser, thal_view input, thal_text *out)
{
    for (;;) {
        switch (thal_http1_parse(parser, &input)) {
        case THAL_HTTP1_NEED_MORE:
            assert_int_equal(input.size, 0);
            return true;
        case THAL_HTTP1_HEAD:
            describe_head(&parser->head, out);
            break;
        case THAL_HTTP1_BODY:
            thal_text_append(out, parser->body.data, parser->body.size);
            break;
        case THAL_HTTP1_END:
            thal_text_add(out, "]");
            break;
        case THAL_HTTP1_ERROR:
            assert_int_equal(thal_http1_parse(parser, &input), THAL_HTTP1_ERROR);
            thal_text_printf(out, "!%d", parser->error_status);
            return false;
        }
    }
}

/* Feeds `first` bytes and then `step` at a time, each part from an allocation of its own size. */
static thal_text events_of(const char *input, size_t size, size_t first, size_t step)
{
    thal_http1_parser parser = {.max_head_size = MAX_HEAD};
    thal_text events = {0};
    bool healthy = true;
    for (size_t at = 0, part; healthy && at < size; at += part) {
        part = THAL_MIN(at ? step : first, size - at);
        char *copy = malloc(part);
        assert_non_null(copy);
        memcpy(copy, input + at, part);
        healthy = feed(&parser, (thal_view){copy, part}, &events);
        free(copy);
    }
    thal_http1_parser_deinit(&parser);
    return events;
}

static void check_every_split(const char *input, const char *expected)
{
    size_t size = strlen(input);
    for (size_t first = 0; first <= size; first++) {
        thal_text events =
            first ? events_of(input, size, first, size) : events_of(input, size, 1, 1);
        if (strcmp(thal_text_string(&events), expected) != 0)
            fail_msg("split at %zu, '%s' gave '%s'", first, input, thal_text_string(&events));
        thal_text_deinit(&events);
    }
}

static void requests_split_at_every_byte(void **state)
{
    (void)state;
    for (size_t i = 0; i < THAL_COUNT(cases); i++)
        check_every_split(cases[i].input, cases[i].events);
}

static void check_chunks(const char *chunks, const char *events)
{
    thal_text input = {0};
    thal_text expected = {0};
    thal_text_printf(&input, CHUNKED "%s", chunks);
    thal_text_printf(&expected, "POST / keep <Transfer-Encoding=chunked>[%s", events);
    check_every_split(thal_text_string(&input), thal_text_string(&expected));
    thal_text_deinit(&input);
    thal_text_deinit(&expected);
}

static void chunks_split_at_every_byte(void **state)
{
    (void)state;
    for (size_t i = 0; i < THAL_COUNT(chunk_cases); i++)
        check_chunks(chunk_cases[i].input, chunk_cases[i].events);
}

static void limits_are_exact(void **state)
{
    (void)state;
    const int fitting = MAX_HEAD - (int)strlen("GET /? HTTP/1.1\r\n\r\n");
    for (int extra = 0; extra < 2; extra++) {
        thal_text head = {0};
        thal_text_printf(&head, "GET /?%0*d HTTP/1.1\r\n\r\n", fitting + extra, 0);
        check_every_split(thal_text_string(&head), extra ? "!431" : "GET / keep []");
        thal_text_deinit(&head);
    }
    thal_text chunks = {0};
    thal_text_printf(&chunks, "0\r\nA: %0*d\r\n\r\n", MAX_HEAD, 0);
    check_chunks(thal_text_string(&chunks), "!431");
    chunks.size = 0;
    thal_text_printf(&chunks, "%05000d", 0);
    check_chunks(thal_text_string(&chunks), "!400");
    thal_text_deinit(&chunks);
}

static void header_names_take_exactly_the_token_bytes(void **state)
{
    (void)state;
    static const char allowed[] =
        "!#$%&'*+-.^_`|~0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz:";
    for (int byte = 0; byte < 256; byte++) {
        char input[] = POST "A?: b\r\n\r\n";
        *strchr(input, '?') = (char)byte;
        thal_text events = events_of(input, sizeof input - 1, sizeof input, 1);
        assert_int_equal(thal_text_string(&events)[0] != '!', byte && strchr(allowed, byte));
        thal_text_deinit(&events);
    }
}

static void damaged_requests_parse_alike_however_they_are_split(void **state)
{
    (void)state;
    static const char palette[] = "\r\n\0 :;,0aF/?\t\xff";
    unsigned seed = 1;
    for (int round = 0; round < 20000; round++) {
        char input[256];
        const char *original = cases[rand_r(&seed) % THAL_COUNT(cases)].input;
        size_t size = strlen(original);
        memcpy(input, original, size + 1);
        for (int edits = 1 + rand_r(&seed) % 3; edits; edits--)
            input[rand_r(&seed) % size] = palette[rand_r(&seed) % (sizeof palette - 1)];
        thal_text whole = events_of(input, size, size, size);
        thal_text parts = events_of(input, size, 1, 1 + (size_t)(rand_r(&seed) % 7));
        assert_int_equal(whole.size, parts.size);
        assert_string_equal(thal_text_string(&whole), thal_text_string(&parts));
        thal_text_deinit(&whole);
        thal_text_deinit(&parts);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(requests_split_at_every_byte),
        cmocka_unit_test(chunks_split_at_every_byte),
        cmocka_unit_test(limits_are_exact),
        cmocka_unit_test(header_names_take_exactly_the_token_bytes),
        cmocka_unit_test(damaged_requests_parse_alike_however_they_are_split),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
