/* Lines are gathered first and read once they are whole, so only the body is ever seen in parts. */
#include "net/http1/parser.h"

#include "base/checked.h"

enum {
    BETWEEN_REQUESTS,
    IN_HEAD,
    IN_BODY,
    IN_CHUNK_SIZE,
    IN_CHUNK,
    AFTER_CHUNK,
    IN_TRAILERS,
    FAILED,
};

enum {
    LONGEST_CHUNK_LINE = 4096,
    LARGEST_KEPT_HEAD = 4096,
    TLS_HANDSHAKE = 0x16,
};

static const char too_large[] =
    "the request line and headers are too large; send fewer, or raise --max-header-size";

static bool fail(thal_http1_parser *parser, int status, const char *message)
{
    parser->state = FAILED;
    parser->error_status = status;
    parser->error = message;
    return false;
}

static bool is_token_byte(char byte)
{
    /* A bit for each letter, digit and one of !#$%&'*+-.^_`|~ */
    static const uint64_t bits[4] = {0x03ff6cfa00000000, 0x57ffffffc7fffffe};
    return bits[(unsigned char)byte >> 6] >> (byte & 63) & 1;
}

static bool is_blank(char byte)
{
    return byte == ' ' || byte == '\t';
}

static bool has_control_bytes(thal_view span)
{
    bool found = false;
    for (size_t i = 0; i < span.size; i++)
        found |= ((unsigned char)span.data[i] < ' ' && span.data[i] != '\t') || span.data[i] == 127;
    return found;
}

static thal_view take(thal_view *span, size_t size)
{
    thal_view front = {span->data, size};
    span->data += size;
    span->size -= size;
    return front;
}

static thal_view take_token(thal_view *span)
{
    size_t size = 0;
    while (size < span->size && is_token_byte(span->data[size]))
        size++;
    return take(span, size);
}

static bool take_byte(thal_view *span, char byte)
{
    return span->size && *span->data == byte && take(span, 1).size;
}

/* Takes a line that is known to end with CRLF, and returns it without that. */
static thal_view take_line(thal_view *lines)
{
    const char *end = memchr(lines->data, '\n', lines->size);
    thal_view line = take(lines, (size_t)(end - lines->data) + 1);
    line.size -= 2;
    return line;
}

static thal_view trim(thal_view span)
{
    while (span.size && is_blank(*span.data))
        take(&span, 1);
    while (span.size && is_blank(span.data[span.size - 1]))
        span.size--;
    return span;
}

thal_view thal_http1_split(thal_view *list, char separator)
{
    const char *end = list->size ? memchr(list->data, separator, list->size) : NULL;
    thal_view item = take(list, end ? (size_t)(end - list->data) : list->size);
    take_byte(list, separator);
    return trim(item);
}

bool thal_http1_next_header(thal_view *headers, thal_view *out_name, thal_view *out_value)
{
    if (!headers->size)
        return false;
    thal_view line = take_line(headers);
    *out_name = thal_http1_split(&line, ':');
    *out_value = trim(line);
    return true;
}

static bool read_target(thal_http1_parser *parser, thal_view target)
{
    for (size_t i = 0; i < target.size; i++) {
        if ((unsigned char)target.data[i] <= ' ' || target.data[i] == 127)
            return fail(parser, 400, "the URL has a blank or control byte; percent-encode it");
    }
    thal_view path = thal_http1_split(&target, '?');
    if (path.size && *path.data != '/' && !thal_view_is(path, "*")) {
        thal_view scheme = take_token(&path);
        if (!(thal_view_is_any_case(scheme, "http") || thal_view_is_any_case(scheme, "https")) ||
            !take_byte(&path, ':') || !take_byte(&path, '/') || !take_byte(&path, '/'))
            path.size = 0;
        else if (memchr(path.data, '/', path.size))
            take(&path, (size_t)((const char *)memchr(path.data, '/', path.size) - path.data));
        else
            path = (thal_view){"/", 1};
    }
    parser->head.path = path;
    return path.size || fail(parser, 400, "the request's path must start with '/'");
}

static bool read_request_line(thal_http1_parser *parser, thal_view line)
{
    thal_http1_head *head = &parser->head;
    head->method = take_token(&line);
    const char *space = take_byte(&line, ' ') ? memrchr(line.data, ' ', line.size) : NULL;
    thal_view target = take(&line, space ? (size_t)(space - line.data) : 0);
    if (!space || line.size != strlen(" HTTP/1.1") || memcmp(line.data, " HTTP/", 6) != 0)
        return fail(parser, 400, "the request line is not of the form 'GET /v2 HTTP/1.1'");
    head->is_http10 = thal_view_is(line, " HTTP/1.0");
    if (!head->is_http10 && !thal_view_is(line, " HTTP/1.1"))
        return fail(parser, 505, "this port speaks HTTP/1.1; gRPC clients need the gRPC port");
    /* Other parsers read whatever follows a CONNECT's head as a tunnel. */
    if (thal_view_is(head->method, "CONNECT"))
        return fail(parser, 501, "this server is not a proxy; send requests straight to it");
    return read_target(parser, target);
}

