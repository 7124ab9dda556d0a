/* gRPC's own layer on HTTP/2: length-prefixed messages, status codes and header values.
 * These are plain functions of their arguments. */
#ifndef THAL_API_GRPC_FRAMING_H
#define THAL_API_GRPC_FRAMING_H

#include "memory/buffer.h"
#include "proto/message.h"

typedef enum thal_grpc_code {
    THAL_GRPC_OK = 0,
    THAL_GRPC_CANCELLED = 1,
    THAL_GRPC_UNKNOWN = 2,
    THAL_GRPC_INVALID_ARGUMENT = 3,
    THAL_GRPC_DEADLINE_EXCEEDED = 4,
    THAL_GRPC_NOT_FOUND = 5,
    THAL_GRPC_ALREADY_EXISTS = 6,
    THAL_GRPC_RESOURCE_EXHAUSTED = 8,
    THAL_GRPC_UNIMPLEMENTED = 12,
    THAL_GRPC_INTERNAL = 13,
    THAL_GRPC_UNAVAILABLE = 14,
    THAL_GRPC_UNAUTHENTICATED = 16,
} thal_grpc_code;

/* Accepts THAL_OK. */
thal_grpc_code thal_grpc_code_of(thal_status status);

/* Clients refuse trailers beyond 8 KB by default, and would then hide the real error. */
#define THAL_GRPC_MAX_STATUS_MESSAGE 6000

/* Appends the value of grpc-message: percent-encoded, and cut between characters if need be. */
void thal_grpc_add_status_message(thal_text *text, const char *message);

/* Reads the value of grpc-timeout, rounding up. */
bool thal_grpc_parse_timeout(thal_view value, uint64_t *out_ms);

#define THAL_GRPC_PREFIX_SIZE 5

void thal_grpc_put_prefix(char *prefix, bool compressed, uint32_t size);

typedef struct thal_grpc_message {
    thal_buffer *buffer; /* One reference. */
    thal_view bytes;
    bool compressed;
} thal_grpc_message;

/* Cuts a stream of bytes into messages. Set the first three fields and zero the rest. Memory is
 * taken as bytes arrive, never on the word of a length prefix. */
typedef struct thal_grpc_deframer {
    thal_budget *budget;
    size_t max_size;
    size_t uncharged_below; /* A message of fewer bytes is not counted in the budget. */

    unsigned char prefix[THAL_GRPC_PREFIX_SIZE];
    size_t prefix_size;
    thal_buffer *buffer;
    size_t size;
    size_t received;
} thal_grpc_deframer;

/* Takes bytes off `input` until it is empty or a message is whole; `out_message->buffer` is NULL
 * if none is. After a failure, which `*out_code` classifies, the deframer is only good for deinit.
 */
THAL_MUST_USE thal_status thal_grpc_deframe(thal_grpc_deframer *deframer, thal_view *input,
                                            thal_grpc_message *out_message,
                                            thal_grpc_code *out_code);

static inline bool thal_grpc_deframer_is_midway(const thal_grpc_deframer *deframer)
{
    return deframer->prefix_size > 0;
}

/* May be called repeatedly. */
void thal_grpc_deframer_deinit(thal_grpc_deframer *deframer);

#endif
