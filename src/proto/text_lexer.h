/* The tokens of protobuf's text format, for text_reader.c. */
#ifndef THAL_TEXT_LEXER_H
#define THAL_TEXT_LEXER_H

#include "proto/message.h"

typedef enum thal_token_kind {
    THAL_TOKEN_END,
    THAL_TOKEN_WORD,
    THAL_TOKEN_NUMBER, /* Unsigned, and not checked yet: "12ab" is one. */
    THAL_TOKEN_STRING, /* With its quotes and escapes. */
    THAL_TOKEN_SYMBOL,
} thal_token_kind;

typedef struct thal_token {
    thal_token_kind kind;
    thal_view text;
    uint32_t line;
} thal_token;

typedef struct thal_lexer {
    const char *file;
    const char *start;
    const char *end;
    thal_token token;
} thal_lexer;

/* Moves to the first token. `file` and `text` are borrowed. */
THAL_MUST_USE thal_status thal_lexer_init(thal_lexer *lexer, const char *file, const char *text,
                                          size_t size);
THAL_MUST_USE thal_status thal_lexer_next(thal_lexer *lexer);

/* Appends the bytes that the current token, a string, stands for. */
THAL_MUST_USE thal_status thal_lexer_unescape(const thal_lexer *lexer, thal_text *out_bytes);

/* A failure that starts with the file, line and column of `token`. */
__attribute__((returns_nonnull)) THAL_MUST_USE thal_status thal_lexer_fail(const thal_lexer *lexer,
                                                                           thal_token token,
                                                                           const char *format, ...)
    THAL_PRINTF(3, 4);

/* The value of a digit in any base up to 16; 16 for any other character. */
unsigned thal_lexer_digit(char c);

#endif
