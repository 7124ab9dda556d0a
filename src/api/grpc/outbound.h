/* What a call sends: headers, messages in their order, and the status. It runs on the call's loop,
 * and compresses in the compute pool. */
#ifndef THAL_API_GRPC_OUTBOUND_H
#define THAL_API_GRPC_OUTBOUND_H

#include "api/grpc/framing.h"
#include "api/grpc/peer.h"
#include "net/compress.h"

typedef struct thal_grpc_outbound thal_grpc_outbound;
struct thal_grpc_outbound {
    /* Set by the owner, before thal_grpc_outbound_init. */
    const thal_grpc_peer *peer;
    thal_http2_stream *stream; /* NULL once it has closed. */
    thal_coding coding;
    /* Runs once for each reply, sent or dropped. The owner must live until then. */
    void (*on_sent)(thal_grpc_outbound *out, size_t size);

    /* Private. */
    thal_link outbox;   /* Replies that are being compressed, or wait behind one that is. */
    thal_link streamed; /* Unsent replies that count towards a request's congestion. */
    uint64_t next_note_ms;
    bool responded;
    thal_pair trailers[2];
    size_t trailer_count;
    char code_text[4];
    thal_text status_message;
};

/* One message to the client. */
typedef struct thal_grpc_reply {
    thal_text text;   /* Room for the prefix, to which the message is appended. */
    uv_buf_t *pieces; /* Optional: the text, with other data spliced in. */
    size_t piece_count;
    thal_response *response; /* Optional. Destroyed when the socket has taken the message. */
    bool compressible;

    /* Private. */
    thal_grpc_outbound *out;
    thal_http2_chunk chunk;
    thal_link link;
    uv_buf_t whole;
    size_t size;
    bool ready;
} thal_grpc_reply;

/* NULL when memory is short. */
thal_grpc_reply *thal_grpc_reply_create(void);
void thal_grpc_reply_destroy(thal_grpc_reply *reply);
/* Writes the prefix of a finished reply, and returns the size that `on_sent` will report. */
size_t thal_grpc_reply_frame(thal_grpc_reply *reply);

void thal_grpc_outbound_init(thal_grpc_outbound *out);
void thal_grpc_outbound_deinit(thal_grpc_outbound *out);
/* Takes a framed reply. Replies leave in the order of these calls. */
void thal_grpc_outbound_send(thal_grpc_outbound *out, thal_grpc_reply *reply);
/* Sends the status after the replies. `message` may be NULL. */
void thal_grpc_outbound_finish(thal_grpc_outbound *out, thal_grpc_code code, const char *message);

#endif