static bool read_field(thal_http1_parser *parser, thal_view line, thal_view *out_name,
                       thal_view *out_value)
{
    if (is_blank(*line.data))
        return fail(parser, 400, "a header line starts with a blank; put each header on one line");
    *out_name = take_token(&line);
    if (!out_name->size || !take_byte(&line, ':'))
        return fail(parser, 400, "a header is not of the form 'Name: value'");
    if (has_control_bytes(line))
        return fail(parser, 400, "a header's value has a control byte; remove it");
    *out_value = trim(line);
    return true;
}

typedef struct seen_headers {
    bool length;
    bool close;
} seen_headers;

static bool apply_header(thal_http1_parser *parser, thal_view name, thal_view value,
                         seen_headers *seen)
{
    thal_http1_head *head = &parser->head;
    if (thal_view_is_any_case(name, "content-length")) {
        if (seen->length || !thal_parse_u64(value.data, value.size, &head->content_length))
            return fail(parser, 400, "Content-Length must be one decimal number, sent once");
        seen->length = true;
    } else if (thal_view_is_any_case(name, "transfer-encoding")) {
        if (head->chunked || head->is_http10)
            return fail(parser, 400, "Transfer-Encoding needs HTTP/1.1, and may be sent only once");
        if (!thal_view_is_any_case(value, "chunked"))
            return fail(parser, 501,
                        "the only Transfer-Encoding is 'chunked'; compress with Content-Encoding");
        head->chunked = true;
    } else if (thal_view_is_any_case(name, "host")) {
        if (head->host.data)
            return fail(parser, 400, "Host may be sent only once");
        head->host = value;
    } else if (thal_view_is_any_case(name, "connection")) {
        while (value.size) {
            thal_view option = thal_http1_split(&value, ',');
            seen->close |= thal_view_is_any_case(option, "close");
            head->keep_alive |= thal_view_is_any_case(option, "keep-alive");
        }
    } else if (thal_view_is_any_case(name, "expect")) {
        head->expects_continue = thal_view_is_any_case(value, "100-continue") && !head->is_http10;
    }
    return true;
}

static bool read_head(thal_http1_parser *parser)
{
    thal_http1_head *head = &parser->head;
    thal_view lines = {parser->head_text.data, parser->head_text.size - 2};
    if (!read_request_line(parser, take_line(&lines)))
        return false;
    head->headers = lines;
    seen_headers seen = {0};
    while (lines.size) {
        thal_view name;
        thal_view value;
        if (!read_field(parser, take_line(&lines), &name, &value) ||
            !apply_header(parser, name, value, &seen))
            return false;
    }
    if (seen.length && head->chunked)
        return fail(parser, 400, "send either Content-Length or Transfer-Encoding, not both");
    head->keep_alive = !seen.close && (head->keep_alive || !head->is_http10);
    parser->remaining = head->content_length;
    parser->counted_size = 0;
    parser->state = head->chunked ? IN_CHUNK_SIZE : IN_BODY;
    return true;
}

/* Adds input to `text` up to the end of the line that began at `start`. True when it is whole. */
static bool gather_line(thal_http1_parser *parser, thal_view *input, thal_text *text, size_t start)
{
    if (!input->size)
        return false;
    const char *end = memchr(input->data, '\n', input->size);
    thal_view part = take(input, end ? (size_t)(end - input->data) + 1 : input->size);
    if (parser->state == IN_HEAD || parser->state == IN_TRAILERS) {
        if (part.size > parser->max_head_size - parser->counted_size)
            return fail(parser, 431, too_large);
        parser->counted_size += part.size;
    } else if (part.size > LONGEST_CHUNK_LINE - text->size) {
        return fail(parser, 400, "the line that gives a chunk's size is too long");
    }
    thal_text_append(text, part.data, part.size);
    if (text->failed)
        return fail(parser, 503, "the server is out of memory; retry later");
    if (end && (text->size - start < 2 || text->data[text->size - 2] != '\r'))
        return fail(parser, 400, "a line ends with a bare LF; end each with CRLF");
    return end != NULL;
}

static void begin_request(thal_http1_parser *parser)
{
    if (parser->head_text.capacity > LARGEST_KEPT_HEAD)
        thal_text_deinit(&parser->head_text);
    parser->head_text.size = parser->line_start = parser->counted_size = 0;
    parser->head = (thal_http1_head){0};
    parser->state = IN_HEAD;
}

/* Other protocols are told apart by their first byte, since they may never end a line. */
static bool check_first_byte(thal_http1_parser *parser, char byte)
{
    if (byte == TLS_HANDSHAKE)
        return fail(parser, 400, "this port speaks plain HTTP; use http://, not https://");
    return is_token_byte(byte) || byte == '\r' ||
           fail(parser, 400, "this is not an HTTP request, which starts like 'GET /v2 HTTP/1.1'");
}

