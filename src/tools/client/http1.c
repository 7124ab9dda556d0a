/* The client's side of HTTP/1.1. The whole reply gathers in `input`. */
#include "base/checked.h"
#include "base/clock.h"
#include "net/http1/parser.h"
#include "tools/client/protocols.h"
#include "tools/client/transport.h"
#include "json/json.h"

#include <ctype.h>
#include <stdlib.h>

enum {
    MAX_HEAD_SIZE = 65536,
    MAX_ERROR_SIZE = 65536,
    QUOTED_SIZE = 200,
};

static void add_header(thal_text *text, const char *name, const char *value)
{
    thal_text_add(text, "\r\n");
    thal_text_add(text, name);
    thal_text_add(text, ": ");
    thal_text_add(text, value);
}

static thal_status start(thal_connection *self)
{
    const thal_client_call *call = &self->call;
    const thal_endpoint *endpoint = self->endpoint;
    thal_text *text = &self->output;
    size_t size = call->head.size + call->tail.size;
    memset(&self->http1, 0, sizeof self->http1);
    text->size = self->written = 0;
    thal_text_add(text, call->post ? "POST " : "GET ");
    thal_text_add(text, endpoint->prefix);
    thal_text_add(text, endpoint->prefix[0] || call->path[0] ? call->path : "/");
    thal_text_add(text, " HTTP/1.1");
    bool has_host = false;
    for (size_t i = 0; i < endpoint->options.header_count; i++) {
        add_header(text, endpoint->headers[i].key, endpoint->headers[i].value);
        has_host |= strcmp(endpoint->headers[i].key, "host") == 0;
    }
    if (!has_host)
        add_header(text, "Host", endpoint->address);
    if (call->post) {
        add_header(text, "Content-Type",
                   call->binary_size ? "application/octet-stream" : "application/json");
        add_header(text, "Content-Length", "");
        thal_text_add_u64(text, size);
    }
    if (call->binary_size) {
        add_header(text, "Inference-Header-Content-Length", "");
        thal_text_add_u64(text, size - call->binary_size);
    }
    thal_text_add(text, "\r\n\r\n");
    return text->failed ? thal_fail_memory() : THAL_OK;
}

static thal_status flush(thal_connection *self)
{
    if (!self->busy || self->sent_ns)
        return THAL_OK;
    thal_view pieces[] = {{self->output.data, self->output.size}, self->call.head, self->call.tail};
    bool finished;
    THAL_TRY(thal_transport_write(self, pieces, THAL_COUNT(pieces), &finished));
    if (finished)
        self->sent_ns = thal_now_ns();
    return THAL_OK;
}

static bool read_header(thal_connection *self, thal_view line)
{
    thal_view name = thal_http1_split(&line, ':');
    thal_view value = thal_http1_split(&line, '\r');
    uint64_t number = 0;
    bool is_number = thal_parse_u64(value.data, value.size, &number);
    if (thal_view_is_any_case(name, "content-length")) {
        self->http1.length = number;
        return is_number && number <= THAL_MAX_REPLY_SIZE;
    }
    if (thal_view_is_any_case(name, "inference-header-content-length") && is_number)
        self->reply_json_size = number;
    else if (thal_view_is_any_case(name, "transfer-encoding"))
        self->http1.chunked = thal_view_is_any_case(value, "chunked");
    else if (thal_view_is_any_case(name, "connection"))
        self->http1.closes = thal_view_is_any_case(value, "close");
    return true;
}

/* False if it is not HTTP. Leaves `head_size` 0 while more is needed. */
static bool read_head(thal_connection *self)
{
    const thal_text *input = &self->input;
    if (memcmp(input->data, "HTTP/1.", THAL_MIN(input->size, 7)) != 0)
        return false;
    const char *end = memmem(input->data, input->size, "\r\n\r\n", 4);
    if (!end)
        return input->size < MAX_HEAD_SIZE;
    thal_view lines = {input->data, (size_t)(end - input->data)};
    thal_view first = thal_http1_split(&lines, '\n');
    uint64_t status;
    if (first.size < 12 || !thal_parse_u64(first.data + 9, 3, &status))
        return false;
    self->http1.status = (int)status;
    self->http1.closes = first.data[7] == '0';
    self->http1.length = status == 204 ? 0 : UINT64_MAX;
    self->http1.head_size = self->http1.next_chunk = (size_t)(end - input->data) + 4;
    while (lines.size) {
        if (!read_header(self, thal_http1_split(&lines, '\n')))
            return false;
    }
    return true;
}

