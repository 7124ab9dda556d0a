/* A strict, incremental parser of HTTP/1.0 and 1.1 requests (RFC 9112). It does no I/O, and its
 * events do not depend on how the bytes are split. Whatever two parsers could frame differently
 * is an error. */
#ifndef THAL_NET_HTTP1_PARSER_H
#define THAL_NET_HTTP1_PARSER_H

#include "base/text.h"
#include "base/view.h"

#include <strings.h>

/* Removes from *list all up to and including the first `separator`, and returns what came before
 * it without blanks at its ends. */
thal_view thal_http1_split(thal_view *list, char separator);

typedef struct thal_http1_head {
    thal_view method;
    thal_view path;    /* The target without scheme, host and query; still percent-encoded. */
    thal_view host;    /* `data` is NULL if there is no such header. */
    thal_view headers; /* For thal_http1_next_header. */
    bool is_http10;
    bool keep_alive;
    bool expects_continue;
    bool chunked;
    uint64_t content_length; /* 0 if chunked. */
} thal_http1_head;

/* Takes the first header off a copy of a head's `headers`. False when none is left. */
bool thal_http1_next_header(thal_view *headers, thal_view *out_name, thal_view *out_value);

typedef enum thal_http1_event {
    THAL_HTTP1_NEED_MORE, /* All the input has been used. */
    THAL_HTTP1_HEAD,      /* `head` is filled in, and valid until the call after END. */
    THAL_HTTP1_BODY,      /* `body` is a non-empty part of the input. */
    THAL_HTTP1_END,       /* The request is whole. The next call starts another. */
    THAL_HTTP1_ERROR,     /* See `error` and `error_status`. Every later call says the same. */
} thal_http1_event;

/* Start with zeroes and `max_head_size`. */
typedef struct thal_http1_parser {
    size_t max_head_size; /* Caps the request line with the headers, and again the trailers. */

    thal_http1_head head;
    thal_view body;
    const char *error;
    int error_status;

    /* Private. */
    int state;
    thal_text head_text;
    thal_text line;      /* A chunk's size or a trailer. */
    size_t line_start;   /* In `head_text`. */
    size_t counted_size; /* Against `max_head_size`. */
    uint64_t remaining;  /* Of the body or the chunk. */
} thal_http1_parser;

void thal_http1_parser_deinit(thal_http1_parser *parser);

/* Takes bytes off the front of *input until there is an event. Call it again, even with no input
 * left, until it needs more. */
thal_http1_event thal_http1_parse(thal_http1_parser *parser, thal_view *input);

/* True between requests, when no byte of the next one has come. */
bool thal_http1_parser_is_idle(const thal_http1_parser *parser);

#endif
