/* The API's operations other than inference, each on its method's two messages. */
#ifndef THAL_OPERATIONS_H
#define THAL_OPERATIONS_H

#include "service/state.h"

typedef thal_status thal_operation_function(thal_service *service, thal_pb request,
                                            thal_pb response);

thal_operation_function thal_operation_server_live;
thal_operation_function thal_operation_server_metadata;
thal_operation_function thal_operation_model_metadata;
thal_operation_function thal_operation_model_config;
thal_operation_function thal_operation_model_statistics;
thal_operation_function thal_operation_trace_setting;
thal_operation_function thal_operation_log_settings;
thal_operation_function thal_operation_repository_index;
thal_operation_function thal_operation_model_load;
thal_operation_function thal_operation_model_unload;
thal_operation_function thal_operation_system_status;
thal_operation_function thal_operation_system_register;
thal_operation_function thal_operation_system_unregister;
thal_operation_function thal_operation_cuda_status;
thal_operation_function thal_operation_cuda_register;
thal_operation_function thal_operation_cuda_unregister;

/* These never block, and end the call with thal_call_finish: later, or before they return. */
void thal_operation_server_ready(thal_call *call);
void thal_operation_model_ready(thal_call *call);

/* Takes `status`. */
static inline void thal_call_finish(thal_call *call, thal_status status)
{
    call->status = !status && call->store.failed ? thal_fail_memory() : status;
    call->done(call);
}

/* Takes the error, and returns its message as THAL_INVALID_ARG. That is Triton's code for an
 * unknown model in statistics and trace settings, and clients check for it. */
THAL_MUST_USE thal_status thal_operation_recode_invalid(thal_status error);

#endif
