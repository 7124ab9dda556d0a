#include "base/status.h"
#include "base/io.h"

#include "base/utf8.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MESSAGE_LIMIT = 16 << 10
};

struct thal_error {
    thal_code code;
    const char *message;
};

static const struct thal_error out_of_memory = {
    THAL_UNAVAILABLE, "the server is out of memory; retry later or send less data"};

thal_status thal_fail_memory(void)
{
    return (thal_status)&out_of_memory;
}

thal_status thal_fail_v(thal_code code, const char *format, va_list arguments)
{
    va_list again;
    va_copy(again, arguments);
    int needed = vsnprintf(NULL, 0, format, again);
    va_end(again);
    size_t length = needed < 0 ? 0 : needed > MESSAGE_LIMIT ? MESSAGE_LIMIT : (size_t)needed;

    struct thal_error *error = calloc(1, sizeof *error + length + 1);
    if (!error)
        return thal_fail_memory();
    char *message = (char *)(error + 1);
    vsnprintf(message, length + 1, format, arguments);
    thal_utf8_repair(message, length);
    *error = (struct thal_error){code, message};
    return error;
}

thal_status thal_fail(thal_code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    thal_status status = thal_fail_v(code, format, arguments);
    va_end(arguments);
    return status;
}

static thal_code code_for_errno(int error)
{
    switch (error) {
    case ENOENT:
    case ENOTDIR:
        return THAL_NOT_FOUND;
    case EEXIST:
        return THAL_ALREADY_EXISTS;
    case EINVAL:
    case EISDIR:
    case ELOOP:
    case ENAMETOOLONG:
        return THAL_INVALID_ARG;
    case EADDRINUSE:
    case EAGAIN:
    case EMFILE:
    case ENFILE:
    case ENOMEM:
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
        return THAL_UNAVAILABLE;
    default:
        return THAL_INTERNAL;
    }
}

static void advise(int error, char *out_text, size_t size)
{
    if (error == EMFILE)
        snprintf(out_text, size, "; raise `ulimit -n`");
    /* In a container, the usual cause is a mounted folder that belongs to another user. */
    if (error == EACCES && getenv("container"))
        snprintf(out_text, size,
                 "; the server runs as user %u: give that user access, or start the container "
                 "with --user \"$(id -u):$(id -g)\"",
                 (unsigned)geteuid());
}

thal_status thal_fail_errno(int error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    thal_status what = thal_fail_v(THAL_INTERNAL, format, arguments);
    va_end(arguments);
    char reason[128];
    char advice[160] = "";
    advise(error, advice, sizeof advice);
    thal_status status = thal_fail(code_for_errno(error), "%s (%s)%s", what->message,
                                   thal_errno_text(error, reason, sizeof reason), advice);
    thal_status_free(what);
    return status;
}

thal_status thal_status_prefix(thal_status status, const char *format, ...)
{
    if (!status)
        return THAL_OK;
    va_list arguments;
    va_start(arguments, format);
    thal_status context = thal_fail_v(status->code, format, arguments);
    va_end(arguments);
    thal_status joined = thal_fail(status->code, "%s: %s", context->message, status->message);
    thal_status_free(context);
    thal_status_free(status);
    return joined;
}

thal_status thal_status_clone(thal_status status)
{
    return status ? thal_fail(status->code, "%s", status->message) : THAL_OK;
}

void thal_status_free(thal_status status)
{
    if (status != &out_of_memory)
        free(status);
}

thal_code thal_status_code(thal_status status)
{
    return status->code;
}

const char *thal_status_message(thal_status status)
{
    return status->message;
}
