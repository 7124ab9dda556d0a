/* A trace as the entries of Triton's trace file. */
#ifndef THAL_OBSERVE_TRACE_JSON_H
#define THAL_OBSERVE_TRACE_JSON_H

#include "observe/trace/trace.h"

#include <stdio.h>

/* Writes JSON objects with commas between them. Failures show in ferror. */
void thal_trace_write_json(const thal_trace *trace, FILE *file);

#endif
