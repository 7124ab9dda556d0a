/* The scalars of protobuf's text format, for text_reader.c. */
#ifndef THAL_TEXT_VALUE_H
#define THAL_TEXT_VALUE_H

#include "proto/reflect.h"
#include "proto/text_lexer.h"

/* Reads one value of a field that is not a message, and moves past it. */
THAL_MUST_USE thal_status thal_text_value_read(thal_lexer *lexer, thal_pb_store *store,
                                               const upb_FieldDef *field,
                                               upb_MessageValue *out_value);

/* A token for messages: "'abc'" or "the end of the file". Long ones are cut short. */
typedef struct thal_token_string {
    char text[72];
} thal_token_string;
thal_token_string thal_token_describe(thal_token token);

/* Its first characters as a C string. */
thal_token_string thal_token_text(thal_token token);

static inline bool thal_token_is(thal_token token, char symbol)
{
    return token.kind == THAL_TOKEN_SYMBOL && token.text.data[0] == symbol;
}

#endif
