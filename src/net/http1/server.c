/* The reading half of a connection, and its life.
 *
 * A request goes HEAD -> BODY or SKIPPED -> OVER. The next one begins when this one is OVER and its
 * answer has left, so a client that pipelines without reading holds one reply and no more. Reading
 * goes on meanwhile, into `early_input`, because that is how a disconnect is noticed.
 *
 * The one timeout runs only while the next move is the client's: from the end of a reply, from the
 * first byte of a head, from each part of a body that is more than a trickle, and while a reply
 * waits for the socket. */
#include "net/http1/connection.h"

#include "base/checked.h"
#include "base/clock.h"
#include "os/thread.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    LARGEST_EARLY_INPUT = 64 << 10,
    LARGEST_SKIPPED_BODY = 256 << 10,
};

struct thal_http1_server {
    thal_http1_options options;
    thal_listener *listener;
    pthread_mutex_t lock;
    pthread_cond_t emptied;
    size_t connection_count;
};

static void count_connection(thal_http1_server *server, bool added)
{
    pthread_mutex_lock(&server->lock);
    server->connection_count += added ? 1 : SIZE_MAX;
    if (!server->connection_count)
        pthread_cond_signal(&server->emptied);
    pthread_mutex_unlock(&server->lock);
}

static void drop_upload(thal_exchange *exchange)
{
    thal_buffer_release(exchange->upload.buffer);
    exchange->upload = (thal_upload){0};
}

static void destroy(thal_exchange *exchange)
{
    thal_http1_server *server = exchange->server;
    drop_upload(exchange);
    thal_http1_parser_deinit(&exchange->parser);
    thal_text_deinit(&exchange->early_input);
    thal_text_deinit(&exchange->headers);
    thal_text_deinit(&exchange->output);
    free(exchange);
    count_connection(server, false);
}

static void restart_timeout(thal_exchange *exchange)
{
    thal_socket_set_timeout(exchange->socket, exchange->options->idle_timeout_ms);
}

static void close_connection(thal_exchange *exchange)
{
    exchange->closing = true;
    drop_upload(exchange);
    thal_socket_close(exchange->socket);
}

/* For a client that has nothing to lose, or has stopped listening. */
static void abort_connection(thal_exchange *exchange)
{
    exchange->closing = true;
    thal_socket_abort(exchange->socket);
}

/* Answers a request whose end cannot be found or will not be waited for. */
static void break_off(thal_exchange *exchange, int status, thal_status error)
{
    exchange->last = true;
    exchange->request = THAL_REQUEST_OVER;
    drop_upload(exchange);
    if (!exchange->answered) {
        thal_exchange_fail(exchange, status, error);
        return;
    }
    thal_status_free(error);
    thal_exchange_advance(exchange);
}

void thal_exchange_stop_receiving(thal_exchange *exchange)
{
    const thal_http1_head *head = &exchange->parser.head;
    exchange->last |= !head->keep_alive || exchange->leaving;
    if (exchange->request == THAL_REQUEST_OVER)
        return;
    /* A client that waits for "100 Continue" may or may not go on to send its body. */
    exchange->last |= head->chunked || head->content_length > LARGEST_SKIPPED_BODY ||
                      (head->expects_continue && head->content_length);
    exchange->request = exchange->last ? THAL_REQUEST_OVER : THAL_REQUEST_SKIPPED;
    drop_upload(exchange);
}

static void refuse_size(thal_exchange *exchange, size_t limit)
{
    if (exchange->limit_advice)
        thal_exchange_fail(exchange, 400,
                           thal_fail(THAL_INVALID_ARG,
                                     "the request body exceeds the maximum allowed size of %zu "
                                     "bytes; %s",
                                     limit, exchange->limit_advice));
    else
        thal_exchange_fail(exchange, 413,
                           thal_fail(THAL_INVALID_ARG,
                                     "the request body exceeds the server's whole byte budget of "
                                     "%zu; send less at a time, or raise --byte-budget",
                                     limit));
}

static void begin_body(thal_exchange *exchange, bool has_input)
{
    const thal_http1_head *head = &exchange->parser.head;
    thal_body_plan plan = {0};
    exchange->request = THAL_REQUEST_BODY;
    exchange->progress_owed = 0;
    if (exchange->options->on_answer)
        exchange->head_ns = thal_now_ns();
    exchange->options->handlers->on_head(exchange->state, exchange, &plan);
    if (exchange->request != THAL_REQUEST_BODY)
        return;

    thal_budget *budget = exchange->options->budget;
    size_t limit = THAL_MIN(plan.limit, budget->limit);
    bool past_plan = head->content_length > plan.limit;
    exchange->limit_advice = past_plan || limit == plan.limit ? plan.limit_advice : NULL;
    if (head->content_length > limit) {
        refuse_size(exchange, past_plan ? plan.limit : limit);
        return;
    }
    exchange->upload = (thal_upload){.budget = budget,
                                     .most = head->chunked ? limit : (size_t)head->content_length,
                                     .is_declared = !head->chunked,
                                     .lead = plan.lead,
                                     .padding = plan.padding};
    if (head->expects_continue && exchange->upload.most && !has_input) {
        static const char go_on[] = "HTTP/1.1 100 Continue\r\n\r\n";
        uv_buf_t piece = {.base = (char *)go_on, .len = sizeof go_on - 1};
        thal_socket_write(exchange->socket, &piece, 1, NULL);
    }
}

