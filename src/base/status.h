/* The one error type. Success allocates nothing; building a failure never fails. */
#ifndef THAL_STATUS_H
#define THAL_STATUS_H

#include "base/try.h"

#include <stdarg.h>

#define THAL_MUST_USE __attribute__((warn_unused_result))

/* Messages may quote outside text: they are cut at 16 KiB and are always valid UTF-8. */
__attribute__((returns_nonnull)) THAL_MUST_USE thal_status thal_fail(thal_code code,
                                                                     const char *format, ...)
    THAL_PRINTF(2, 3);
__attribute__((returns_nonnull)) THAL_MUST_USE thal_status thal_fail_v(thal_code code,
                                                                       const char *format,
                                                                       va_list arguments)
    THAL_PRINTF(2, 0);

/* Derives the code from `error` and appends the system's reason. */
__attribute__((returns_nonnull)) THAL_MUST_USE thal_status thal_fail_errno(int error,
                                                                           const char *format, ...)
    THAL_PRINTF(2, 3);

/* THAL_UNAVAILABLE, without allocating. */
__attribute__((returns_nonnull)) THAL_MUST_USE thal_status thal_fail_memory(void);

/* Takes `status` and returns it as "context: message". Passes THAL_OK through. */
THAL_MUST_USE thal_status thal_status_prefix(thal_status status, const char *format, ...)
    THAL_PRINTF(2, 3);

/* Both accept THAL_OK. */
THAL_MUST_USE thal_status thal_status_clone(thal_status status);
void thal_status_free(thal_status status);

/* Only for failures. The message lives as long as the status. */
thal_code thal_status_code(thal_status status);
const char *thal_status_message(thal_status status);

#endif
