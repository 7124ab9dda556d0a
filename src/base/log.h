/* The process's log. Thread-safe; each message is one write. */
#ifndef THAL_LOG_H
#define THAL_LOG_H

#include "base/status.h"

typedef struct thal_log_options {
    bool errors;
    bool warnings;
    bool info;
    uint32_t verbosity;
    bool iso_time;    /* ISO 8601 timestamps instead of Triton's default ones. */
    const char *path; /* Appended to instead of standard error. May be NULL. */
} thal_log_options;

/* Call before starting threads. Until then, all but verbose messages go to standard error. */
THAL_MUST_USE thal_status thal_log_configure(const thal_log_options *options);

bool thal_log_is_enabled(thal_log_level level);

/* Later lines of a message are indented and control characters are escaped, so text from a
 * client can never pass for an entry of its own. */
void thal_log(thal_log_level level, const char *format, ...) THAL_PRINTF(2, 3);

/* Logs a failure and frees it. Does nothing for THAL_OK. */
void thal_log_status(thal_log_level level, thal_status status);

#endif
