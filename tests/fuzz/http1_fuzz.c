/* HTTP/1.1 requests, and the small formats inside them. */
#include "fuzz.h"

#include "api/http/routes.h"
#include "base/base64.h"
#include "net/compress.h"
#include "net/http1/parser.h"
#include "observe/trace/traceparent.h"
#include "json/json.h"

typedef struct reading {
    thal_http1_parser parser;
    thal_text body;
    thal_text events;
    /* The whole requests, written anew in plain form, and how much of `events` is theirs. */
    thal_text rewritten;
    size_t whole_size;
} reading;

static void add_span(thal_text *text, thal_view span)
{
    thal_text_append(text, span.data, span.size);
}

static void add_head(thal_text *text, const thal_http1_head *head)
{
    add_span(text, head->method);
    thal_text_add(text, " ");
    add_span(text, head->path);
    thal_text_add(text, head->is_http10 ? " HTTP/1.0\r\n" : " HTTP/1.1\r\n");
    thal_view name, value;
    for (thal_view rest = head->headers; thal_http1_next_header(&rest, &name, &value);) {
        REQUIRE(name.size && !memchr(value.data, '\r', value.size));
        add_span(text, name);
        thal_text_add(text, ":");
        add_span(text, value);
        thal_text_add(text, "\r\n");
    }
    thal_text_add(text, "\r\n");
}

static void note_head(reading *self)
{
    const thal_http1_head *head = &self->parser.head;
    REQUIRE(head->method.size && head->path.size);
    REQUIRE(*head->path.data == '/' || thal_view_is(head->path, "*"));
    REQUIRE(!head->chunked || (!head->content_length && !head->is_http10));
    REQUIRE(head->headers.size < self->parser.max_head_size);
    add_head(&self->events, head);
    uint64_t facts[] = {head->keep_alive, head->expects_continue, head->content_length};
    fuzz_add_bytes(&self->events, facts, sizeof facts);
    fuzz_add_bytes(&self->events, head->host.data, head->host.size);
}

static void note_end(reading *self)
{
    const thal_http1_head *head = &self->parser.head;
    REQUIRE(head->chunked || self->body.size == head->content_length);
    REQUIRE(thal_http1_parser_is_idle(&self->parser));
    add_head(&self->rewritten, head);
    if (head->chunked && self->body.size)
        thal_text_printf(&self->rewritten, "%zx\r\n", self->body.size);
    thal_text_append(&self->rewritten, self->body.data, self->body.size);
    if (head->chunked)
        thal_text_add(&self->rewritten, self->body.size ? "\r\n0\r\n\r\n" : "0\r\n\r\n");
    fuzz_add_bytes(&self->events, self->body.data, self->body.size);
    self->body.size = 0;
    self->whole_size = self->events.size;
}

static void feed(reading *self, thal_view input)
{
    for (;;) {
        switch (thal_http1_parse(&self->parser, &input)) {
        case THAL_HTTP1_NEED_MORE:
            REQUIRE(!input.size && !self->parser.error);
            return;
        case THAL_HTTP1_HEAD:
            note_head(self);
            break;
        case THAL_HTTP1_BODY:
            REQUIRE(self->parser.body.size);
            add_span(&self->body, self->parser.body);
            break;
        case THAL_HTTP1_END:
            note_end(self);
            break;
        case THAL_HTTP1_ERROR:
            REQUIRE(self->parser.error && self->parser.error_status >= 400);
            REQUIRE(thal_http1_parse(&self->parser, &input) == THAL_HTTP1_ERROR);
            return;
        }
    }
}

/* The caller owns `events` and `rewritten`. */
static reading read_requests(thal_view input, size_t max_head_size, uint32_t cuts)
{
    reading self = {.parser.max_head_size = max_head_size};
    thal_view piece;
    for (fuzz_splitter splitter = {.rest = input, .state = cuts};
         fuzz_next_piece(&splitter, &piece);)
        feed(&self, piece);
    if (self.body.size)
        fuzz_add_bytes(&self.events, self.body.data, self.body.size);
    if (self.parser.error)
        fuzz_add_string(&self.events, self.parser.error);
    thal_text_deinit(&self.body);
    thal_http1_parser_deinit(&self.parser);
    return self;
}