/* Moves each whole chunk up behind the head. False if one is damaged. */
static bool join_chunks(thal_connection *self, bool *out_whole)
{
    char *body = self->input.data + self->http1.head_size;
    for (;;) {
        char *line = self->input.data + self->http1.next_chunk;
        size_t left = self->input.size - self->http1.next_chunk;
        const char *end = memmem(line, left, "\r\n", 2);
        if (!end)
            return left < MAX_HEAD_SIZE;
        unsigned long size = strtoul(line, NULL, 16);
        if (!isxdigit((unsigned char)line[0]) || size > THAL_MAX_REPLY_SIZE)
            return false;
        size_t line_size = (size_t)(end - line) + 2;
        *out_whole = !size && memmem(line, left, "\r\n\r\n", 4);
        if (!size || left < line_size + size + 2)
            return true;
        memmove(body + self->http1.body_size, line + line_size, size);
        self->http1.body_size += size;
        self->http1.next_chunk += line_size + size + 2;
    }
}

static thal_status fail_refused(const thal_connection *self)
{
    int status = self->http1.status;
    thal_code code = status == 404   ? THAL_NOT_FOUND
                     : status == 503 ? THAL_UNAVAILABLE
                     : status < 500  ? THAL_INVALID_ARG
                                     : THAL_INTERNAL;
    thal_arena arena = {0};
    const thal_json *root = NULL;
    thal_view body = self->reply;
    thal_status_free(
        thal_json_parse(&arena, body.data, THAL_MIN(body.size, MAX_ERROR_SIZE), &root));
    const thal_json *error = thal_json_member(root, "error");
    body.size = THAL_MIN(body.size, QUOTED_SIZE);
    thal_status failure =
        error && error->kind == THAL_JSON_STRING
            ? thal_fail(code, "%s", error->as.string)
            : thal_fail(code, "%s answered HTTP %d%s%.*s", self->endpoint->address, status,
                        body.size ? ": " : "", THAL_VIEW(body));
    thal_arena_deinit(&arena);
    return failure;
}

static thal_status finish(thal_connection *self)
{
    self->busy = false;
    self->response_count = 1;
    self->reply = (thal_view){self->input.data + self->http1.head_size, self->http1.body_size};
    self->reply_json_size = THAL_MIN(self->reply_json_size, self->reply.size);
    self->refused = self->http1.status / 100 != 2;
    if (self->http1.closes || !self->sent_ns)
        thal_transport_close(self);
    return self->refused ? fail_refused(self) : THAL_OK;
}

static thal_status take(thal_connection *self, thal_view bytes)
{
    if (!self->busy) {
        thal_transport_close(self);
        return THAL_OK;
    }
    if (!self->answered_ns)
        self->answered_ns = thal_now_ns();
    thal_text_append(&self->input, bytes.data, bytes.size);
    if (self->input.failed)
        return thal_fail_memory();
    if (!self->http1.head_size && (!bytes.size || !read_head(self)))
        return thal_transport_fail_reply(self);
    if (!self->http1.head_size)
        return THAL_OK;

    bool whole = false;
    if (self->http1.chunked) {
        if (!join_chunks(self, &whole))
            return thal_transport_fail_reply(self);
    } else {
        uint64_t length = self->http1.length;
        self->http1.body_size = THAL_MIN(self->input.size - self->http1.head_size, length);
        whole = length == UINT64_MAX ? !bytes.size : self->http1.body_size == length;
    }
    if (whole)
        return finish(self);
    return bytes.size ? THAL_OK : thal_transport_fail_reply(self);
}

const thal_client_wire thal_client_http1 = {start, flush, take, thal_transport_close};
