/* Callers append to `queue`; the file's thread swaps that for an empty buffer and writes it out.
 *
 * A pipe is the one kind of file that can be written with a guarantee not to block: O_NONBLOCK does
 * nothing for a file on a stalled disk. So while a pipe has room and nothing is queued, the caller
 * writes its line itself. The line is then out even if the process is killed next, as a container
 * is when it runs out of memory. */
#include "observe/log_file.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"
#include "os/os.h"
#include "os/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    QUEUE_BYTES = 4 << 20,
    BATCH_BYTES = 64 << 10,
    STALL_MS = 2000,
    REOPEN_CHECK_MS = 100,
    NOTICE_INTERVAL_MS = 10000,
    LAST_NOTICE_MS = 500,
};

struct thal_log_file {
    thal_log_file *next;
    thal_log_file_options options;

    pthread_mutex_t lock; /* Guards this group, and is never held while anything blocks. */
    pthread_cond_t changed;
    int fd;       /* Only the file's thread changes it. */
    int next_fd;  /* Takes its place before the next write, or is -1. */
    bool is_pipe; /* And `fd` does not block. */
    thal_text queue;
    size_t overflow_count; /* Lines that were dropped after those of `queue`. */
    bool overflow_mid_line;
    uint64_t next_warning_ns;

    atomic_bool busy;              /* The thread has work. Changes under the lock. */
    _Atomic(uint64_t) progress_ns; /* When the file last took something. */
    atomic_size_t missing_count;   /* Lines that were added, and neither written nor reported. */
    atomic_size_t lost_count;      /* Those of them that the thread has given up. */
    atomic_bool abandoned;         /* It stalled during the exit. */

    /* For the file's thread. */
    bool failing;
    bool mid_line; /* The file ends in the middle of a line, */
    bool torn;     /* whose end is lost. */
    uint64_t next_notice_ns;

    char path[];
};

/* The list only grows, so a signal handler can walk it. */
// NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables)
static _Atomic(thal_log_file *) all_files;

static size_t count_lines(const char *text, size_t size)
{
    size_t count = 0;
    const char *end = text + size;
    while ((text = memchr(text, '\n', (size_t)(end - text)))) {
        text++;
        count += text == end || *text != ' ';
    }
    return count;
}

static bool is_pipe(int fd)
{
    struct stat info;
    return fstat(fd, &info) == 0 && S_ISFIFO(info.st_mode);
}

static int open_path(const char *path)
{
    int flags = O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK | O_NOCTTY;
    int fd = open(path, O_WRONLY | flags, 0644);
    /* A FIFO that has no reader yet opens only for a process that could read it too. */
    return fd < 0 && errno == ENXIO ? open(path, O_RDWR | flags, 0644) : fd;
}

/* With the lock held. */
static void adopt_next_fd(thal_log_file *file)
{
    int old_fd = file->fd;
    if (file->next_fd < 0)
        return;
    file->fd = file->next_fd;
    file->next_fd = -1;
    pthread_mutex_unlock(&file->lock);
    close(old_fd);
    file->is_pipe = is_pipe(file->fd);
    if (lseek(file->fd, 0, SEEK_END) == 0)
        file->torn = file->mid_line = false;
    pthread_mutex_lock(&file->lock);
}

static void wait_for_room(thal_log_file *file)
{
    poll(&(struct pollfd){.fd = file->fd, .events = POLLOUT}, 1, REOPEN_CHECK_MS);
    pthread_mutex_lock(&file->lock);
    adopt_next_fd(file);
    pthread_mutex_unlock(&file->lock);
}

static const char *name_of(const thal_log_file *file)
{
    return file->options.path ? file->options.path : "-";
}

static void report_failure(thal_log_file *file, int error)
{
    const thal_log_file_options *options = &file->options;
    if (!file->failing && options->complain)
        options->complain(thal_fail_errno(
            error, "cannot write %s '%s', so its lines are lost; make room for it, or change %s",
            options->title, name_of(file), options->flag));
    file->failing = true;
}

/* Returns how much was written before a failure. */
static size_t write_text(thal_log_file *file, const char *text, size_t size)
{
    size_t done = 0;
    while (done < size) {
        ssize_t count =
            write(file->fd, text + done, thal_line_piece_size(text + done, size - done));
        if (count > 0) {
            done += (size_t)count;
            file->mid_line = text[done - 1] != '\n';
            file->progress_ns = thal_now_ns();
        } else if (count < 0 && (errno == EAGAIN || errno == EINTR)) {
            wait_for_room(file);
        } else {
            file->torn = file->mid_line;
            report_failure(file, count ? errno : EIO);
            break;
        }
    }
    return done;
}