static bool gather_head(thal_http1_parser *parser, thal_view *input)
{
    thal_text *text = &parser->head_text;
    for (;;) {
        if (!text->size && input->size && !check_first_byte(parser, *input->data))
            return false;
        if (!gather_line(parser, input, text, parser->line_start))
            return false;
        if (text->size == 2)
            text->size = 0; /* Some clients send an extra CRLF after a body. */
        else if (text->size - parser->line_start == 2)
            return true;
        parser->line_start = text->size;
    }
}

/* Takes the rest of a string whose opening quote has been taken. */
static bool take_quoted(thal_view *span)
{
    while (span->size && *span->data != '"')
        take(span, *span->data == '\\' && span->size > 1 ? 2 : 1);
    return take_byte(span, '"');
}

/* Chunk extensions are ignored, but checked: a proxy that sees an open quote may end the line
 * elsewhere. */
static bool are_chunk_extensions(thal_view line)
{
    while (take_byte(&line, ';')) {
        if (!take_token(&line).size)
            return false;
        if (take_byte(&line, '=') &&
            !(take_byte(&line, '"') ? take_quoted(&line) : take_token(&line).size > 0))
            return false;
    }
    return !line.size;
}

static bool read_chunk_size(thal_http1_parser *parser, thal_view line)
{
    static const char digits[] = "0123456789abcdef0123456789ABCDEF";
    size_t count = 0;
    uint64_t size = 0;
    for (; count < line.size && size >> 60 == 0; count++) {
        const char *digit = memchr(digits, line.data[count], sizeof digits - 1);
        if (!digit)
            break;
        size = size << 4 | (uint64_t)((digit - digits) & 15);
    }
    take(&line, count);
    if (!count || (line.size && *line.data != ';') || has_control_bytes(line))
        return fail(parser, 400, "a chunk must start with its size in hexadecimal");
    if (!are_chunk_extensions(line))
        return fail(parser, 400, "a chunk's extension is not of the form ';name=value'");
    parser->remaining = size;
    parser->state = size ? IN_CHUNK : IN_TRAILERS;
    return true;
}

static bool read_trailer(thal_http1_parser *parser, thal_view line)
{
    thal_view name;
    thal_view value;
    if (!read_field(parser, line, &name, &value))
        return false;
    if (thal_view_is_any_case(name, "content-length") ||
        thal_view_is_any_case(name, "transfer-encoding"))
        return fail(parser, 400, "a trailer may not give the body's length or encoding");
    return true;
}

/* Reads one line between chunks. False if it is not whole yet, or is wrong. */
static bool read_framing(thal_http1_parser *parser, thal_view *input)
{
    if (!gather_line(parser, input, &parser->line, 0))
        return false;
    thal_view line = {parser->line.data, parser->line.size - 2};
    parser->line.size = 0;
    if (parser->state == IN_CHUNK_SIZE)
        return read_chunk_size(parser, line);
    if (parser->state == IN_TRAILERS && line.size)
        return read_trailer(parser, line);
    if (line.size)
        return fail(parser, 400, "a chunk is longer than its size says");
    parser->state = parser->state == IN_TRAILERS ? IN_BODY : IN_CHUNK_SIZE;
    return true;
}

static thal_http1_event stalled(const thal_http1_parser *parser)
{
    return parser->state == FAILED ? THAL_HTTP1_ERROR : THAL_HTTP1_NEED_MORE;
}

thal_http1_event thal_http1_parse(thal_http1_parser *parser, thal_view *input)
{
    if (parser->state == BETWEEN_REQUESTS)
        begin_request(parser);
    if (parser->state == IN_HEAD)
        return gather_head(parser, input) && read_head(parser) ? THAL_HTTP1_HEAD : stalled(parser);
    while (parser->state != IN_BODY && parser->state != IN_CHUNK) {
        if (parser->state == FAILED || !read_framing(parser, input))
            return stalled(parser);
    }
    if (!parser->remaining) {
        parser->state = BETWEEN_REQUESTS;
        return THAL_HTTP1_END;
    }
    if (!input->size)
        return THAL_HTTP1_NEED_MORE;
    parser->body = take(input, (size_t)THAL_MIN(parser->remaining, input->size));
    parser->remaining -= parser->body.size;
    if (parser->state == IN_CHUNK && !parser->remaining)
        parser->state = AFTER_CHUNK;
    return THAL_HTTP1_BODY;
}

bool thal_http1_parser_is_idle(const thal_http1_parser *parser)
{
    return parser->state == BETWEEN_REQUESTS ||
           (parser->state == IN_HEAD && !parser->head_text.size);
}

void thal_http1_parser_deinit(thal_http1_parser *parser)
{
    thal_text_deinit(&parser->head_text);
    thal_text_deinit(&parser->line);
}
