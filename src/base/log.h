/* The process's log. Thread-safe. It goes to standard error, and waits for that, until a server
 * gives it a writer that never blocks (observe/server_log.h). */
#ifndef THAL_LOG_H
#define THAL_LOG_H

#include "base/status.h"
#include "base/text.h"

typedef enum thal_log_format {
    THAL_LOG_DEFAULT,
    THAL_LOG_ISO8601,
    THAL_LOG_JSON,
} thal_log_format;

typedef struct thal_log_options {
    bool errors;
    bool warnings;
    bool info;
    uint32_t verbosity;
    thal_log_format format;
    const char *path; /* The file that the writer appends to. Borrowed. May be NULL. */
} thal_log_options;

/* Call both before another thread logs. Until then, all but verbose messages are written. */
void thal_log_configure(const thal_log_options *options);
void thal_log_set_writer(void (*write)(const char *entry, size_t size));

/* Call while there are no other threads. Messages then go to `receive`, bare and on any thread,
 * instead of being written. NULL undoes that. */
void thal_log_divert(void (*receive)(void *context, const char *message), void *context);

/* These may be called at any time. A level's `value` is 0 for off, or else its verbosity. */
void thal_log_set_level(thal_log_level level, uint32_t value);
void thal_log_set_format(thal_log_format format);
thal_log_options thal_log_current_options(void);

/* Later lines of a message are indented and control characters and invalid UTF-8 are escaped,
 * so text from a client can never pass for an entry of its own. */
void thal_log(thal_log_level level, const char *format, ...) THAL_PRINTF(2, 3);

/* Logs a failure and frees it. Does nothing for THAL_OK. */
void thal_log_status(thal_log_level level, thal_status status);

/* For other logs. Appends the present time, as in 2026-01-31T23:59:59.000001Z. */
void thal_log_add_time(thal_text *text);
/* Appends what thal_log would write for a message, even if its level is off. */
void thal_log_add_entry(thal_text *line, thal_log_level level, const char *message, size_t size);

#endif
