/* --trace-config, and the deprecated flags that it replaces. */
#ifndef THAL_CLI_FLAGS_TRACE_FLAGS_H
#define THAL_CLI_FLAGS_TRACE_FLAGS_H

#include "cli/flags/flags.h"
#include "observe/trace/config.h"

typedef struct thal_trace_flags {
    thal_flag_list config;
    thal_flag_list levels;
    const char *file;
    const char *rate;
    const char *count;
    const char *log_frequency;
} thal_trace_flags;

/* All of them as one list in the arena, in which --trace-config comes last and so wins. */
THAL_MUST_USE thal_status thal_trace_flags_collect(const thal_trace_flags *flags, thal_arena *arena,
                                                   const thal_trace_setting **out_settings,
                                                   size_t *out_count);

#endif
