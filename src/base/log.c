#include "base/log.h"

#include "base/io.h"
#include "base/utf8.h"

#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

/* There is one standard error, so this is process-wide state. */
// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables)
static struct {
    _Atomic(uint32_t) levels[THAL_LOG_VERBOSE + 1];
    _Atomic(thal_log_format) format;
    const char *path;
    void (*receive)(void *context, const char *message);
    void *context;
    void (*write)(const char *entry, size_t size);
} sink = {.levels = {1, 1, 1, 0}};
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

void thal_log_configure(const thal_log_options *options)
{
    sink.path = options->path;
    sink.format = options->format;
    sink.levels[THAL_LOG_ERROR] = options->errors;
    sink.levels[THAL_LOG_WARNING] = options->warnings;
    sink.levels[THAL_LOG_INFO] = options->info;
    sink.levels[THAL_LOG_VERBOSE] = options->verbosity;
}

void thal_log_set_writer(void (*write)(const char *entry, size_t size))
{
    sink.write = write;
}

void thal_log_divert(void (*receive)(void *context, const char *message), void *context)
{
    sink.receive = receive;
    sink.context = context;
}

void thal_log_set_level(thal_log_level level, uint32_t value)
{
    sink.levels[level] = value;
}

void thal_log_set_format(thal_log_format format)
{
    sink.format = format;
}

thal_log_options thal_log_current_options(void)
{
    return (thal_log_options){.errors = sink.levels[THAL_LOG_ERROR],
                              .warnings = sink.levels[THAL_LOG_WARNING],
                              .info = sink.levels[THAL_LOG_INFO],
                              .verbosity = sink.levels[THAL_LOG_VERBOSE],
                              .format = sink.format,
                              .path = sink.path};
}

static bool is_enabled(thal_log_level level)
{
    return level <= THAL_LOG_VERBOSE &&
           atomic_load_explicit(&sink.levels[level], memory_order_relaxed);
}

static long read_clock(struct tm *out_time)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    gmtime_r(&now.tv_sec, out_time);
    return now.tv_nsec / 1000;
}

static void add_iso_seconds(thal_text *text, const struct tm *time)
{
    thal_text_printf(text, "%04d-%02d-%02dT%02d:%02d:%02d", time->tm_year + 1900, time->tm_mon + 1,
                     time->tm_mday, time->tm_hour, time->tm_min, time->tm_sec);
}

void thal_log_add_time(thal_text *text)
{
    struct tm time;
    long microseconds = read_clock(&time);
    add_iso_seconds(text, &time);
    thal_text_printf(text, ".%06ldZ", microseconds);
}

static void add_prefix(thal_text *line, thal_log_level level, thal_log_format format)
{
    struct tm time;
    long microseconds = read_clock(&time);
    char letter = "EWII"[level];
    if (format == THAL_LOG_ISO8601) {
        add_iso_seconds(line, &time);
        thal_text_printf(line, "Z %c", letter);
    } else {
        thal_text_printf(line, "%c%02d%02d %02d:%02d:%02d.%06ld", letter, time.tm_mon + 1,
                         time.tm_mday, time.tm_hour, time.tm_min, time.tm_sec, microseconds);
    }
    thal_text_printf(line, " %d] ", (int)getpid());
}

/* Terminals also act on U+0080 to U+009F, which UTF-8 writes as C2 80 to C2 9F. */
static void add_valid_text(thal_text *line, const unsigned char *text, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        if (text[i] == '\n')
            thal_text_add(line, "\n  ");
        else if ((text[i] < ' ' && text[i] != '\t') || text[i] == 0x7f)
            thal_text_printf(line, "\\x%02x", text[i]);
        else if (text[i] == 0xc2 && i + 1 < size && text[i + 1] < 0xa0)
            thal_text_printf(line, "\\u%04x", text[++i]);
        else
            thal_text_append(line, &text[i], 1);
    }
}

static void add_message(thal_text *line, const char *message, size_t size)
{
    for (size_t at = 0; at < size; at++) {
        size_t valid = thal_utf8_valid_prefix(message + at, size - at);
        add_valid_text(line, (const unsigned char *)message + at, valid);
        at += valid;
        if (at < size)
            thal_text_printf(line, "\\x%02x", (unsigned char)message[at]);
    }
}

void thal_log_add_entry(thal_text *line, thal_log_level level, const char *message, size_t size)
{
    static const char *const names[] = {"error", "warning", "info", "verbose"};
    while (size && message[size - 1] == '\n')
        size--;
    thal_log_format format = sink.format;
    if (format == THAL_LOG_JSON) {
        thal_text_add(line, "{\"time\":\"");
        thal_log_add_time(line);
        thal_text_printf(line, "\",\"level\":\"%s\",\"pid\":%d,\"message\":", names[level],
                         (int)getpid());
        thal_text_add_json_string(line, message, size);
        thal_text_add(line, "}");
    } else {
        add_prefix(line, level, format);
        add_message(line, message, size);
    }
    thal_text_add(line, "\n");
}

static void write_entry(const thal_text *line)
{
    if (sink.write)
        sink.write(line->data, line->size);
    else
        thal_write_all(STDERR_FILENO, line->data, line->size);
}

void thal_log(thal_log_level level, const char *format, ...)
{
    if (!is_enabled(level))
        return;
    thal_text message = {0};
    va_list arguments;
    va_start(arguments, format);
    thal_text_vprintf(&message, format, arguments);
    va_end(arguments);

    thal_text line = {0};
    if (sink.receive)
        sink.receive(sink.context, thal_text_string(&message));
    else
        thal_log_add_entry(&line, level, message.data, message.size);
    if (line.size && !line.failed)
        write_entry(&line);
    thal_text_deinit(&line);
    thal_text_deinit(&message);
}

void thal_log_status(thal_log_level level, thal_status status)
{
    if (status)
        thal_log(level, "%s", thal_status_message(status));
    thal_status_free(status);
}
