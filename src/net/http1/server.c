/* The reading half of a connection, and its life.
 *
 * A request goes HEAD -> BODY or SKIPPED -> OVER. The next one begins when this one is OVER and its
 * answer has left, so a client that pipelines without reading holds one reply and no more. Reading
 * goes on meanwhile, into `pipelined`, because that is how a disconnect is noticed.
 *
 * The timeout runs only while the server waits for the client. It restarts at the end of a reply,
 * at the first byte of a head, whenever a body has grown by thal_least_progress, and whenever the
 * client has read some of a reply. */
#include "net/http1/connection.h"

#include "base/checked.h"
#include "base/clock.h"
#include "os/pins.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    LARGEST_PIPELINED = 64 << 10,
};

struct thal_http1_server {
    thal_http1_options options;
    thal_listener *listener;
    thal_pins connections;
};

static void advance(thal_exchange *exchange);

static void destroy(thal_exchange *exchange)
{
    thal_http1_server *server = exchange->server;
    thal_upload_deinit(&exchange->upload);
    thal_http1_parser_deinit(&exchange->parser);
    thal_text_deinit(&exchange->pipelined);
    thal_text_deinit(&exchange->headers);
    thal_text_deinit(&exchange->output);
    free(exchange);
    thal_pins_remove(&server->connections);
}

static void restart_timeout(thal_exchange *exchange)
{
    thal_socket_set_timeout(exchange->socket, exchange->options->idle_timeout_ms);
}

static void close_connection(thal_exchange *exchange)
{
    exchange->closing = true;
    thal_upload_deinit(&exchange->upload);
    thal_socket_close(exchange->socket);
}

/* Closes without flushing: for a connection that is idle, or whose client has stopped reading. */
static void abort_connection(thal_exchange *exchange)
{
    exchange->closing = true;
    thal_socket_abort(exchange->socket);
}

/* Answers a request whose end cannot be found or will not be waited for. */
static void fail_and_close(thal_exchange *exchange, int status, thal_status error)
{
    exchange->last = true;
    exchange->request = THAL_REQUEST_OVER;
    thal_upload_deinit(&exchange->upload);
    if (!exchange->answered) {
        thal_exchange_fail(exchange, status, error);
        return;
    }
    thal_status_free(error);
    advance(exchange);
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
        advance(exchange);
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
            fail_and_close(exchange, parser->error_status,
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

static void read_pipelined(thal_exchange *exchange)
{
    thal_text *queued = &exchange->pipelined;
    thal_view input = {queued->data + exchange->pipelined_offset,
                       queued->size - exchange->pipelined_offset};
    read_requests(exchange, &input);
    exchange->pipelined_offset = queued->size - input.size;
    if (!input.size) {
        thal_text_deinit(queued);
        exchange->pipelined_offset = 0;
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

/* Takes the next step after a request or a write has ended. May free the connection. */
static void advance(thal_exchange *exchange)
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
        if (exchange->pipelined.size && !exchange->reading)
            read_pipelined(exchange);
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
    thal_text_append(&exchange->pipelined, input.data, input.size);
    exchange->last = exchange->pipelined.failed;
    set_paused(exchange, exchange->pipelined.size >= LARGEST_PIPELINED);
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
        fail_and_close(exchange, 400,
                       thal_fail(THAL_INVALID_ARG,
                                 "the connection ended in the middle of a request; "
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
        fail_and_close(
            exchange, 408,
            thal_fail(THAL_CANCELLED,
                      "too little of the request came within %" PRIu64 " ms; check "
                      "that Content-Length matches the body, or raise --idle-timeout-secs",
                      exchange->options->idle_timeout_ms));
    }
}

static bool is_answering(void *context)
{
    const thal_exchange *exchange = context;
    return exchange->dispatched;
}

/* The next reply says "Connection: close", so the client moves to another server in good time. */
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
                                                  .is_answering = is_answering,
                                                  .on_leaving = on_leaving,
                                                  .on_stop = on_stop,
                                                  .on_closed = on_closed};
    thal_http1_server *server = context;
    thal_exchange *exchange = calloc(1, sizeof *exchange + server->options.handlers->state_size);
    if (!exchange) {
        thal_socket_abort(socket);
        return;
    }
    thal_pins_add(&server->connections);
    exchange->server = server;
    exchange->options = &server->options;
    exchange->loop = thal_socket_loop(socket);
    exchange->socket = socket;
    exchange->on_reply_progress = advance;
    exchange->over_limit = exchange->last = thal_socket_is_over_limit(socket);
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

bool thal_exchange_is_over_limit(const thal_exchange *exchange)
{
    return exchange->over_limit;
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
    thal_pins_init(&server->connections);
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
    thal_pins_drain(&server->connections, THAL_NEVER);
    thal_pins_deinit(&server->connections);
    free(server);
}
