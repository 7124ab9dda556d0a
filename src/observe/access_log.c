#include "observe/access_log.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/log.h"
#include "observe/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    QUEUE_BYTES = 4 << 20,
    BATCH_BYTES = 64 << 10,
    DELAY_MS = 50,
    LONGEST_FIELD = 1024,
};

struct thal_access_log {
    int fd;
    bool failing;
    bool torn;
    thal_spool *spool;
};

typedef struct line {
    thal_spool_item item; /* Its weight is the size of the text. */
    char text[];
} line;

static void write_out(thal_access_log *log, thal_text *text)
{
    int error = thal_log_write_lines(log->fd, text->data, text->size, &log->torn);
    if (error && !log->failing)
        thal_log_status(THAL_LOG_ERROR,
                        thal_fail_errno(error, "cannot write the access log, so its lines are "
                                               "lost; check the file that --access-log names"));
    log->failing = error != 0;
    text->size = 0;
}

static void consume(void *context, thal_link *items)
{
    thal_text text = {0};
    THAL_LIST_EACH (link, items) {
        line *each = THAL_CONTAINER(link, line, item.link);
        /* A pipe keeps a write of this size whole, so nobody else's output lands inside a line. */
        if (text.size && text.size + each->item.weight > PIPE_BUF)
            write_out(context, &text);
        thal_text_append(&text, each->text, each->item.weight);
        free(each);
    }
    write_out(context, &text);
    thal_text_deinit(&text);
}

static thal_status start(thal_access_log *log, const char *path)
{
    log->fd = strcmp(path, "-") == 0 ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                                     : open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    if (log->fd < 0)
        return thal_fail_errno(errno,
                               "cannot open the access log '%s'; give --access-log a path in a "
                               "folder that exists and is writable, or - for standard output",
                               path);
    thal_spool_options options = {
        .thread_name = "access-log",
        .drop_notice = "lines of the access log, which came faster than its file took them",
        .capacity = QUEUE_BYTES,
        .batch_weight = BATCH_BYTES,
        .delay_ms = DELAY_MS,
        .consume = consume,
        .context = log,
    };
    return thal_spool_create(&options, &log->spool);
}

static void free_log(thal_access_log *log)
{
    if (log->fd >= 0)
        close(log->fd);
    free(log);
}

thal_status thal_access_log_create(const char *path, thal_access_log **out_log)
{
    *out_log = NULL;
    thal_access_log *log = calloc(1, sizeof *log);
    if (!log)
        return thal_fail_memory();
    thal_status status = start(log, path);
    if (status)
        free_log(log);
    else
        *out_log = log;
    return status;
}

static void add_view(thal_text *text, const char *key, thal_view value)
{
    if (!value.size)
        return;
    thal_text_add(text, ",\"");
    thal_text_add(text, key);
    thal_text_add(text, "\":");
    thal_text_add_json_string(text, value.data, THAL_MIN(value.size, LONGEST_FIELD));
}

static void add_string(thal_text *text, const char *key, const char *value)
{
    if (value)
        add_view(text, key, (thal_view){value, strnlen(value, LONGEST_FIELD)});
}

void thal_access_log_add(thal_access_log *log, const thal_access *access)
{
    /* The buffer becomes the queued item, so it starts with room for that struct. */
    thal_text text = {0};
    thal_text_append(&text, &(thal_spool_item){0}, offsetof(line, text));
    thal_text_add(&text, "{\"time\":\"");
    thal_log_add_time(&text);
    thal_text_add(&text, "\"");
    add_string(&text, "protocol", access->protocol);
    add_string(&text, "client", access->client);
    add_view(&text, "method", access->method);
    add_view(&text, "path", access->path);
    add_string(&text, "model", access->model);
    add_string(&text, "request_id", access->request_id);
    thal_text_add(&text, ",\"status\":");
    thal_text_add_i64(&text, access->status);
    thal_text_add(&text, ",\"duration_us\":");
    thal_text_add_u64(&text, (thal_now_ns() - access->start_ns) / THAL_NS_PER_US);
    thal_text_add(&text, "}\n");
    if (!text.failed) {
        thal_spool_item *item = (thal_spool_item *)(void *)text.data;
        item->weight = text.size - offsetof(line, text);
        if (thal_spool_push(log->spool, item))
            return;
    }
    thal_text_deinit(&text);
}

void thal_access_log_destroy(thal_access_log *log)
{
    if (log && thal_spool_destroy(log->spool))
        free_log(log);
}
