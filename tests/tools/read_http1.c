/* Reads byte streams from standard input, each after its 32-bit length, and prints a line of JSON
 * for each: the HTTP/1.1 parser's events, as pairs of a kind and its bytes in hexadecimal. */
#include "net/http1/parser.h"

#include <stdio.h>

static void print_event(const char *kind, thal_view bytes)
{
    printf("[\"%s\",\"", kind);
    for (size_t i = 0; i < bytes.size; i++)
        printf("%02x", (unsigned char)bytes.data[i]);
    printf("\"],");
}

static void print_head(const thal_http1_head *head)
{
    print_event("method", head->method);
    thal_view name, value;
    for (thal_view rest = head->headers; thal_http1_next_header(&rest, &name, &value);) {
        print_event("name", name);
        print_event("value", value);
    }
    print_event(head->keep_alive ? "keep-alive" : "close", (thal_view){0});
}

/* Like the server, it reads nothing after a request that closes the connection. */
static void print_stream(thal_view input)
{
    thal_http1_parser parser = {.max_head_size = 1 << 16};
    printf("[");
    for (bool more = true; more;) {
        thal_http1_event event = thal_http1_parse(&parser, &input);
        if (event == THAL_HTTP1_HEAD)
            print_head(&parser.head);
        else if (event == THAL_HTTP1_BODY)
            print_event("body", parser.body);
        else if (event == THAL_HTTP1_END)
            print_event("end", (thal_view){0});
        else if (event == THAL_HTTP1_ERROR)
            print_event("error", (thal_view){parser.error, strlen(parser.error)});
        more = event == THAL_HTTP1_HEAD || event == THAL_HTTP1_BODY ||
               (event == THAL_HTTP1_END && parser.head.keep_alive);
    }
    printf("null]\n");
    thal_http1_parser_deinit(&parser);
}

int main(void)
{
    static char bytes[1 << 16];
    for (uint32_t size; fread(&size, sizeof size, 1, stdin) == 1;) {
        if (size > sizeof bytes || fread(bytes, 1, size, stdin) != size)
            return 1;
        print_stream((thal_view){bytes, size});
    }
    return 0;
}
