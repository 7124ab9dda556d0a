/* The writing half of a connection. */
#include "net/http1/connection.h"

#include "base/checked.h"
#include "base/clock.h"

#include <stdio.h>

enum {
    LARGEST_KEPT_OUTPUT = 4096,
    LARGEST_SKIPPED_BODY = 256 << 10,
};

static const char *const status_texts[] = {
    [200] = "200 OK",
    [204] = "204 No Content",
    [400] = "400 Bad Request",
    [401] = "401 Unauthorized",
    [403] = "403 Forbidden",
    [404] = "404 Not Found",
    [405] = "405 Method Not Allowed",
    [408] = "408 Request Timeout",
    [413] = "413 Content Too Large",
    [431] = "431 Request Header Fields Too Large",
    [500] = "500 Internal Server Error",
    [501] = "501 Not Implemented",
    [503] = "503 Service Unavailable",
    [505] = "505 HTTP Version Not Supported",
};

void thal_exchange_add_header_span(thal_exchange *exchange, const char *name, thal_view value)
{
    thal_text_add(&exchange->headers, name);
    thal_text_add(&exchange->headers, ": ");
    thal_text_append(&exchange->headers, value.data, value.size);
    thal_text_add(&exchange->headers, "\r\n");
}

void thal_exchange_add_header(thal_exchange *exchange, const char *name, const char *value)
{
    thal_exchange_add_header_span(exchange, name, thal_view_of(value));
}

void thal_exchange_add_header_number(thal_exchange *exchange, const char *name, uint64_t value)
{
    thal_text_add(&exchange->headers, name);
    thal_text_add(&exchange->headers, ": ");
    thal_text_add_u64(&exchange->headers, value);
    thal_text_add(&exchange->headers, "\r\n");
}

/* Before a reply: decides whether the connection can be reused, and so whether the rest of the
 * request is skipped or never read. */
static void stop_receiving(thal_exchange *exchange)
{
    const thal_http1_head *head = &exchange->parser.head;
    exchange->last |= !head->keep_alive || exchange->leaving;
    if (exchange->request == THAL_REQUEST_OVER)
        return;
    /* A client that waits for "100 Continue" may or may not go on to send its body. */
    exchange->last |= head->chunked || head->content_length > LARGEST_SKIPPED_BODY ||
                      (head->expects_continue && head->content_length);
    exchange->request = exchange->last ? THAL_REQUEST_OVER : THAL_REQUEST_SKIPPED;
    thal_upload_deinit(&exchange->upload);
}

static void compose_head(thal_exchange *exchange, int status)
{
    thal_text *output = &exchange->output;
    exchange->status = status;
    stop_receiving(exchange);
    if (exchange->last)
        thal_exchange_add_header(exchange, "Connection", "close");
    else if (exchange->parser.head.is_http10)
        thal_exchange_add_header(exchange, "Connection", "keep-alive");

    if (output->capacity > LARGEST_KEPT_OUTPUT)
        thal_text_deinit(output);
    output->size = 0;
    thal_text_add(output, "HTTP/1.1 ");
    if ((size_t)status < THAL_COUNT(status_texts) && status_texts[status])
        thal_text_add(output, status_texts[status]);
    else
        thal_text_printf(output, "%d ", status);
    thal_text_add(output, "\r\n");
    thal_text_append(output, exchange->headers.data, exchange->headers.size);
    thal_text_add(output, "\r\n");
    output->failed |= exchange->headers.failed;
    exchange->headers.size = 0;
}

static bool wants_body(const thal_exchange *exchange)
{
    return !thal_view_is(exchange->parser.head.method, "HEAD");
}

/* Returns true if the pieces have to wait, and then `sent` runs later. */
static bool send_pieces(thal_exchange *exchange, const uv_buf_t *pieces, size_t count,
                        thal_task *sent)
{
    if (!exchange->socket || thal_socket_write(exchange->socket, pieces, count, sent))
        return false;
    /* The timeout restarts when the client reads, and not when the server queues more. */
    size_t unsent = thal_socket_unsent(exchange->socket);
    if (exchange->waiting_writes++ == 0) {
        exchange->unsent_at_last_check = unsent;
        thal_socket_set_timeout(exchange->socket, exchange->options->idle_timeout_ms);
        return true;
    }
    for (size_t i = 0; i < count; i++)
        exchange->unsent_at_last_check += pieces[i].len;
    return true;
}

static void end_write(thal_exchange *exchange)
{
    exchange->waiting_writes--;
    exchange->on_reply_progress(exchange);
}

static void on_head_sent(thal_task *task)
{
    end_write(THAL_CONTAINER(task, thal_exchange, head_sent));
}

static void on_end_sent(thal_task *task)
{
    end_write(THAL_CONTAINER(task, thal_exchange, end_sent));
}

