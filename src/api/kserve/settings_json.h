/* The JSON of the trace and logging routes, to and from their operations' messages. */
#ifndef THAL_API_KSERVE_SETTINGS_JSON_H
#define THAL_API_KSERVE_SETTINGS_JSON_H

#include "proto/message.h"
#include "json/json.h"

THAL_MUST_USE thal_status thal_http_read_trace_settings(const thal_json *body, thal_pb request);
void thal_http_write_trace_settings(thal_pb response, thal_text *out_text);

THAL_MUST_USE thal_status thal_http_read_log_settings(const thal_json *body, thal_pb request);
void thal_http_write_log_settings(thal_pb response, thal_text *out_text);

#endif