static void add_to_body(thal_exchange *exchange, thal_view part)
{
    if (exchange->request != THAL_REQUEST_BODY)
        return;
    if (part.size > exchange->upload.most - exchange->upload.size) {
        refuse_size(exchange, exchange->upload.most);
        return;
    }
    thal_status status = thal_upload_append(&exchange->upload, part.data, part.size);
    if (status)
        thal_exchange_fail(exchange, 503, status);
}

static void end_request(thal_exchange *exchange)
{
    bool skipped = exchange->request == THAL_REQUEST_SKIPPED;
    exchange->request = THAL_REQUEST_OVER;
    if (skipped) {
        thal_exchange_advance(exchange);
        return;
    }
    thal_buffer *buffer = exchange->upload.buffer;
    thal_exchange_body body = {buffer, buffer ? buffer->bytes + exchange->upload.lead : "",
                               exchange->upload.size};
    exchange->upload = (thal_upload){0};
    exchange->dispatched = true;
    thal_socket_set_timeout(exchange->socket, 0);
    exchange->options->handlers->on_request(exchange->state, body);
}

static void note_progress(thal_exchange *exchange, size_t size)
{
    if (size < exchange->progress_owed) {
        exchange->progress_owed -= size;
        return;
    }
    exchange->progress_owed = thal_least_progress(exchange->options->idle_timeout_ms);
    restart_timeout(exchange);
}

/* Stops when the input is used up, or a request has to be answered first. */
static void read_requests(thal_exchange *exchange, thal_view *input)
{
    thal_http1_parser *parser = &exchange->parser;
    size_t size = input->size;
    exchange->reading = true;
    if (input->size && exchange->request == THAL_REQUEST_HEAD && thal_http1_parser_is_idle(parser))
        restart_timeout(exchange);
    for (bool more = true; more && exchange->request != THAL_REQUEST_OVER && !exchange->closing;) {
        switch (thal_http1_parse(parser, input)) {
        case THAL_HTTP1_NEED_MORE:
            if (exchange->request != THAL_REQUEST_HEAD)
                note_progress(exchange, size);
            more = false;
            break;
        case THAL_HTTP1_HEAD:
            begin_body(exchange, input->size > 0);
            break;
        case THAL_HTTP1_BODY:
            add_to_body(exchange, parser->body);
            break;
        case THAL_HTTP1_END:
            end_request(exchange);
            break;
        case THAL_HTTP1_ERROR:
            break_off(exchange, parser->error_status,
                      thal_fail(THAL_INVALID_ARG, "%s", parser->error));
            break;
        }
    }
    exchange->reading = false;
}

static void set_paused(thal_exchange *exchange, bool paused)
{
    if (exchange->paused != paused)
        thal_socket_pause_reading(exchange->socket, paused);
    exchange->paused = paused;
}

static void read_early_input(thal_exchange *exchange)
{
    thal_text *early = &exchange->early_input;
    thal_view input = {early->data + exchange->early_offset, early->size - exchange->early_offset};
    read_requests(exchange, &input);
    exchange->early_offset = early->size - input.size;
    if (!input.size) {
        thal_text_deinit(early);
        exchange->early_offset = 0;
        set_paused(exchange, false);
    }
}

static void finish_answer(thal_exchange *exchange)
{
    if (exchange->charged)
        thal_budget_refund(exchange->options->budget, exchange->charged);
    exchange->charged = 0;
    if (exchange->dispatched)
        exchange->options->handlers->on_finished(exchange->state);
    exchange->dispatched = false;
}

void thal_exchange_advance(thal_exchange *exchange)
{
    if (exchange->waiting_writes)
        return;
    if (exchange->answered)
        finish_answer(exchange);
    if (!exchange->socket) {
        if (!exchange->dispatched)
            destroy(exchange);
    } else if (exchange->request != THAL_REQUEST_OVER || exchange->closing) {
        return;
    } else if (!exchange->answered) {
        thal_socket_set_timeout(exchange->socket, 0);
    } else if (exchange->last) {
        close_connection(exchange);
    } else {
        exchange->request = THAL_REQUEST_HEAD;
        exchange->answered = false;
        restart_timeout(exchange);
        if (exchange->early_input.size && !exchange->reading)
            read_early_input(exchange);
    }
}

static uv_buf_t read_target(void *context)
{
    thal_exchange *exchange = context;
    return exchange->parser.head.chunked ? (uv_buf_t){0} : thal_upload_room(&exchange->upload);
}

static void on_data(void *context, const char *bytes, size_t size)
{
    thal_exchange *exchange = context;
    thal_view input = {bytes, size};
    if (exchange->request != THAL_REQUEST_OVER)
        read_requests(exchange, &input);
    if (!input.size || exchange->last)
        return;
    thal_text_append(&exchange->early_input, input.data, input.size);
    exchange->last = exchange->early_input.failed;
    set_paused(exchange, exchange->early_input.size >= LARGEST_EARLY_INPUT);
}

