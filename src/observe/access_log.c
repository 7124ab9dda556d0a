#include "observe/access_log.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/log.h"
#include "observe/log_file.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    DELAY_MS = 50,
    LONGEST_FIELD = 1024,
};

struct thal_access_log {
    thal_log_file *file;
};

static void complain(thal_status status)
{
    thal_log_status(THAL_LOG_ERROR, status);
}

thal_status thal_access_log_create(const char *path, thal_access_log **out_log)
{
    *out_log = NULL;
    thal_access_log *log = calloc(1, sizeof *log);
    if (!log)
        return thal_fail_memory();
    thal_log_file_options options = {.path = strcmp(path, "-") == 0 ? NULL : path,
                                     .fd = STDOUT_FILENO,
                                     .thread_name = "access-log",
                                     .title = "the access log",
                                     .flag = "--access-log",
                                     .delay_ms = DELAY_MS,
                                     .complain = complain};
    thal_status status = thal_log_file_open(&options, &log->file);
    if (status)
        free(log);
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
    thal_text text = {0};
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
    if (!text.failed)
        thal_log_file_add(log->file, text.data, text.size);
    thal_text_deinit(&text);
}

void thal_access_log_destroy(thal_access_log *log)
{
    free(log);
}
