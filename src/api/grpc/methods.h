/* The server's methods. dispatch.c gives each its path. */
#ifndef THAL_API_GRPC_METHODS_H
#define THAL_API_GRPC_METHODS_H

#include "api/grpc/call.h"

extern const thal_grpc_method thal_grpc_infer;
extern const thal_grpc_method thal_grpc_stream_infer;
/* Any other method of inference.GRPCInferenceService: the call's `operation`. */
extern const thal_grpc_method thal_grpc_operation;
extern const thal_grpc_method thal_grpc_health_check;
extern const thal_grpc_method thal_grpc_health_watch;
extern const thal_grpc_method thal_grpc_reflection;

typedef void thal_grpc_result_callback(thal_grpc_call *call, thal_pb response);

/* Runs an operation on a message, which it takes and whose buffer may be NULL. A failure finishes
 * the call; otherwise `on_result` runs later, on its loop, unless it is over by then. */
void thal_grpc_operate(thal_grpc_call *call, const thal_operation *operation,
                       thal_grpc_message message, thal_grpc_result_callback *on_result);

#endif