static void report_dropped(const thal_log_file *file, size_t count)
{
    if (count && file->options.complain)
        file->options.complain(
            thal_fail(THAL_UNAVAILABLE, "dropped %zu line%s of %s, which '%s' did not take", count,
                      count == 1 ? "" : "s", file->options.title, name_of(file)));
}

/* Ends a torn line, and accounts for the lost ones. False if the file does not take that. */
static bool close_gap(thal_log_file *file)
{
    if (file->torn && !write_text(file, "\n", 1))
        return false;
    file->torn = false;
    size_t count = file->lost_count;
    if (!count)
        return true;
    if (file->options.describe_gap) {
        thal_text line = {0};
        file->options.describe_gap(&line, count);
        bool written = write_text(file, line.data, line.size) == line.size;
        thal_text_deinit(&line);
        if (!written)
            return false;
    } else if (file->failing || file->abandoned || thal_now_ns() < file->next_notice_ns) {
        return true;
    } else {
        file->next_notice_ns = thal_now_ns() + NOTICE_INTERVAL_MS * THAL_NS_PER_MS;
        report_dropped(file, count);
    }
    file->lost_count = 0;
    file->missing_count -= count;
    return true;
}

static void write_batch(thal_log_file *file, const thal_text *batch, size_t overflow_count)
{
    size_t done = 0;
    for (bool open = close_gap(file); open && done < batch->size;) {
        const char *piece = batch->data + done;
        size_t size = thal_line_piece_size(piece, batch->size - done);
        size_t written = write_text(file, piece, size);
        open = written == size;
        done += written;
        bool goes_on =
            written && done < batch->size && piece[written - 1] == '\n' && piece[written] == ' ';
        file->missing_count -= count_lines(piece, written) - goes_on;
    }
    file->lost_count += overflow_count;
    file->torn |= overflow_count && file->mid_line;
    if (done < batch->size) {
        file->lost_count += count_lines(batch->data + done, batch->size - done);
    } else if (done || overflow_count) {
        file->failing = false;
        close_gap(file);
    }
}

static bool has_work(const thal_log_file *file)
{
    return file->queue.size || file->overflow_count || file->next_fd >= 0;
}

static void *run(void *context)
{
    thal_log_file *file = context;
    thal_text batch = {0};
    pthread_mutex_lock(&file->lock);
    for (;;) {
        while (!(file->busy = has_work(file)))
            pthread_cond_wait(&file->changed, &file->lock);
        uint64_t due_ns = thal_now_ns() + file->options.delay_ms * THAL_NS_PER_MS;
        while (file->options.delay_ms && file->queue.size < BATCH_BYTES &&
               thal_cond_wait_until(&file->changed, &file->lock, due_ns))
            continue;
        adopt_next_fd(file);
        thal_text empty = batch;
        batch = file->queue;
        file->queue = empty;
        size_t overflow_count = file->overflow_count;
        file->overflow_count = 0;
        pthread_mutex_unlock(&file->lock);

        write_batch(file, &batch, overflow_count);
        batch.size = 0;
        if (batch.failed || batch.capacity > 4 * (size_t)BATCH_BYTES)
            thal_text_deinit(&batch);
        pthread_mutex_lock(&file->lock);
    }
    return NULL;
}

