#include "observe/trace/trace.h"

#include "base/checked.h"

#include <stdlib.h>

void thal_trace_destroy(thal_trace *trace)
{
    THAL_LIST_EACH (link, &trace->records) {
        thal_trace_record *record = THAL_CONTAINER(link, thal_trace_record, link);
        thal_tensors_release(record->tensors, record->tensor_count);
        thal_arena_deinit(&record->arena);
        free(record);
    }
    free(trace);
}

const char *thal_trace_moment_name(thal_trace_moment moment, thal_trace_protocol protocol)
{
    static const char *const names[THAL_TRACE_MOMENT_COUNT][2] = {
        [THAL_TRACE_RECEIVE_START] = {"HTTP_RECV_START", "GRPC_WAITREAD_START"},
        [THAL_TRACE_RECEIVE_END] = {"HTTP_RECV_END", "GRPC_WAITREAD_END"},
        [THAL_TRACE_REQUEST_START] = {"REQUEST_START"},
        [THAL_TRACE_QUEUE_START] = {"QUEUE_START"},
        [THAL_TRACE_COMPUTE_START] = {"COMPUTE_START"},
        [THAL_TRACE_INPUT_END] = {"COMPUTE_INPUT_END"},
        [THAL_TRACE_OUTPUT_START] = {"COMPUTE_OUTPUT_START"},
        [THAL_TRACE_COMPUTE_END] = {"COMPUTE_END"},
        [THAL_TRACE_REQUEST_END] = {"REQUEST_END"},
        [THAL_TRACE_RESPONSE_COMPLETE] = {"INFER_RESPONSE_COMPLETE"},
        [THAL_TRACE_SEND_START] = {"HTTP_SEND_START", "GRPC_SEND_START"},
        [THAL_TRACE_SEND_END] = {"HTTP_SEND_END", "GRPC_SEND_END"},
    };
    return names[moment][protocol == THAL_TRACE_GRPC && names[moment][1]];
}
