/* What no route shows from outside: streamed replies, where bodies land and which loop serves. */
#include "net/http1/server.h"

#include "base/checked.h"
#include "base/clock.h"
#include "os/thread.h"

#include <setjmp.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

enum {
    LOOPS = 3,
    LEAD = 3,
    BIG_CHUNK = 32 << 20, /* More than the kernel buffers. */
};

typedef struct fixture {
    thal_loops *loops;
    thal_budget budget;
    thal_http1_server *server;
    char *big;
    thal_latch finished;
    atomic_int served[LOOPS];
    atomic_int chunks_done;
    atomic_int chunks_done_at_finish;
    atomic_int cancels;
    atomic_size_t misalignment;
} fixture;

typedef struct job {
    fixture *test;
    thal_exchange *exchange;
    struct counted_chunk {
        thal_chunk chunk;
        fixture *test;
    } chunks[3];
} job;

static void on_head(void *state, thal_exchange *exchange, thal_body_plan *out_plan)
{
    *(job *)state = (job){.test = thal_exchange_context(exchange), .exchange = exchange};
    *out_plan = (thal_body_plan){.limit = 100, .limit_advice = "", .lead = LEAD};
}

static void on_chunk_done(thal_chunk *chunk)
{
    THAL_CONTAINER(chunk, struct counted_chunk, chunk)->test->chunks_done++;
}

/* Streams three chunks. /big makes the middle one huge, and /open never ends by itself. */
static void on_request(void *state, thal_exchange_body body)
{
    job *self = state;
    fixture *test = self->test;
    for (size_t i = 0; i < LOOPS; i++)
        test->served[i] += thal_exchange_loop(self->exchange) == thal_loops_at(test->loops, i);
    test->misalignment = (uintptr_t)body.bytes % 16;
    thal_buffer_release(body.buffer);

    thal_view path = thal_exchange_head(self->exchange)->path;
    thal_view parts[] = {
        {"first part", 10}, {test->big, thal_view_is(path, "/big") ? BIG_CHUNK : 0}, {"end", 3}};
    thal_exchange_begin_stream(self->exchange, 200);
    for (size_t i = 0; i < THAL_COUNT(parts); i++) {
        self->chunks[i] = (struct counted_chunk){{.bytes = parts[i], .done = on_chunk_done}, test};
        thal_exchange_write_chunk(self->exchange, &self->chunks[i].chunk);
    }
    if (!thal_view_is(path, "/open"))
        thal_exchange_end_stream(self->exchange);
}

static void on_cancel(void *state)
{
    job *self = state;
    self->test->cancels++;
    thal_exchange_end_stream(self->exchange);
}

static void on_finished(void *state)
{
    fixture *test = ((job *)state)->test;
    if (atomic_exchange(&test->chunks_done_at_finish, test->chunks_done) == 0)
        thal_latch_count_down(&test->finished);
}

static int set_up(void **state)
{
    static const thal_http1_handlers handlers = {sizeof(job), on_head, on_request, on_cancel,
                                                 on_finished};
    fixture *test = *state = calloc(1, sizeof *test);
    test->budget.limit = 1000;
    test->big = calloc(1, BIG_CHUNK);
    thal_latch_init(&test->finished, 1);
    assert_null(thal_loops_create(LOOPS, &test->loops));
    thal_http1_options options = {
        .handlers = &handlers, .context = test, .budget = &test->budget, .max_head_size = 1000};
    thal_address address = {.host = "127.0.0.1"};
    assert_null(thal_http1_server_create(test->loops, &address, &options, &test->server));
    return 0;
}

static int tear_down(void **state)
{
    fixture *test = *state;
    thal_http1_server_destroy(test->server);
    thal_loops_destroy(test->loops);
    assert_int_equal(test->budget.used, 0);
    thal_latch_deinit(&test->finished);
    free(test->big);
    free(test);
    return 0;
}

static int send_request(fixture *test, const char *request)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET,
        .sin_port = htons(thal_listener_port(thal_http1_server_listener(test->server))),
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int client = socket(AF_INET, SOCK_STREAM, 0);
    if (client < 0 || connect(client, (struct sockaddr *)&address, sizeof address) != 0)
        abort();
    assert_int_equal(write(client, request, strlen(request)), strlen(request));
    return client;
}

static void expect(int client, const char *expected)
{
    char received[256] = {0};
    for (size_t at = 0; at < strlen(expected);) {
        ssize_t size = read(client, received + at, strlen(expected) - at);
        assert_true(size > 0);
        at += (size_t)size;
    }
    assert_string_equal(received, expected);
}

static void wait_until_finished(fixture *test)
{
    assert_true(thal_latch_wait(&test->finished, thal_now_ns() + 30 * THAL_NS_PER_S));
    assert_int_equal(test->chunks_done_at_finish, 3);
}

#define START "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\na\r\nfirst part\r\n"
#define END "3\r\nend\r\n0\r\n\r\n"

static void a_stream_is_chunked_except_for_http10(void **state)
{
    int client = send_request(*state, "GET / HTTP/1.1\r\n\r\nGET / HTTP/1.0\r\n\r\n");
    expect(client, START END "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nfirst partend");
    assert_int_equal(read(client, &(char){0}, 1), 0);
    close(client);
}

static void a_chunk_is_done_when_the_client_has_read_it(void **state)
{
    fixture *test = *state;
    int client = send_request(test, "GET /big HTTP/1.1\r\n\r\n");
    expect(client, START "2000000\r\n");
    assert_int_equal(test->chunks_done, 1);
    for (size_t left = BIG_CHUNK; left;) {
        char received[1 << 16];
        ssize_t size = read(client, received, THAL_MIN(left, sizeof received));
        assert_true(size > 0);
        left -= (size_t)size;
    }
    expect(client, "\r\n" END);
    wait_until_finished(test);
    close(client);
}

static void waiting_chunks_are_done_when_the_client_goes(void **state)
{
    int client = send_request(*state, "GET /big HTTP/1.1\r\n\r\n");
    expect(client, START "2000000\r\n");
    close(client);
    wait_until_finished(*state);
}

static void an_open_stream_is_cancelled_when_the_client_goes(void **state)
{
    fixture *test = *state;
    int client = send_request(test, "GET /open HTTP/1.1\r\n\r\n");
    expect(client, START);
    close(client);
    wait_until_finished(test);
    assert_int_equal(test->cancels, 1);
}

static void a_body_lands_where_it_was_planned(void **state)
{
    fixture *test = *state;
    int client = send_request(test, "POST / HTTP/1.1\r\nContent-Length: 2\r\n\r\nab");
    wait_until_finished(test);
    assert_int_equal(test->misalignment, LEAD);
    close(client);
}

static void connections_are_spread_evenly(void **state)
{
    fixture *test = *state;
    int clients[2 * LOOPS];
    for (size_t i = 0; i < THAL_COUNT(clients); i++) {
        clients[i] = send_request(test, "GET / HTTP/1.1\r\n\r\n");
        expect(clients[i], START END);
    }
    for (size_t i = 0; i < THAL_COUNT(clients); i++) {
        assert_int_equal(test->served[i % LOOPS], 2);
        close(clients[i]);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_stream_is_chunked_except_for_http10),
        TEST(a_chunk_is_done_when_the_client_has_read_it),
        TEST(waiting_chunks_are_done_when_the_client_goes),
        TEST(an_open_stream_is_cancelled_when_the_client_goes),
        TEST(a_body_lands_where_it_was_planned),
        TEST(connections_are_spread_evenly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