static thal_status open_fd(thal_log_file *file)
{
    const thal_log_file_options *options = &file->options;
    if (options->path)
        file->fd = open_path(options->path);
    else
        file->fd = is_pipe(options->fd) ? thal_os_reopen_nonblocking(options->fd) : -1;
    file->is_pipe = file->fd >= 0 && is_pipe(file->fd);
    if (file->fd < 0 && !options->path)
        file->fd = fcntl(options->fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (file->fd >= 0)
        return THAL_OK;
    return thal_fail_errno(errno,
                           "cannot open %s '%s'; give %s a path in a folder that exists and is "
                           "writable",
                           options->title, name_of(file), options->flag);
}

thal_status thal_log_file_open(const thal_log_file_options *options, thal_log_file **out_file)
{
    *out_file = NULL;
    size_t path_size = options->path ? strlen(options->path) + 1 : 0;
    thal_log_file *file = calloc(1, sizeof *file + path_size);
    if (!file)
        return thal_fail_memory();
    file->options = *options;
    if (options->path)
        file->options.path = memcpy(file->path, options->path, path_size);
    file->next_fd = -1;
    pthread_mutex_init(&file->lock, NULL);
    thal_cond_init(&file->changed);
    pthread_t thread;
    thal_status status = open_fd(file);
    if (status || (status = thal_thread_start(options->thread_name, run, file, &thread))) {
        if (file->fd >= 0)
            close(file->fd);
        free(file);
        return status;
    }
    pthread_detach(thread);
    file->next = all_files;
    while (!atomic_compare_exchange_weak(&all_files, &file->next, file))
        continue;
    *out_file = file;
    return THAL_OK;
}

/* With the lock held. */
static void wake(thal_log_file *file)
{
    if (!file->busy || file->queue.size >= BATCH_BYTES)
        pthread_cond_signal(&file->changed);
    file->busy = true;
}

/* With the lock held. An empty queue takes text of any size. Once a line has been dropped, so are
 * all until the thread takes the queue, which leaves one gap for it to describe. Returns whether a
 * warning of that is due. */
static bool enqueue(thal_log_file *file, const char *text, size_t size)
{
    size_t before = file->queue.size;
    size_t line_count = count_lines(text, size);
    bool had_room = !file->overflow_count;
    if (had_room && (!before || before + size <= QUEUE_BYTES))
        thal_text_append(&file->queue, text, size);
    if (file->queue.size == before) {
        /* A line that comes in parts counts once, with the first part that is dropped. */
        bool was_counted = !had_room && file->overflow_mid_line;
        file->overflow_mid_line = text[size - 1] != '\n';
        line_count = line_count + file->overflow_mid_line - was_counted;
        file->overflow_count += line_count;
    }
    file->missing_count += line_count;
    wake(file);
    if (!had_room || !file->overflow_count || thal_now_ns() < file->next_warning_ns)
        return false;
    file->next_warning_ns = thal_now_ns() + NOTICE_INTERVAL_MS * THAL_NS_PER_MS;
    return true;
}

void thal_log_file_add(thal_log_file *file, const char *text, size_t size)
{
    const thal_log_file_options *options = &file->options;
    pthread_mutex_lock(&file->lock);
    size_t done = 0;
    if (!file->busy && file->is_pipe && !options->delay_ms && !file->lost_count) {
        ssize_t count = write(file->fd, text, size);
        done = count > 0 ? (size_t)count : 0;
    }
    bool must_warn = done < size && enqueue(file, text + done, size - done);
    pthread_mutex_unlock(&file->lock);
    if (must_warn && options->complain)
        options->complain(thal_fail(THAL_UNAVAILABLE,
                                    "%s '%s' is %d MiB behind, so further lines are lost; read it "
                                    "faster, or change %s",
                                    options->title, name_of(file), QUEUE_BYTES >> 20,
                                    options->flag));
}

static bool reopen(thal_log_file *file)
{
    int fd = open_path(file->path);
    if (fd < 0) {
        thal_log_status(THAL_LOG_ERROR,
                        thal_fail_errno(errno,
                                        "cannot reopen %s '%s', so the old file stays in use; make "
                                        "its folder writable, and send SIGHUP again",
                                        file->options.title, file->path));
        return false;
    }
    pthread_mutex_lock(&file->lock);
    int unused_fd = file->next_fd;
    file->next_fd = fd;
    wake(file);
    pthread_mutex_unlock(&file->lock);
    if (unused_fd >= 0)
        close(unused_fd);
    return true;
}

bool thal_log_files_reopen(void)
{
    bool reopened = true;
    for (thal_log_file *file = all_files; file; file = file->next)
        reopened &= !file->options.path || reopen(file);
    return reopened;
}

void thal_log_files_flush(uint64_t deadline_ns)
{
    uint64_t start_ns = thal_now_ns();
    for (uint64_t now_ns = start_ns; now_ns < deadline_ns; now_ns = thal_now_ns()) {
        bool waiting = false;
        for (const thal_log_file *file = all_files; file; file = file->next) {
            uint64_t progress_ns = file->progress_ns;
            waiting |= file->busy && !file->abandoned &&
                       now_ns < THAL_MAX(start_ns, progress_ns) + STALL_MS * THAL_NS_PER_MS;
        }
        if (!waiting)
            break;
        poll(NULL, 0, 1);
    }
}

void thal_log_files_finish(uint64_t deadline_ns)
{
    static atomic_bool has_reported;
    thal_log_files_flush(deadline_ns);
    if (atomic_exchange(&has_reported, true))
        return;
    for (thal_log_file *file = all_files; file; file = file->next)
        file->abandoned = file->busy;
    for (thal_log_file *file = all_files; file; file = file->next)
        report_dropped(file, file->missing_count);
    thal_log_files_flush(thal_now_ns() + LAST_NOTICE_MS * THAL_NS_PER_MS);
}