/* Neither how the bytes are split, nor how a request is spelt, changes what it means. */
static void requests(thal_view input)
{
    size_t max_head_size = 4 * (size_t)fuzz_take_byte(&input);
    max_head_size = max_head_size ? max_head_size : 1 << 16;
    uint32_t cuts = 1U + fuzz_take_byte(&input);
    reading whole = read_requests(input, max_head_size, 0);
    reading split = read_requests(input, max_head_size, cuts);
    reading plain = read_requests(fuzz_view(&whole.rewritten), max_head_size, 0);
    thal_text expected = {0};
    thal_text_append(&expected, whole.events.data, whole.whole_size);
    REQUIRE_SAME(whole.events, split.events);
    REQUIRE_SAME(expected, plain.events);
    REQUIRE_SAME(whole.rewritten, plain.rewritten);
    thal_text_deinit(&split.rewritten);
}

static void traceparent(thal_view input)
{
    thal_view text = fuzz_take_part(&input);
    thal_traceparent parent, again;
    if (!thal_traceparent_parse(text, &parent) || !thal_tracestate_is_valid(input))
        return;
    thal_arena arena = {0};
    thal_text json = {0};
    const thal_json *root;
    thal_traceparent_write_json(&parent, thal_arena_copy(&arena, input.data, input.size), &json);
    REQUIRE_OK(thal_json_parse(&arena, json.data, json.size, &root));
    const thal_json *written = thal_json_member(root, "traceparent");
    REQUIRE(thal_traceparent_parse((thal_view){written->as.string, written->size}, &again));
    REQUIRE(memcmp(written->as.string + 2, text.data + 2, written->size - 4) == 0);
    REQUIRE(again.sampled == parent.sampled);
    const thal_json *state = thal_json_member(root, "tracestate");
    REQUIRE(state ? thal_view_equal((thal_view){state->as.string, state->size}, input)
                  : !input.size);
    thal_text_deinit(&json);
    thal_arena_deinit(&arena);
}

static void base64(thal_view input)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    size_t size;
    thal_buffer *in_place = fuzz_buffer(input, 0, 0);
    if (thal_base64_decode(in_place->bytes, input.size, in_place->bytes, &size))
        REQUIRE(size <= input.size * 3 / 4);
    thal_buffer_release(in_place);

    thal_text text = {0};
    for (size_t bit = 0; bit < 8 * input.size; bit += 6) {
        thal_view rest = {input.data + bit / 8, input.size - bit / 8};
        unsigned pair = (unsigned)fuzz_take_byte(&rest) << 8;
        pair |= fuzz_take_byte(&rest);
        thal_text_append(&text, &digits[pair >> (10 - bit % 8) & 63], 1);
    }
    thal_text_add(&text, "=\r\n");
    REQUIRE(thal_base64_decode(text.data, text.size, text.data, &text.size));
    REQUIRE(thal_view_equal(fuzz_view(&text), input));
    thal_text_deinit(&text);
}

static void compressed(thal_view input)
{
    thal_budget budget = {.limit = 1 << 20};
    uint8_t choice = fuzz_take_byte(&input);
    thal_inflate_options options = {.coding = choice & 1 ? THAL_CODING_GZIP : THAL_CODING_DEFLATE,
                                    .limit = (size_t)1 << (choice >> 1) % 18,
                                    .lead = 3,
                                    .padding = 5,
                                    .budget = &budget};
    thal_inflated plain;
    if (fuzz_accepted(thal_inflate(input.data, input.size, &options, &plain))) {
        REQUIRE(plain.size <= options.limit);
        memset((char *)plain.bytes - options.lead, 0, options.lead + plain.size + options.padding);
    }
    thal_buffer_release(plain.buffer);
    REQUIRE(budget.used == 0);
}

static void path_segment(thal_view input)
{
    thal_arena arena = {0};
    const char *text;
    if (fuzz_accepted(thal_http_decode_segment(input, &arena, &text)))
        REQUIRE(strlen(text) <= input.size);

    thal_view name = fuzz_take_part(&input);
    thal_text encoded = {0};
    for (size_t i = 0; i < name.size; i++)
        thal_text_printf(&encoded, i % 2 ? "%%%02x" : "%%%02X", (unsigned char)name.data[i]);
    REQUIRE_OK(thal_http_decode_segment((thal_view){encoded.data, encoded.size}, &arena, &text));
    REQUIRE(thal_view_is(name, text));
    thal_text_deinit(&encoded);
    thal_arena_deinit(&arena);
}

FUZZ_PARSERS(requests, traceparent, base64, compressed, path_segment, requests, requests, requests,
             requests);