/* Sends `output` as the first of the pieces. */
static bool send_output(thal_exchange *exchange, uv_buf_t *pieces, size_t count)
{
    if (exchange->output.failed && exchange->socket) {
        exchange->closing = true;
        thal_socket_abort(exchange->socket);
    }
    pieces[0] = (uv_buf_t){.base = exchange->output.data, .len = exchange->output.size};
    exchange->head_sent.run = on_head_sent;
    return send_pieces(exchange, pieces, count, &exchange->head_sent);
}

static void report_answer(thal_exchange *exchange)
{
    bool has_head = exchange->head_ns;
    thal_http1_answer answer = {.head = has_head ? &exchange->parser.head : NULL,
                                .state = has_head ? exchange->state : NULL,
                                .client = exchange->client.text,
                                .status = exchange->status,
                                .start_ns = has_head ? exchange->head_ns : thal_now_ns()};
    exchange->options->on_answer(exchange->options->context, &answer);
    exchange->head_ns = 0;
}

static void end_answer(thal_exchange *exchange)
{
    if (exchange->options->on_answer)
        report_answer(exchange);
    exchange->answered = true;
    exchange->on_reply_progress(exchange);
}

void thal_exchange_reply(thal_exchange *exchange, int status, uv_buf_t *pieces, size_t count,
                         size_t uncharged_size)
{
    size_t size = 0;
    for (size_t i = 1; i < count; i++)
        size += pieces[i].len;
    if (status != 204)
        thal_exchange_add_header_number(exchange, "Content-Length", size);
    compose_head(exchange, status);
    if (send_output(exchange, pieces, wants_body(exchange) ? count : 1)) {
        exchange->charged = uncharged_size;
        thal_budget_force(exchange->options->budget, uncharged_size);
    }
    end_answer(exchange);
}

void thal_exchange_fail(thal_exchange *exchange, int status, thal_status error)
{
    thal_text body = {0};
    const char *message = thal_status_message(error);
    thal_text_add(&body, "{\"error\":");
    thal_text_add_json_string(&body, message, strlen(message));
    thal_text_add(&body, "}");
    thal_status_free(error);

    thal_exchange_add_header(exchange, "Content-Type", "application/json");
    thal_exchange_add_header_number(exchange, "Content-Length", body.size);
    compose_head(exchange, status);
    if (wants_body(exchange))
        thal_text_append(&exchange->output, body.data, body.size);
    thal_text_deinit(&body);
    uv_buf_t piece;
    send_output(exchange, &piece, 1);
    end_answer(exchange);
}

/* HTTP/1.0 has no chunks: there, closing the connection ends the stream. */
static bool uses_chunks(const thal_exchange *exchange)
{
    return !exchange->parser.head.is_http10;
}

void thal_exchange_begin_stream(thal_exchange *exchange, int status)
{
    if (uses_chunks(exchange))
        thal_exchange_add_header(exchange, "Transfer-Encoding", "chunked");
    else
        exchange->last = true;
    compose_head(exchange, status);
    uv_buf_t piece;
    send_output(exchange, &piece, 1);
}

static void on_chunk_sent(thal_task *task)
{
    thal_chunk *chunk = THAL_CONTAINER(task, thal_chunk, sent);
    thal_exchange *exchange = chunk->exchange;
    thal_budget_refund(exchange->options->budget, chunk->bytes.size);
    chunk->done(chunk);
    end_write(exchange);
}

void thal_exchange_write_chunk(thal_exchange *exchange, thal_chunk *chunk)
{
    size_t size = chunk->bytes.size;
    int line_size = snprintf(chunk->size_line, sizeof chunk->size_line, "%zx\r\n", size);
    uv_buf_t pieces[] = {{.base = chunk->size_line, .len = (size_t)line_size},
                         {.base = (char *)chunk->bytes.data, .len = size},
                         {.base = "\r\n", .len = 2}};
    bool framed = uses_chunks(exchange);
    chunk->exchange = exchange;
    chunk->sent.run = on_chunk_sent;
    /* An empty chunk would end the stream. */
    if (size && wants_body(exchange) &&
        send_pieces(exchange, framed ? pieces : pieces + 1, framed ? 3 : 1, &chunk->sent))
        thal_budget_force(exchange->options->budget, size);
    else
        chunk->done(chunk);
}

void thal_exchange_end_stream(thal_exchange *exchange)
{
    uv_buf_t piece = {.base = "0\r\n\r\n", .len = 5};
    exchange->end_sent.run = on_end_sent;
    if (uses_chunks(exchange) && wants_body(exchange))
        send_pieces(exchange, &piece, 1, &exchange->end_sent);
    end_answer(exchange);
}