static void cancel(thal_exchange *exchange)
{
    exchange->last = true;
    if (exchange->dispatched && !exchange->answered && !exchange->cancelled) {
        exchange->cancelled = true;
        exchange->options->handlers->on_cancel(exchange->state);
    }
}

static bool is_idle(const thal_exchange *exchange)
{
    return exchange->request == THAL_REQUEST_HEAD && thal_http1_parser_is_idle(&exchange->parser);
}

/* A client that only shut its sending side cannot be told from one that has gone. Its request is
 * cancelled, and whatever answer results is still sent. */
static void on_end(void *context)
{
    thal_exchange *exchange = context;
    if (exchange->request == THAL_REQUEST_OVER)
        cancel(exchange);
    else if (is_idle(exchange))
        close_connection(exchange);
    else
        break_off(exchange, 400,
                  thal_fail(THAL_INVALID_ARG, "the connection ended in the middle of a request; "
                                              "check that Content-Length matches the body"));
}

static void on_timeout(void *context)
{
    thal_exchange *exchange = context;
    size_t unsent = thal_socket_unsent(exchange->socket);
    if (unsent && unsent < exchange->unsent_at_last_check) {
        exchange->unsent_at_last_check = unsent;
        restart_timeout(exchange);
    } else if (unsent || is_idle(exchange)) {
        abort_connection(exchange);
    } else {
        break_off(exchange, 408,
                  thal_fail(THAL_CANCELLED,
                            "too little of the request came within %" PRIu64 " ms; check "
                            "that Content-Length matches the body, or raise --idle-timeout-secs",
                            exchange->options->idle_timeout_ms));
    }
}

/* A client that is told to reconnect can move to another server, and meets no closing connection.
 */
static void on_leaving(void *context)
{
    thal_exchange *exchange = context;
    exchange->leaving = true;
}

static void on_stop(void *context)
{
    thal_exchange *exchange = context;
    exchange->last = true;
    if (is_idle(exchange))
        abort_connection(exchange);
}

static void on_closed(void *context)
{
    thal_exchange *exchange = context;
    exchange->socket = NULL;
    if (exchange->dispatched)
        cancel(exchange);
    else
        destroy(exchange);
}

static void on_accept(void *context, thal_socket *socket)
{
    static const thal_socket_handlers handlers = {.read_target = read_target,
                                                  .on_data = on_data,
                                                  .on_end = on_end,
                                                  .on_timeout = on_timeout,
                                                  .on_leaving = on_leaving,
                                                  .on_stop = on_stop,
                                                  .on_closed = on_closed};
    thal_http1_server *server = context;
    thal_exchange *exchange = calloc(1, sizeof *exchange + server->options.handlers->state_size);
    if (!exchange) {
        thal_socket_abort(socket);
        return;
    }
    count_connection(server, true);
    exchange->server = server;
    exchange->options = &server->options;
    exchange->loop = thal_socket_loop(socket);
    exchange->socket = socket;
    exchange->surplus = exchange->last = thal_socket_is_surplus(socket);
    if (server->options.on_answer)
        exchange->client = thal_socket_peer_name(socket);
    exchange->parser.max_head_size = server->options.max_head_size;
    thal_socket_start(socket, &handlers, exchange);
    restart_timeout(exchange);
}

void *thal_exchange_context(const thal_exchange *exchange)
{
    return exchange->options->context;
}

thal_loop *thal_exchange_loop(const thal_exchange *exchange)
{
    return exchange->loop;
}

const thal_http1_head *thal_exchange_head(const thal_exchange *exchange)
{
    return &exchange->parser.head;
}

bool thal_exchange_is_surplus(const thal_exchange *exchange)
{
    return exchange->surplus;
}

thal_status thal_http1_server_create(thal_loops *loops, const thal_address *address,
                                     const thal_http1_options *options,
                                     thal_http1_server **out_server)
{
    *out_server = NULL;
    thal_http1_server *server = calloc(1, sizeof *server);
    if (!server)
        return thal_fail_memory();
    server->options = *options;
    pthread_mutex_init(&server->lock, NULL);
    thal_cond_init(&server->emptied);
    thal_status status = thal_listener_create(loops, address, on_accept, server, &server->listener);
    if (status)
        thal_http1_server_destroy(server);
    else
        *out_server = server;
    return status;
}

thal_listener *thal_http1_server_listener(thal_http1_server *server)
{
    return server->listener;
}

void thal_http1_server_destroy(thal_http1_server *server)
{
    if (!server)
        return;
    thal_listener_destroy(server->listener);
    pthread_mutex_lock(&server->lock);
    while (server->connection_count)
        thal_cond_wait_until(&server->emptied, &server->lock, THAL_NEVER);
    pthread_mutex_unlock(&server->lock);
    pthread_cond_destroy(&server->emptied);
    pthread_mutex_destroy(&server->lock);
    free(server);
}
