/* Turns each HTTP/2 stream into a call: finds its method, admits it, and passes its events on. */
#ifndef THAL_API_GRPC_DISPATCH_H
#define THAL_API_GRPC_DISPATCH_H

#include "net/http2/server.h"

/* With a thal_grpc_peer as their context. */
extern const thal_http2_handlers thal_grpc_stream_handlers;

#endif
