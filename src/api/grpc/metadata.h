/* What a call's request headers say. */
#ifndef THAL_API_GRPC_METADATA_H
#define THAL_API_GRPC_METADATA_H

#include "api/grpc/framing.h"
#include "api/grpc/peer.h"
#include "net/compress.h"

typedef struct thal_grpc_metadata {
    bool is_post;
    bool is_grpc;
    uint64_t timeout_ms; /* THAL_NEVER if there is none. */
    thal_coding request_coding;
    thal_coding reply_coding;
    bool errors_end_stream;
    thal_credentials credentials;
    thal_view traceparent;
    thal_view tracestate;
    thal_pair *forwarded;
    size_t forwarded_count;
    size_t size;         /* As HTTP/2 counts it. */
    thal_status refusal; /* The first problem. The owner frees it. */
    thal_grpc_code refusal_code;
} thal_grpc_metadata;

/* Reads one header, whose name and value are NUL-terminated. What it keeps goes in the arena. */
void thal_grpc_metadata_read(thal_grpc_metadata *metadata, const thal_grpc_server *server,
                             thal_arena *arena, thal_view name, thal_view value);

/* Takes the status. Does nothing else if the call has already been refused. */
void thal_grpc_metadata_refuse(thal_grpc_metadata *metadata, thal_grpc_code code,
                               thal_status status);

#endif
