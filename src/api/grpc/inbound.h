/* What a call has received and not yet passed to its method. */
#ifndef THAL_API_GRPC_INBOUND_H
#define THAL_API_GRPC_INBOUND_H

#include "api/grpc/framing.h"
#include "net/compress.h"

/* Set up the deframer, and zero the rest. */
typedef struct thal_grpc_inbound {
    thal_grpc_deframer deframer;
    thal_grpc_message held; /* A whole message, if it has a buffer. */
    thal_status inflate_error;
    thal_grpc_code inflate_code;
    thal_buffer *backlog; /* Bytes that came while the call was paused. NULL if there are none. */
    size_t backlog_start;
    size_t backlog_end;
} thal_grpc_inbound;

THAL_MUST_USE thal_status thal_grpc_inbound_add_backlog(thal_grpc_inbound *in, thal_view bytes);
/* These two need a backlog. */
thal_view thal_grpc_inbound_backlog(const thal_grpc_inbound *in);
void thal_grpc_inbound_drop_backlog(thal_grpc_inbound *in, size_t size);

/* On any thread. Decompresses `held` in place, or sets `inflate_error` for the caller to take. */
void thal_grpc_inbound_inflate(thal_grpc_inbound *in, thal_coding coding);

/* The deframer needs its own deinit. */
void thal_grpc_inbound_deinit(thal_grpc_inbound *in);

#endif
