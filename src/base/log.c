#include "base/log.h"

#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#define LEVEL_BIT(level) (1U << (level))

/* There is one standard error, so this is the server's one piece of process-wide state. */
// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables)
static struct {
    atomic_uint levels;
    bool iso_time;
    int fd;
} sink = {LEVEL_BIT(THAL_LOG_VERBOSE) - 1, false, STDERR_FILENO};
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

thal_status thal_log_configure(const thal_log_options *options)
{
    if (options->path && options->path[0]) {
        int fd = open(options->path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
        if (fd < 0)
            return thal_fail_errno(errno,
                                   "cannot open the log file '%s'; give --log-file a path in a "
                                   "folder that exists and is writable",
                                   options->path);
        sink.fd = fd;
    }
    sink.iso_time = options->iso_time;
    sink.levels = (options->errors ? LEVEL_BIT(THAL_LOG_ERROR) : 0) |
                  (options->warnings ? LEVEL_BIT(THAL_LOG_WARNING) : 0) |
                  (options->info ? LEVEL_BIT(THAL_LOG_INFO) : 0) |
                  (options->verbosity ? LEVEL_BIT(THAL_LOG_VERBOSE) : 0);
    return THAL_OK;
}

bool thal_log_is_enabled(thal_log_level level)
{
    return level <= THAL_LOG_VERBOSE &&
           (atomic_load_explicit(&sink.levels, memory_order_relaxed) & LEVEL_BIT(level));
}

static void add_prefix(thal_text *line, thal_log_level level)
{
    struct timespec now;
    struct tm time;
    clock_gettime(CLOCK_REALTIME, &now);
    gmtime_r(&now.tv_sec, &time);
    char letter = "EWII"[level];
    if (sink.iso_time)
        thal_text_printf(line, "%04d-%02d-%02dT%02d:%02d:%02dZ %c", time.tm_year + 1900,
                         time.tm_mon + 1, time.tm_mday, time.tm_hour, time.tm_min, time.tm_sec,
                         letter);
    else
        thal_text_printf(line, "%c%02d%02d %02d:%02d:%02d.%06ld", letter, time.tm_mon + 1,
                         time.tm_mday, time.tm_hour, time.tm_min, time.tm_sec, now.tv_nsec / 1000);
    thal_text_printf(line, " %d] ", (int)getpid());
}

static void add_message(thal_text *line, const char *message, size_t size)
{
    while (size && message[size - 1] == '\n')
        size--;
    for (size_t i = 0; i < size; i++) {
        unsigned char byte = (unsigned char)message[i];
        if (byte == '\n')
            thal_text_add(line, "\n  ");
        else if ((byte < ' ' && byte != '\t') || byte == 0x7f)
            thal_text_printf(line, "\\x%02x", byte);
        else
            thal_text_append(line, &byte, 1);
    }
    thal_text_add(line, "\n");
}

void thal_log(thal_log_level level, const char *format, ...)
{
    if (!thal_log_is_enabled(level))
        return;
    thal_text message = {0};
    va_list arguments;
    va_start(arguments, format);
    thal_text_vprintf(&message, format, arguments);
    va_end(arguments);

    thal_text line = {0};
    add_prefix(&line, level);
    add_message(&line, message.data, message.size);
    for (size_t sent = 0; sent < line.size;) {
        ssize_t count = write(sink.fd, line.data + sent, line.size - sent);
        if (count > 0)
            sent += (size_t)count;
        else if (errno != EINTR)
            break;
    }
    thal_text_deinit(&line);
    thal_text_deinit(&message);
}

void thal_log_status(thal_log_level level, thal_status status)
{
    if (status)
        thal_log(level, "%s", thal_status_message(status));
    thal_status_free(status);
}
