#include "observe/server_log.h"

#include "base/checked.h"
#include "base/clock.h"
#include "observe/log_file.h"
#include "os/os.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const int crash_signals[] = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV};

// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables)
static struct {
    pid_t pid; /* A forked child has none of the files' threads. */
    thal_log_file *output;
    thal_log_file *errors;
    thal_log_file *entries;                              /* `errors`, or that of --log-file. */
    struct sigaction earlier[THAL_COUNT(crash_signals)]; /* Such as a sanitizer's. */
} logs;
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

static void write_output(const char *text, size_t size)
{
    thal_log_file_add(logs.output, text, size);
}

static void write_errors(const char *text, size_t size)
{
    thal_log_file_add(logs.errors, text, size);
}

static void write_entry(const char *text, size_t size)
{
    thal_log_file_add(logs.entries, text, size);
}

static void describe_gap(thal_text *out_line, size_t count)
{
    char message[96];
    snprintf(message, sizeof message, "the log could not be written, and lost %zu message%s", count,
             count == 1 ? "" : "s");
    thal_log_add_entry(out_line, THAL_LOG_ERROR, message, strlen(message));
}

static void complain(thal_status status)
{
    const char *message = thal_status_message(status);
    thal_text line = {0};
    thal_log_add_entry(&line, THAL_LOG_ERROR, message, strlen(message));
    if (!line.failed)
        write_errors(line.data, line.size);
    thal_text_deinit(&line);
    thal_status_free(status);
}

static void flush_briefly(void)
{
    if (getpid() == logs.pid)
        thal_log_files_flush(thal_now_ns() + THAL_NS_PER_S);
}

static void on_crash(int number, siginfo_t *info, void *context)
{
    (void)context;
    flush_briefly();
    for (size_t i = 0; i < THAL_COUNT(crash_signals); i++) {
        if (crash_signals[i] == number)
            sigaction(number, &logs.earlier[i], NULL);
    }
    /* A fault comes again by itself, when its instruction is retried. */
    if (info->si_code <= 0)
        raise(number);
}

/* Passes on a line that has no end yet. It must not wait: the caller may keep the exit deadline. */
static void flush_stream(FILE *stream)
{
    if (ftrylockfile(stream) == 0) {
        fflush(stream);
        funlockfile(stream);
    }
}

static void on_exit_call(void)
{
    flush_stream(stdout);
    flush_stream(stderr);
    flush_briefly();
}

/* Otherwise a client's socket would get the number of a closed stream, and with it the log. */
static void fill_closed_streams(void)
{
    int fd;
    while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
        continue;
    if (fd >= 0)
        close(fd);
}

static thal_status open_files(const char *path)
{
    thal_log_file_options errors = {.fd = STDERR_FILENO,
                                    .thread_name = "stderr",
                                    .title = "standard error",
                                    .flag = "the shell",
                                    .describe_gap = describe_gap};
    THAL_TRY(thal_log_file_open(&errors, &logs.errors));
    thal_log_file_options output = {.fd = STDOUT_FILENO,
                                    .thread_name = "stdout",
                                    .title = "standard output",
                                    .flag = "where it is redirected to",
                                    .complain = complain};
    THAL_TRY(thal_log_file_open(&output, &logs.output));
    logs.entries = logs.errors;
    thal_log_file_options entries = {.path = path,
                                     .thread_name = "log",
                                     .title = "the log file",
                                     .flag = "--log-file",
                                     .describe_gap = describe_gap,
                                     .complain = complain};
    return path && path[0] ? thal_log_file_open(&entries, &logs.entries) : THAL_OK;
}

thal_status thal_server_log_start(const thal_log_options *options)
{
    fill_closed_streams();
    THAL_TRY(open_files(options->path));
    logs.pid = getpid();
    thal_log_configure(options);
    thal_log_set_writer(write_entry);
    thal_os_divert_stream(STDOUT_FILENO, write_output);
    thal_os_divert_stream(STDERR_FILENO, write_errors);
    atexit(on_exit_call);
    struct sigaction action = {.sa_sigaction = on_crash, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    for (size_t i = 0; i < THAL_COUNT(crash_signals); i++)
        sigaction(crash_signals[i], &action, &logs.earlier[i]);
    return THAL_OK;
}

void thal_server_log_finish(uint64_t deadline_ns)
{
    flush_stream(stdout);
    flush_stream(stderr);
    thal_log_files_finish(deadline_ns);
}

void thal_server_log_exit(int status)
{
    if (logs.pid)
        thal_server_log_finish(thal_now_ns() + THAL_NS_PER_S);
    _exit(status);
}
