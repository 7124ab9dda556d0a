/* Readers and writers for the operations whose JSON is not simply their protobuf message. */
#ifndef THAL_API_KSERVE_MAPPINGS_H
#define THAL_API_KSERVE_MAPPINGS_H

#include "proto/message.h"
#include "json/json.h"

void thal_kserve_write_config(thal_pb response, thal_text *out_text);
THAL_MUST_USE thal_status thal_kserve_read_index(const thal_json *body, thal_pb request);
void thal_kserve_write_index(thal_pb response, thal_text *out_text);
THAL_MUST_USE thal_status thal_kserve_read_load(const thal_json *body, thal_pb request);
THAL_MUST_USE thal_status thal_kserve_read_unload(const thal_json *body, thal_pb request);

THAL_MUST_USE thal_status thal_kserve_read_trace_settings(const thal_json *body, thal_pb request);
void thal_kserve_write_trace_settings(thal_pb response, thal_text *out_text);

THAL_MUST_USE thal_status thal_kserve_read_log_settings(const thal_json *body, thal_pb request);
void thal_kserve_write_log_settings(thal_pb response, thal_text *out_text);

THAL_MUST_USE thal_status thal_kserve_read_system_region(const thal_json *body, thal_pb request);
THAL_MUST_USE thal_status thal_kserve_read_cuda_region(const thal_json *body, thal_pb request);

/* Either kind's status, as an array. */
void thal_kserve_write_regions(thal_pb response, thal_text *out_text);

#endif
