/* Requests, responses and tensors in messages. protocol.py gives their layouts. */
#ifndef THAL_PYTHON_WIRE_H
#define THAL_PYTHON_WIRE_H

#include "marshal.h"
#include "memory.h"

#include <thalassa/backend.h>

/* These set out->failed when a large tensor cannot be put in memory. */
void wire_write_request(thal_text *out, python_memory *memory, uint32_t slot,
                        const thal_request_body *body);
void wire_write_response(thal_text *out, python_memory *memory, const thal_host *host,
                         const thal_response_body *body);
void wire_write_error(thal_text *out, const thal_host *host, thal_status error);

/* Reads one message. What it gives lasts until wire_reader_finish. */
typedef struct wire_reader {
    marshal_reader in;
    const thal_host *host;
    const python_memory *memory; /* NULL if the message may have no large tensors. */
    thal_buffer **buffers;
    size_t buffer_count;
    uint64_t extent;      /* Where the message's large tensors end; 0 if it has none. */
    bool short_of_memory; /* Some tensor has no data, though the message is sound. */
} wire_reader;

/* A response whose error is still a code and a message, so that it owns nothing. */
typedef struct wire_response {
    thal_response_body body;
    int code; /* A thal_code, or 0 if there is no error. */
    const char *message;
} wire_response;

thal_tensor *wire_read_tensors(wire_reader *reader, size_t *out_count);
const thal_tensor_spec *wire_read_specs(marshal_reader *in, size_t *out_count);
void wire_read_request(wire_reader *reader, thal_request_body *out_body);
void wire_read_response(wire_reader *reader, wire_response *out_response);

/* Releases the tensors' buffers. The arena is the caller's. */
void wire_reader_finish(wire_reader *reader);

#endif
