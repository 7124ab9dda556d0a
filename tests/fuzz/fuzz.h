/* What the fuzz programs share. */
#ifndef THAL_FUZZ_H
#define THAL_FUZZ_H

#include "base/checked.h"
#include "proto/message.h"
#include "request/tensor.h"

/* Takes an input without its first byte. The bytes end where their allocation does. */
typedef void fuzz_parser(thal_view input);

/* Each program defines these. An input's first byte chooses among the parsers, counting round, so
 * one that is listed twice gets twice the share. seeds.py knows their order. */
extern fuzz_parser *const fuzz_parsers[];
extern const size_t fuzz_parser_count;

#define FUZZ_PARSERS(...)                                                                          \
    fuzz_parser *const fuzz_parsers[] = {__VA_ARGS__};                                             \
    const size_t fuzz_parser_count = THAL_COUNT(fuzz_parsers)

/* Reports a property that does not hold, and aborts. */
_Noreturn void fuzz_fail(const char *file, int line, const char *format, ...) THAL_PRINTF(3, 4);

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, "%s", #condition))

#define REQUIRE_OK(expression)                                                                     \
    do {                                                                                           \
        thal_status required = (expression);                                                       \
        if (required)                                                                              \
            fuzz_fail(__FILE__, __LINE__, "%s: %s", #expression, thal_status_message(required));   \
    } while (0)

/* Takes both texts. */
#define REQUIRE_SAME(a, b) fuzz_require_same(__FILE__, __LINE__, a, b)
void fuzz_require_same(const char *file, int line, thal_text a, thal_text b);

/* Takes the status. A failure must have a message in valid UTF-8. */
bool fuzz_accepted(thal_status status);
/* The same, and adds a failure's message to the transcript. */
bool fuzz_note(thal_text *transcript, thal_status status);

const thal_schema *fuzz_schema(void);

/* Takes up to `size` bytes off the front. */
thal_view fuzz_take(thal_view *input, size_t size);
/* 0 if there is none. */
uint8_t fuzz_take_byte(thal_view *input);
/* Takes all up to and including the first NUL, and returns what came before it. */
thal_view fuzz_take_part(thal_view *input);

static inline thal_view fuzz_view(const thal_text *text)
{
    return (thal_view){text->size ? text->data : "", text->size};
}

/* A copy in a buffer with just `padding` more bytes, each of them `filler`. */
thal_buffer *fuzz_buffer(thal_view bytes, size_t padding, char filler);

/* Hands out an input in pieces, each in an allocation of its own that lasts until the next. */
typedef struct fuzz_splitter {
    thal_view rest;
    uint32_t state; /* 0 gives it whole; any other value seeds the cuts. */
    char *piece;
} fuzz_splitter;

/* False at the end, when nothing is left to free. */
bool fuzz_next_piece(fuzz_splitter *splitter, thal_view *out_piece);

/* These add a value to a transcript, in a form that is equal only for equal values. */
void fuzz_add_bytes(thal_text *transcript, const void *bytes, size_t size);
void fuzz_add_string(thal_text *transcript, const char *string); /* Accepts NULL. */
void fuzz_add_tensors(thal_text *transcript, const thal_tensor *tensors, size_t count);
void fuzz_add_parameters(thal_text *transcript, const thal_parameter *parameters, size_t count);

#endif
